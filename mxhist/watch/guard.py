"""The check that `watch(guard=True)` makes before every update."""

from __future__ import annotations

from typing import Mapping, Sequence

import numpy as np

from ..models.interface import Model, Updater
from ..models.values import Gradient
from ..notices import listed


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


def find_fault(
    model: Model, updater: Updater, gradients: Mapping[str, Gradient], step: int
) -> NonFiniteError | None:
    # Last layers first: their gradients are ready while MXNet still computes the others.
    own = {name for name in reversed(list(gradients)) if gradients[name].moments().non_finite}
    every_name = model.parameter_names()
    flags = updater.on_any_rank(np.array([name in own for name in every_name]))
    names = [name for name, flag in zip(every_name, flags) if flag]
    if not names:
        return None
    message = f"update {step} was stopped: NaN or inf in the gradients of {listed(names)}"
    message += "." if own else " on another rank."
    values = ((parameter, model.value(parameter)) for parameter in model.parameters())
    spoiled = [parameter for parameter, value in values if value and value.moments().non_finite]
    if not spoiled:
        return NonFiniteError(f"{message} The weights are as they were.", step, names)
    message += (
        f" The values of {listed([each.names.name for each in spoiled])} are spoiled already."
    )
    if any(parameter.role == "statistic" for parameter in spoiled):
        message += " BatchNorm's running statistics change in the forward pass: restore them."
    return NonFiniteError(message, step, names)
