"""Checks of users' arguments that several parts of the interface share."""

from __future__ import annotations

import numbers
from typing import Any

from .models.arrays import as_number


def whole_number(name: str, value: Any, least: int) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool):
        raise TypeError(f"{name} must be an int, not {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be {least} or more, not {value}")
    return int(value)


def step_number(step: Any) -> int:
    """Return any one number as a step. None is 0, and a fraction is dropped, as in mxboard."""
    if type(step) is not int:
        try:
            is_whole = isinstance(step, numbers.Integral)
            step = 0 if step is None else int(step if is_whole else as_number(step))
        except (ArithmeticError, TypeError, ValueError):
            raise ValueError(f"a step must be one finite number, not {step!r}") from None
    if not -(1 << 63) < step < 1 << 63:
        raise ValueError(f"the step {step} does not fit in 64 bits")
    return step


def text(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a str, not {value!r}")
    return value
