"""What MXNet doesn't tell, and has to be found in the interpreter: objects, callers and holders."""

from __future__ import annotations

import gc
import inspect
import sys
from typing import Any


def instances_of(kind: Any) -> list[Any]:
    """Search the whole process, for the few objects to which MXNet keeps no reference."""
    return [each for each in gc.get_objects() if issubclass(type(each), kind)]


def locals_of_caller_with(variable: str) -> dict[str, Any]:
    """Return the variables of the nearest calling function that has one of this name."""
    frame = inspect.currentframe()
    while frame is not None and variable not in frame.f_code.co_varnames:
        frame = frame.f_back
    return frame.f_locals if frame else {}


def references_to(owner: Any, attribute: str) -> int:
    """Count the references to an attribute's value, which the caller must not be holding."""
    return sys.getrefcount(getattr(owner, attribute)) - 1  # One is this call's own.
