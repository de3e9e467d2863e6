"""All of one layer's outputs in a step, over its calls and devices."""

from __future__ import annotations

import numpy as np

from ..histogram.bins import Pool
from ..models.interface import Layer

_SATURATED_OUTSIDE = {"tanh": (-0.99, 0.99), "sigmoid": (0.01, 0.99)}


class Outputs:
    def __init__(self, layer: Layer, pool: Pool) -> None:
        self._layer, self.pool = layer, pool
        self._alive: dict[int, np.ndarray] = {}  # By width, as a shared ReLU may meet several.
        self._saturated = self._outputs = 0

    def add(self, values: np.ndarray) -> None:
        self.pool.add(values)
        role = self._layer.role
        if role == "relu" and values.size:
            alive = _alive_units(values, self._layer.unit_axis)
            self._alive[alive.size] = alive | self._alive.get(alive.size, False)
        elif role in _SATURATED_OUTSIDE:
            low, high = _SATURATED_OUTSIDE[role]
            self._saturated += np.count_nonzero((values <= low) | (values >= high))
            self._outputs += values.size

    def statistics(self) -> dict[str, float]:
        if self._alive:
            units = sum(self._alive)
            return {"dead": (units - sum(map(np.count_nonzero, self._alive.values()))) / units}
        return {"saturated": self._saturated / self._outputs} if self._outputs else {}


def _alive_units(values: np.ndarray, axis: int) -> np.ndarray:
    if values.ndim < 2:
        return values.reshape(-1) != 0
    # The batch axis first, which is far quicker than reducing over short rows.
    by_place = values.max(axis=0) != 0
    if values.ndim == 2:
        return by_place
    by_unit = np.moveaxis(by_place, axis - (axis > 0), 0)
    return by_unit.reshape(len(by_unit), -1).any(axis=1)
