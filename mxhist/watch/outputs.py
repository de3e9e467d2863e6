"""All of one layer's outputs in a step, over its calls and devices."""

from __future__ import annotations

import numpy as np

from ..histogram.bins import Pool
from ..models.interface import Layer

_FEW_VALUES = 1 << 16
_SATURATED_OUTSIDE = {"tanh": (-0.99, 0.99), "sigmoid": (0.01, 0.99)}


class Outputs:
    def __init__(self, layer: Layer, pool: Pool) -> None:
        self._layer, self.pool = layer, pool
        self._alive: dict[int, np.ndarray] = {}  # By width, as a shared ReLU may meet several.
        self._saturated = self._outputs = 0
        self._figures: dict[str, float] = {}

    def add(self, values: np.ndarray) -> None:
        role = self._layer.role
        if self.pool.add(values).non_finite and not (values < np.inf).all():
            self._figures["nan"] = 1  # Or +inf: anything that a mask doesn't hold.
        if values.ndim > 1:
            # Positions in a feature map count for a unit, but not for BatchNorm's batch.
            rows = (
                len(values)
                if role == "batch_norm"
                else values.size // max(values.shape[self._layer.unit_axis], 1)
            )
            self._figures["rows"] = rows + (role != "batch_norm") * self._figures.get("rows", 0)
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
            self._figures["dead"] = (
                units - sum(map(np.count_nonzero, self._alive.values()))
            ) / units
        elif self._outputs:
            self._figures["saturated"] = self._saturated / self._outputs
        return self._figures


def result_statistics(values: np.ndarray) -> dict[str, float]:
    """Describe what a net hands to its loss, from its first few examples."""
    if values.ndim < 2 or not values.size or values.dtype.kind != "f":
        return {}
    rows = max(min(_FEW_VALUES * len(values) // values.size, 64), 2)
    few = values[:rows].astype(np.float64)
    low, high = float(few.min()), float(few.max())
    if not -1e100 < low <= high < 1e100:
        return {}
    figures = {"min": low, "max": high, "width": few.shape[-1], "size": np.sqrt((few * few).mean())}
    if len(few) >= 4:
        figures["spread"] = np.sqrt(few.var(axis=0).mean())
    if low >= 0 and len(few) >= 16:
        figures["dead"] = np.mean(few.max(axis=0) == 0)
    if low >= 0 and few.shape[-1] > 1 and np.abs(few.sum(axis=-1) - 1).max() < 0.01:
        figures["entropy"] = -(few * np.log(few + 1e-30)).sum(axis=-1).mean()
    return {statistic: float(value) for statistic, value in figures.items()}


def _alive_units(values: np.ndarray, axis: int) -> np.ndarray:
    if values.ndim < 2:
        return values.reshape(-1) != 0
    # The batch axis first, which is far quicker than reducing over short rows.
    by_place = values.max(axis=0) != 0
    if values.ndim == 2:
        return by_place
    by_unit = np.moveaxis(by_place, axis - (axis > 0), 0)
    return by_unit.reshape(len(by_unit), -1).any(axis=1)
