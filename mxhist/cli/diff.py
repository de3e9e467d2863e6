"""`mxhist diff`."""

from __future__ import annotations

import argparse

from ..views.diff import diff
from ..views.text import diff_as_text
from .printing import as_json, show

SUMMARY = "show where two runs part, and which layers have moved furthest apart"
STATUSES = "0 the same, 1 different, 2 nothing in common"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("first", metavar="A")
    add("second", metavar="B")
    add("--json", action="store_true", help="print JSON in place of the text")
    add(
        "--tolerance",
        metavar="X",
        type=float,
        default=1e-6,
        help="as a share of a tensor's size (1e-6)",
    )


def main(options: argparse.Namespace) -> int:
    if not options.tolerance >= 0:
        raise ValueError(f"--tolerance must be 0 or more, not {options.tolerance}")
    result = diff(options.first, options.second, options.tolerance)
    show(as_json(result) if options.json else diff_as_text(result))
    return 1 if result["first"] or result["only_in_a"] or result["only_in_b"] else 0
