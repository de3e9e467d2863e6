"""What is measured in a sampled step. A new statistic is one more `put` here."""

from __future__ import annotations

import functools
import math
from typing import Iterable

import numpy as np

from ..histogram.bins import Pool, Rule, histogram_of
from ..histogram.counting import distance, measure
from ..histogram.tensor import Tensor
from ..histogram.value import Histogram, sums
from ..models.interface import Layer, Parameter
from ..models.values import Gradient, Values
from ..runs.stage import Stage
from ..stats.table import GRADIENT_NORM, Key, LayerInfo, Layers, StepStatistics
from .outputs import Outputs, result_statistics


class Sample:
    """Gathers one step's table piece by piece. `finish` puts it in network order."""

    def __init__(self, layers: Layers, rule: Rule, stage: Stage) -> None:
        self.table = StepStatistics(0, layers)
        self._rule, self._keeps_values = rule, stage.needs_values
        #: The learning rates so far, and the parameters that nothing trains.
        self.rates: dict[str, float] = {}
        self.frozen: list[str] = []
        self._outputs: dict[tuple[str, str], Outputs] = {}
        self._gradients: dict[str, tuple[Histogram, Tensor]] = {}
        self.squared_norms: dict[str, float] = {}
        self._before: dict[str, Tensor] = {}

    def output(self, kind: str, layer: Layer, values: Values) -> None:
        """Take one of the arrays that a layer gives, or that the model is given, in this step."""
        key = (kind, layer.names.name)
        if key not in self._outputs:
            self._outputs[key] = Outputs(layer, Pool(self._rule, self._keeps_values))
            self._describe(kind, key[1], values, layer.role)
        (array,) = values.tensor().parts
        self._outputs[key].add(array)
        if layer.feeds_loss:
            self.result(values)

    def result(self, values: Values) -> None:
        """Take what the net hands to its loss. One pass and device is enough."""
        if not self.table["result", "size"]:
            (array,) = values.tensor().parts
            for statistic, value in result_statistics(array).items():
                self.table.put("result", statistic, "", value)

    def gradient(self, name: str, gradient: Gradient, is_selected: bool) -> None:
        """All gradients count towards the norm, selected or not."""
        tensor = gradient.tensor()
        if not is_selected:
            self.squared_norms[name] = measure(tensor).squared_norm
            return
        histogram = histogram_of(tensor, self._rule)
        if histogram.count or histogram.non_finite:  # A sparse gradient may have no rows.
            self._gradients[name] = histogram, tensor.copy() if self._keeps_values else Tensor([])
        self.squared_norms[name] = _squared_norm(histogram)
        if histogram.count and self._has_float16:
            zeros = sum(part.size - np.count_nonzero(part) for part in tensor.parts)
            self.table.put("gradient", "zeros", name, zeros / histogram.count)
            largest = max(-(histogram.min or 0), histogram.max or 0)
            self.table.put("gradient", "stored", name, largest / (gradient.scale or 1))

    def before_update(self, name: str, values: Values) -> None:
        self._before.setdefault(name, values.tensor().copy())

    def forget_old_weights(self) -> None:
        """No update is going to come, so there are no update ratios."""
        self._before.clear()

    def parameter(self, parameter: Parameter, logs_values: bool, values: Values) -> None:
        """Take a parameter's value after the update."""
        name, tensor, squares = parameter.names.name, values.tensor(), None
        self._describe("parameter", name, values, parameter.role, *parameter.names.owners[:1])
        if logs_values:
            histogram = histogram_of(tensor, self._rule)
            squares = _squared_norm(histogram)
            self._put_histogram("parameter", name, histogram, tensor)
            if parameter.role == "weight" and (array := tensor.plain_array()) is not None:
                self._describe_rows(name, array)
        if name in self._before:
            size = math.sqrt(measure(tensor).squared_norm if squares is None else squares)
            change = distance(self._before.pop(name), tensor)
            self.table.put("parameter", "update_ratio", name, change / (size + 1e-7))

    def finish(self, step: int, parameter_names: Iterable[str]) -> StepStatistics:
        table = self.table
        table.step = step
        for name in filter(self._gradients.__contains__, parameter_names):
            self._put_histogram("gradient", name, *self._gradients[name])
        if self.squared_norms:
            table.put(*GRADIENT_NORM, math.sqrt(np.sum(list(self.squared_norms.values()))))
        for (kind, name), outputs in self._outputs.items():
            self._put_histogram(kind, name, outputs.pool.histogram(), outputs.pool.values)
            for statistic, value in outputs.statistics().items():
                table.put(kind, statistic, name, value)
        return table

    @functools.cached_property
    def _has_float16(self) -> bool:
        layers = self.table.layers.values()
        return any(info.dtype == "float16" for of_kind in layers for info in of_kind.values())

    def _describe_rows(self, name: str, weight: np.ndarray) -> None:
        if weight.ndim > 1 and weight.size:
            self.table.put("parameter", "fan_in", name, weight.size // len(weight))
            is_likely = len(weight) > 1 and weight.item(0) == weight.item(
                weight.size // len(weight)
            )
            if is_likely and (weight == weight[0]).all():
                self.table.put("parameter", "identical_rows", name, 1)

    def _put_histogram(self, kind: str, name: str, histogram: Histogram, tensor: Tensor) -> None:
        self.table.put_histogram(kind, name, histogram)
        if self._keeps_values:
            self.table.values[Key(kind, "histogram", name)] = tensor.copy()

    def _describe(self, kind: str, name: str, values: Values, role: str, owner: str = "") -> None:
        described = self.table.layers.setdefault(kind, {})
        if name not in described:
            described[name] = LayerInfo(role, values.dtype, owner)


def _squared_norm(histogram: Histogram) -> float:
    return math.nan if histogram.non_finite else sums(histogram)[1]
