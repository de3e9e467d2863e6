"""Tells whether gradients that add up are ever zeroed."""

from __future__ import annotations

import math

from ..histogram.counting import distance, measure
from ..models.interface import Model
from ..models.values import Gradient, Values


class Leftovers:
    """Compares one gradient before a step's first pass with what the optimizer is given.

    Looking at the first alone would not do, since a loop may zero it after the forward pass.
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        self._before: tuple[str, Values] | None = None

    def begin_step(self) -> None:
        model = self._model
        adding = [p for p in model.parameters() if p.role == "weight" and model.accumulates(p)]
        stored = model.stored_gradient(adding[-1]) if adding else None
        self._before = None if stored is None else (adding[-1].names.name, stored.lasting())

    def share(self, gradients: dict[str, Gradient]) -> tuple[str, float] | None:
        """Return a parameter, and about how much of its gradient was there before this step."""
        before, self._before = self._before, None
        if before is None or before[0] not in gradients:
            return None
        now = Values(gradients[before[0]].array).tensor()
        norm = math.sqrt(measure(now).squared_norm)
        return (before[0], 1 - distance(before[1].tensor(), now) / norm) if norm > 0 else None
