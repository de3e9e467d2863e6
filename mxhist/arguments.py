"""The types and checks of arguments that several parts of the interface share."""

from __future__ import annotations

import numbers
import os
import re
from typing import Any, Callable, Iterable, Protocol, Sequence, SupportsFloat, Union

import numpy as np


class NDArray(Protocol):
    """An array of MXNet's, which can't be named here without importing MXNet."""

    def asnumpy(self) -> np.ndarray: ...


class Block(Protocol):
    """A `gluon.Block`."""

    def collect_params(self) -> Any: ...


class Trainer(Protocol):
    """A `gluon.Trainer`."""

    def step(self, batch_size: int) -> None: ...


class Module(Protocol):
    """A `Module`, `BucketingModule` or `SequentialModule`."""

    def get_params(self) -> Any: ...


class Symbol(Protocol):
    """An `mx.sym.Symbol`."""

    def list_arguments(self) -> Any: ...


class EvalMetric(Protocol):
    """An `mx.metric.EvalMetric`."""

    def get_name_value(self) -> Iterable[tuple[str, Any]]: ...


Path = Union[str, "os.PathLike[str]"]
Array = Union[NDArray, np.ndarray, Sequence[Any]]
Scalar = Union[SupportsFloat, NDArray, str]
Step = Union[Scalar, None]
Bins = Union[str, int, Sequence[float], np.ndarray]
_NamePattern = Union[str, "re.Pattern[str]", Callable[[str], bool]]
NodeNames = Union[_NamePattern, Iterable[_NamePattern], None]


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
            number = step.asnumpy() if hasattr(step, "asnumpy") else step
            step = 0 if step is None else int(np.asarray(number).item())
        except (ArithmeticError, TypeError, ValueError):
            raise ValueError(f"a step must be one finite number, not {step!r}") from None
    if not -(1 << 63) < step < 1 << 63:
        raise ValueError(f"the step {step} does not fit in 64 bits")
    return step


def text(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a str, not {value!r}")
    return value
