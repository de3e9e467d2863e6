"""`mxhist run`."""

from __future__ import annotations

import argparse
import builtins
import functools
import importlib.machinery
import os
import sys
import types
from typing import Callable

from ..writer.mxboard import as_mxboard

SUMMARY = "run a script written for mxboard, unchanged"
STATUSES = "the script's"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("script", metavar="SCRIPT")
    parser.add_argument("arguments", metavar="ARGS", nargs="*", help="passed to the script")


def split(words: list[str]) -> tuple[list[str], list[str]]:
    """Everything after the script is the script's own, even `--help` and `--`."""
    return words[:2], words[2:]


def prepare(options: argparse.Namespace, arguments: list[str]) -> Callable[[], int]:
    """Do all that can fail through our fault, and return what starts the script."""
    with open(options.script, "rb") as file:
        return functools.partial(_run, file.read(), [options.script, *arguments])


def _run(source: bytes, argv: list[str]) -> int:
    """Unlike `runpy`, this leaves `__main__` in place for exit handlers, threads and pickle."""
    path = os.path.abspath(argv[0])
    script = sys.modules["__main__"] = types.ModuleType("__main__")
    loader = importlib.machinery.SourceFileLoader("__main__", path)
    vars(script).update(__file__=path, __cached__=None, __loader__=loader, __builtins__=builtins)
    sys.argv, sys.path[0] = argv, os.path.dirname(os.path.realpath(path))
    as_mxboard()
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(script))
    except Exception as error:
        own_frames = error.__traceback__.tb_next if error.__traceback__ else None
        sys.excepthook(type(error), error.with_traceback(own_frames), own_frames)
        return 1
    return 0
