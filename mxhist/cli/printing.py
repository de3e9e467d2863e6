"""Printing a command's result."""

from __future__ import annotations

import json
import sys
from typing import Any, Callable

from ..notices import printable


def show(result: Any, as_json: bool, as_text: Callable[[Any, str], str]) -> None:
    text = json.dumps(result, indent=2) if as_json else as_text(result, _encoding())
    print(for_terminal(text), flush=True)


def for_terminal(text: str) -> str:
    """Replace what would drive the terminal, and what its encoding lacks."""
    return printable(text).encode(_encoding(), "replace").decode(_encoding())


def _encoding() -> str:
    return sys.stdout.encoding or "ascii"
