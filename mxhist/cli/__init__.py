"""The command line. Each command has a file with its `add_arguments` and its `main`."""

from __future__ import annotations

import argparse
import os
import sys
from typing import NoReturn, Sequence

from .. import __version__
from ..histogram.counting import MISSING_KERNEL
from ..notices import logger, printable
from . import check, checkpoints, compare, diff, report, run, runs

_COMMANDS = {
    "run": run,
    "check": check,
    "report": report,
    "runs": runs,
    "diff": diff,
    "compare": compare,
    "checkpoints": checkpoints,
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {printable(message)} (see --help)\n")


def main(arguments: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if arguments is None else arguments)
    own, scripts = run.split(words) if words[:1] == ["run"] else (words, [])
    options = _parser().parse_args(own)
    try:
        if options.command != "run":
            return _COMMANDS[options.command].main(options)
        start = run.prepare(options, scripts)
    except BrokenPipeError:  # As with `| head`. Python would complain again when it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:  # Never Python's status 1, which means findings.
        logger.debug("mxhist: %s failed", options.command, exc_info=True)
        is_plain = isinstance(error, (OSError, ValueError, ImportError))
        cause = str(error) if is_plain else f"{type(error).__name__}: {error}"
        print(f"mxhist {options.command}: {printable(cause)}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return start()


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="mxhist", description="See inside MXNet models, in TensorBoard.")
    version = f"mxhist {__version__}" + (f" ({MISSING_KERNEL})" if MISSING_KERNEL else "")
    parser.add_argument("--version", action="version", version=version)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in _COMMANDS.items():
        texts = {"help": command.SUMMARY, "description": command.SUMMARY}
        epilog = f"Exit status: {command.STATUSES}."
        command.add_arguments(commands.add_parser(name, epilog=epilog, **texts))
    return parser
