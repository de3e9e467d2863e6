"""`mxhist run`."""

from __future__ import annotations

import argparse
import builtins
import functools
import importlib.machinery
import os
import runpy
import shlex
import sys
import types
from typing import Callable

from ..log.autolog import AutoLog, findings_of
from ..views.text import printable
from ..writer.mxboard import as_mxboard

SUMMARY = "run a script unchanged, with mxhist as its mxboard, and watch its nets"
STATUSES = "the script's"
_WITH_A_VALUE = ("--watch", "--every")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.allow_abbrev = False
    parser.add_argument("--watch", metavar="LOGDIR", help="log each net that trains to this folder")
    parser.add_argument("--every", metavar="N", type=int, help="steps between samples (100)")
    parser.add_argument("--guard", action="store_true", help="stop at the first NaN or inf")
    parser.add_argument("-m", dest="is_module", action="store_true", help="SCRIPT is a module")
    parser.add_argument("script", metavar="SCRIPT")
    parser.add_argument("arguments", metavar="ARGS", nargs="*", help="passed to the script")


def split(words: list[str]) -> tuple[list[str], list[str]]:
    """Everything after the script is the script's own, even `--help` and `--`."""
    at = 1
    while at < len(words) and words[at].startswith("-"):
        at += 2 if words[at] in _WITH_A_VALUE else 1
    return words[: at + 1], words[at + 1 :]


def prepare(options: argparse.Namespace, arguments: list[str]) -> Callable[[], int]:
    """Do all that can fail through our fault, and return what starts the script."""
    if options.watch is None and (options.guard or options.every is not None):
        raise ValueError("--every and --guard need --watch LOGDIR")
    if options.is_module:
        start = functools.partial(_run_module, options.script)
    else:
        with open(options.script, "rb") as file:
            start = functools.partial(_run_script, file.read(), options.script)
    every = {} if options.every is None else {"every": options.every}
    log = (
        None if options.watch is None else AutoLog(options.watch, {"guard": options.guard, **every})
    )
    return functools.partial(_run, start, [options.script, *arguments], log, options.watch)


def _run(start: Callable[[], None], argv: list[str], log: AutoLog | None, logdir: str) -> int:
    """Unlike `runpy`'s functions, this leaves `__main__` in place for exit handlers and pickle."""
    sys.modules["__main__"] = types.ModuleType("__main__")
    vars(sys.modules["__main__"]).update(__builtins__=builtins)
    sys.argv, process = argv, os.getpid()
    as_mxboard()
    try:
        start()
    except Exception as error:
        frames = error.__traceback__
        while frames is not None and frames.tb_frame.f_code.co_filename == __file__:
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        return 1
    finally:
        if log is not None and os.getpid() == process:
            _sum_up(log, logdir)
    return 0


def _run_script(source: bytes, script: str) -> None:
    path, scope = os.path.abspath(script), vars(sys.modules["__main__"])
    loader = importlib.machinery.SourceFileLoader("__main__", path)
    scope.update(__file__=path, __cached__=None, __loader__=loader)
    sys.path[0] = os.path.dirname(os.path.realpath(path))
    exec(compile(source, path, "exec", dont_inherit=True), scope)


def _run_module(name: str) -> None:
    sys.path[0] = os.getcwd()
    runpy._run_module_as_main(name)  # type: ignore[attr-defined]  # What `python -m` calls.


def _sum_up(log: AutoLog, logdir: str) -> None:
    try:
        log.close()
    except Exception as error:  # The model's own, which the script has not waited for.
        print(f"mxhist: the last step failed: {error}", file=sys.stderr)
    findings = findings_of(log)
    if findings is None:
        lines = ["mxhist: found no net to watch. It looks for Gluon blocks and Modules that train."]
    else:
        count = (
            f"{len(findings)} finding{'s' * (len(findings) > 1)}:" if findings else "No findings."
        )
        lines = [f"mxhist: {count}"]
        lines += [f"  {prefix}{': ' * bool(prefix)}{each.message}" for prefix, each in findings]
        folder = shlex.quote(logdir)
        lines += [
            "To look at the log:",
            f"  tensorboard --logdir {folder}",
            f"  mxhist report {folder} -o report.html",
        ]
    sys.stdout.flush()
    print(printable(lines), file=sys.stderr)
