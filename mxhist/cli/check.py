"""`mxhist check`."""

from __future__ import annotations

import argparse

from ..arguments import whole_number
from ..views.check import check
from ..views.precision import LIMITS
from ..views.text import check_as_text
from .printing import show

SUMMARY = "show a log's layers, and what looks wrong"
STATUSES = "0 healthy, 1 findings, 2 nothing readable"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("logdir", metavar="LOGDIR")
    add("--json", action="store_true", help="print JSON in place of the table")
    add("--findings", action="store_true", help="show only the findings")
    add("--layer", metavar="GLOB", help="show only the tensors whose names match")
    add("--step", metavar="N", type=int, help="show the log as it was at this step")
    add("--top", metavar="N", type=int, help="show only the N tensors that stand out most")
    add("--dtype", choices=list(LIMITS), help="show what this type could not hold")


def main(options: argparse.Namespace) -> int:
    top = None if options.top is None else whole_number("--top", options.top, 1)
    result = check(options.logdir, options.layer, options.step, top, options.dtype)
    if options.findings:
        result.update(layers=[], metrics=[], frozen=[])
    show(result, options.json, check_as_text)
    return 1 if result["findings"] else 0
