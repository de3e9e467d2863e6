"""Printing a command's result."""

from __future__ import annotations

import json
import sys
from typing import Any, Callable


def show(result: Any, as_json: bool, as_text: Callable[[Any, str], str]) -> None:
    encoding = sys.stdout.encoding or "ascii"
    text = json.dumps(result, indent=2) if as_json else as_text(result, encoding)
    print(text.encode(encoding, "replace").decode(encoding), flush=True)
