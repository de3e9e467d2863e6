"""The check that `watch(guard=True)` makes before every update."""

from __future__ import annotations

from typing import Callable, Sequence

import numpy as np

from ..histogram.counting import measure
from ..histogram.tensor import Tensor
from ..models.interface import Model, Parameter


class NonFiniteError(FloatingPointError):
    """Update `step` was stopped, because the gradients of `names` hold NaN or inf.

    `names` is in network order.

        try:
            trainer.step(batch_size)
        except NonFiniteError as error:
            print("skipped a batch:", error.names[0])
    """

    def __init__(self, message: str, step: int, names: Sequence[str]) -> None:
        super().__init__(message, step, list(names))  # All in `args`, so that it can be pickled.
        self.step, self.names = step, list(names)

    def __str__(self) -> str:
        return self.args[0]


def find_fault(model: Model, step: int) -> NonFiniteError | None:
    names = _non_finite(model, model.gradient)
    if not names:
        return None
    message = f"update {step} was stopped: NaN or inf in the gradients of {_listed(names)}."
    spoiled = _non_finite(model, model.value)
    if not spoiled:
        return NonFiniteError(f"{message} The weights are as they were.", step, names)
    message += f" The values of {_listed(spoiled)} are spoiled already."
    if any(name.endswith(("_mean", "_var")) for name in spoiled):
        message += " BatchNorm's running statistics change in the forward pass: restore them."
    return NonFiniteError(message, step, names)


def _non_finite(model: Model, read: Callable[[Parameter], np.ndarray | None]) -> list[str]:
    # Last layers first: their gradients are ready while MXNet still computes the others.
    return [
        parameter.names.name
        for parameter in reversed(model.parameters())
        if (values := read(parameter)) is not None and measure(Tensor([values])).non_finite
    ][::-1]


def _listed(names: list[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
