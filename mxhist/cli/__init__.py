"""The command line: arguments, exit statuses and one-line errors."""

from __future__ import annotations

import argparse
import builtins
import importlib.machinery
import json
import os
import sys
import types
from typing import NoReturn, Sequence

from .. import __version__
from ..board.reader import read
from ..views import check as report
from ..writer.mxboard import as_mxboard


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see --help)\n")


def main(arguments: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if arguments is None else arguments)
    # Everything after the script is the script's own, even `--help` and `--`.
    options = _parser().parse_args(words[:2] if words[:1] == ["run"] else words)
    try:
        if options.command == "check":
            return _check(options.logdir, options.json)
        if options.command == "checkpoints":
            from .checkpoints import log_checkpoints

            return log_checkpoints(options.sources, options.logdir)
        with open(options.script, "rb") as file:
            source = file.read()
    except BrokenPipeError:  # As with `| head`. Python would complain again when it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (OSError, ValueError) as error:
        print(f"mxhist {options.command}: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return _run(source, words[1:])


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="mxhist", description="See inside MXNet models, in TensorBoard.")
    parser.add_argument("--version", action="version", version=f"mxhist {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, statuses: str) -> argparse.ArgumentParser:
        epilog = f"Exit status: {statuses}."
        return commands.add_parser(name, help=summary, description=summary, epilog=epilog)

    run = command("run", "run a script written for mxboard, unchanged", "the script's")
    run.add_argument("script", metavar="SCRIPT")
    run.add_argument("arguments", metavar="ARGS", nargs="*", help="passed to the script")

    statuses = "0 healthy, 1 findings, 2 nothing readable"
    check = command("check", "show a log's layers, and what looks wrong", statuses)
    check.add_argument("logdir", metavar="LOGDIR")
    check.add_argument("--json", action="store_true", help="print JSON in place of the table")

    statuses = "0 all done, 1 some files were damaged, 2 none was done"
    saved = command("checkpoints", "turn .params files into histograms by epoch", statuses)
    saved.add_argument("sources", metavar="PREFIX_OR_FILE", nargs="+")
    saved.add_argument("--logdir", metavar="DIR", required=True, help="where to write the events")
    return parser


def _check(logdir: str, as_json: bool) -> int:
    runs = read(logdir)
    if not any(run.scalars or run.histograms or run.texts for run in runs.values()):
        raise ValueError(f"no readable events in {logdir}")
    result = report.build(runs)
    encoding = sys.stdout.encoding or "ascii"
    text = json.dumps(result, indent=2) if as_json else report.as_text(result, encoding)
    print(text.encode(encoding, "replace").decode(encoding), flush=True)
    return 1 if result["findings"] else 0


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
