"""One sampled step: from tensors to statistics, under their tags."""

from __future__ import annotations

import math
from typing import Iterable

import numpy as np

from ..board import summaries
from ..histogram.bins import Bins, Pool, histogram_of
from ..histogram.counting import measure
from ..histogram.tensor import CACHE_SIZED, Tensor
from ..histogram.value import Histogram, sums
from ..models.interface import Layer
from ..runs.record import Entry

_SATURATED_OUTSIDE = {"tanh": (-0.99, 0.99), "sigmoid": (0.01, 0.99)}
_CHARTS = {
    "Gradient size (std)": "gradient_std/",
    "Update ratio": "update_ratio/",
    "Share of dead ReLU units": "activation_dead/",
    "Share of saturated outputs": "activation_saturated/",
}


class Sample:
    """Fills an Entry. Gradients and activations are added by `finish`."""

    def __init__(self, entry: Entry, bins: Bins) -> None:
        self._entry, self._bins = entry, bins
        self._activations: dict[str, _Activations] = {}
        self._gradients: list[tuple[str, Tensor, Histogram]] = []
        self._squared_norm: float | None = None

    def parameter(self, name: str, values: np.ndarray) -> None:
        tensor = Tensor([values])
        self._describe("parameter", name, tensor, histogram_of(tensor, self._bins))

    def gradient(self, name: str, tensor: Tensor, is_selected: bool) -> None:
        """Take gradients from the last layer to the first. All of them count towards the norm."""
        if is_selected:
            histogram = histogram_of(tensor, self._bins)
            kept = Tensor([tensor.finite_values()] if self._entry.keeps_values else [])
            self._gradients.append((name, kept, histogram))
            square = math.nan if histogram.non_finite else sums(histogram)[1]
        else:
            square = measure(tensor).squared_norm
        self._squared_norm = (self._squared_norm or 0.0) + square

    def activation(self, layer: Layer, values: np.ndarray) -> None:
        name = layer.names.name
        if name not in self._activations:
            self._activations[name] = _Activations(
                layer, Pool(self._bins, self._entry.keeps_values)
            )
        self._activations[name].add(values)

    def update(self, name: str, before: np.ndarray | None, after: np.ndarray) -> None:
        """`before` is None for a parameter that the optimizer doesn't touch."""
        ratio = 0.0
        if before is not None:
            size = math.sqrt(measure(Tensor([after])).squared_norm)
            ratio = _distance(before, after) / (size + 1e-7)
        self._entry.add_scalar(f"update_ratio/{name}", ratio)

    def learning_rate(self, name: str, rate: float) -> None:
        self._entry.add_scalar(f"learning_rate/{name}", rate)

    def finish(self) -> Entry:
        for gradient in reversed(self._gradients):
            self._describe("gradient", *gradient)
        if self._squared_norm is not None:
            self._entry.add_scalar("gradient_norm", math.sqrt(self._squared_norm))
        for name, seen in self._activations.items():
            self._describe("activation", name, seen.pool.values, seen.pool.histogram())
            for statistic, share in seen.shares().items():
                self._entry.add_scalar(f"activation_{statistic}/{name}", share)
        return self._entry

    def _describe(self, kind: str, name: str, tensor: Tensor, histogram: Histogram) -> None:
        self._entry.add_histogram(f"{kind}_histogram/{name}", histogram, tensor)
        if histogram.mean is not None:
            self._entry.add_scalar(f"{kind}_mean/{name}", histogram.mean)
        if histogram.std is not None:
            self._entry.add_scalar(f"{kind}_std/{name}", histogram.std)


def layout(prefixes: Iterable[str]) -> bytes:
    """Return the Custom Scalars layout: for each model, one chart across layers per statistic."""
    return summaries.layout(
        {
            f"Layers of {prefix}" if prefix else "Layers": {
                title: Entry(0, prefix).tag(start) for title, start in _CHARTS.items()
            }
            for prefix in prefixes
        }
    )


class _Activations:
    """All of one layer's outputs in a step, over its calls and devices."""

    def __init__(self, layer: Layer, pool: Pool) -> None:
        self._layer, self.pool = layer, pool
        self._alive: dict[int, np.ndarray] = {}  # By width, as a shared ReLU may meet several.
        self._saturated = self._outputs = 0

    def add(self, values: np.ndarray) -> None:
        self.pool.add(values)
        activation = self._layer.activation
        if activation == "relu" and values.size:
            alive = _alive_units(values, self._layer.unit_axis)
            self._alive[alive.size] = alive | self._alive.get(alive.size, False)
        elif activation in _SATURATED_OUTSIDE:
            low, high = _SATURATED_OUTSIDE[activation]
            self._saturated += np.count_nonzero((values <= low) | (values >= high))
            self._outputs += values.size

    def shares(self) -> dict[str, float]:
        if self._alive:
            return {"dead": float(np.mean(~np.concatenate(list(self._alive.values()))))}
        return {"saturated": self._saturated / self._outputs} if self._outputs else {}


def _alive_units(values: np.ndarray, axis: int) -> np.ndarray:
    active = values != 0
    if values.ndim < 2:
        return active.reshape(-1)
    # The batch axis first, which is far quicker than reducing over short rows.
    by_unit = np.moveaxis(active.any(axis=0, keepdims=True), axis, 0)
    return by_unit.reshape(len(by_unit), -1).any(axis=1)


def _distance(before: np.ndarray, after: np.ndarray) -> float:
    dtype, size = np.result_type(after.dtype, np.float32), 8 * CACHE_SIZED
    old, new, squares = before.reshape(-1), after.reshape(-1), 0.0
    with np.errstate(all="ignore"):
        for at in range(0, old.size, size):
            change = np.subtract(new[at : at + size], old[at : at + size], dtype=dtype)
            squares += measure(Tensor([change])).squared_norm
    return math.sqrt(squares)
