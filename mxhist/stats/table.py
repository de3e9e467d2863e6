"""One step's statistics by kind, statistic and layer. Rules and views see this, and never a tag."""

from __future__ import annotations

import collections
import math
from typing import Dict, Iterator, NamedTuple

from ..histogram.tensor import Tensor
from ..histogram.value import Histogram, sums

#: The kinds of tensor that a watcher logs, in the order in which a step computes them.
TENSOR_KINDS = ("input", "activation", "gradient", "parameter")


class Key(NamedTuple):
    """`kind` is one of TENSOR_KINDS, or "model" for a figure of the whole.

    What no watcher wrote is of the kind "metric" or "histogram", with its tag as the layer.
    """

    kind: str
    statistic: str
    layer: str = ""


GRADIENT_NORM = Key("model", "gradient_norm")
EVERY_STEP_NORM = Key("model", "every_step_norm")
HEALTH = Key("model", "health")
FROZEN = Key("model", "frozen")
FINDINGS = Key("model", "findings")


class LayerInfo(NamedTuple):
    """What the model says of a tensor. `owner` is the layer that uses a parameter."""

    role: str = ""
    dtype: str = ""
    owner: str = ""


#: For each kind, its layers in network order. Gradients are described by their parameters.
Layers = Dict[str, Dict[str, LayerInfo]]


class StepStatistics:
    def __init__(self, step: int, layers: Layers) -> None:
        self.step, self.layers = step, layers
        self._figures: dict[tuple[str, str], dict[str, float]] = collections.defaultdict(dict)
        self.histograms: dict[Key, Histogram] = {}
        #: The (kind, layer) that only the rules are to see.
        self.unlogged: set[tuple[str, str]] = set()
        #: The values behind the histograms, for a writer that insists on counting them itself.
        self.values: dict[Key, Tensor] = {}

    def __getitem__(self, column: tuple[str, str]) -> dict[str, float]:
        """Return one statistic of one kind, by layer and in network order."""
        return self._figures.get(column, {})

    def put(self, kind: str, statistic: str, layer: str, value: float) -> None:
        self._figures[kind, statistic][layer] = value

    def put_histogram(self, kind: str, layer: str, histogram: Histogram) -> None:
        """Add a histogram, and the figures that come with it."""
        figures = self._figures
        self.histograms[Key(kind, "histogram", layer)] = histogram
        if histogram.non_finite:
            figures[kind, "non_finite"][layer] = histogram.non_finite
        if histogram.min is not None and histogram.max is not None:
            figures[kind, "count"][layer] = histogram.count
            figures[kind, "min"][layer] = histogram.min
            figures[kind, "max"][layer] = histogram.max
            figures[kind, "size"][layer] = size_of(histogram)
        if histogram.mean is not None:
            figures[kind, "mean"][layer] = histogram.mean
        if histogram.std is not None:
            figures[kind, "std"][layer] = histogram.std

    def columns(self) -> Iterator[tuple[tuple[str, str], dict[str, float]]]:
        return iter(self._figures.items())

    def info(self, kind: str, layer: str) -> LayerInfo:
        described = self.layers.get("parameter" if kind == "gradient" else kind, {})
        return described.get(layer) or LayerInfo()

    def having(self, kind: str, statistic: str, *roles: str) -> dict[str, float]:
        """Return a statistic for the layers that have one of `roles`."""
        figures = self[kind, statistic].items()
        return {layer: value for layer, value in figures if self.info(kind, layer).role in roles}

    @property
    def gradient_norm(self) -> float | None:
        return self[GRADIENT_NORM[:2]].get("")


def size_of(histogram: Histogram) -> float:
    """Return the root mean square of the finite values."""
    return (
        math.sqrt(max(sums(histogram)[1], 0.0) / histogram.count) if histogram.count else math.nan
    )
