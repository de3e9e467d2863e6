"""`mxhist report`."""

from __future__ import annotations

import argparse

from ..views.report import report
from .printing import show

SUMMARY = "make one page of HTML that shows whole runs at a glance"
STATUSES = "0 written, 2 nothing readable"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("logdirs", metavar="LOGDIR", nargs="+")
    parser.add_argument(
        "-o", "--output", metavar="FILE.html", default="report.html", help="where to write it"
    )


def main(options: argparse.Namespace) -> int:
    report(*options.logdirs).save(options.output)
    show(f"Wrote {options.output}")
    return 0
