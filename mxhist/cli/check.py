"""`mxhist check`."""

from __future__ import annotations

import argparse

from ..views.check import check
from ..views.text import check_as_text
from .printing import show

SUMMARY = "show a log's layers, and what looks wrong"
STATUSES = "0 healthy, 1 findings, 2 nothing readable"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("logdir", metavar="LOGDIR")
    parser.add_argument("--json", action="store_true", help="print JSON in place of the table")


def main(options: argparse.Namespace) -> int:
    result = check(options.logdir)
    show(result, options.json, check_as_text)
    return 1 if result["findings"] else 0
