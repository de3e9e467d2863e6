"""What the rules see of a run: a few of its steps, its metrics, and measures made from them."""

from __future__ import annotations

import collections
import math
import re
from statistics import median
from typing import Callable, Mapping

from ..stats.curves import Curve
from ..stats.table import StepStatistics

WEIGHTS = ("weight", "embedding")
_LOSS = re.compile("loss|entropy|nll|mse|mae", re.IGNORECASE)
_NOT_TRAINING = re.compile("val|test|scale", re.IGNORECASE)


class Evidence:
    """`initial` and `first` are steps 0 and 1, and are empty tables for a run that resumes."""

    def __init__(self, metrics: Callable[[], Mapping[str, Curve]]) -> None:
        self._metrics = metrics
        self.initial = self.first = self.previous = self.now = StepStatistics(-1, {})
        self.samples = 0
        #: The last sample whose inputs were like those before it.
        self.usual = self.now
        #: The highest learning rate so far, and the highest median update ratio.
        self.peak_rate = self.peak_ratio = 0.0
        #: The first step at which the rate had all but vanished, while it stays so.
        self.rate_gone_at: int | None = None
        #: The parameters that have ever had a gradient other than zero.
        self.reached: set[str] = set()
        #: The recent gradient norms of every step, and the first of the run.
        self.norms: collections.deque[float] = collections.deque(maxlen=30)
        self.first_norm: float | None = None
        #: A parameter whose gradient is not zeroed, and how much of it was left over.
        self.leftover: tuple[str, float] | None = None
        #: The step of the last batch whose inputs were unusual.
        self.bad_batch: int | None = None

    def add(self, table: StepStatistics) -> None:
        self.previous, self.now = self.now, table
        if self.unusual_input(table) is None or self.unusual_input(table, self.previous) is None:
            self.usual = table
        if table.step == 0:
            self.initial = table
        elif table.step == 1:
            self.first = table
        self.samples += table.gradient_norm is not None or bool(table["parameter", "update_ratio"])
        self.reached.update(name for name, size in table["gradient", "size"].items() if size > 0)
        self.peak_rate = max(self.peak_rate, self.rate)
        self.peak_ratio = max(self.peak_ratio, self.ratio)
        is_gone = table["parameter", "learning_rate"] and self.rate < self.peak_rate / 100
        self.rate_gone_at = (self.rate_gone_at or table.step) if is_gone else None

    @property
    def step(self) -> int:
        return self.now.step

    @property
    def rate(self) -> float:
        return max(self.now["parameter", "learning_rate"].values(), default=0.0)

    @property
    def ratios(self) -> dict[str, float]:
        """The update ratios of the weights that are trained."""
        rates = self.now["parameter", "learning_rate"]
        ratios = self.now.having("parameter", "update_ratio", *WEIGHTS)
        return {name: ratio for name, ratio in ratios.items() if rates.get(name, ratio) > 0}

    @property
    def ratio(self) -> float:
        return middle(self.ratios)

    @property
    def growth(self) -> dict[str, float]:
        """Each weight's size over its initial size, unless it began at nearly nothing."""
        now, gains = self.now["parameter", "size"], self.gains
        before = self.initial.having("parameter", "size", "weight").items()
        return {
            n: now[n] / size for n, size in before if n in now and gains.get(n, size * 10) > 0.2
        }

    @property
    def gains(self) -> dict[str, float]:
        """By how much each layer multiplied the size of its input at first. About 1 is sound."""
        fans = self.initial["parameter", "fan_in"]
        sizes = self.initial.having("parameter", "size", "weight").items()
        return {name: size * math.sqrt(fans[name]) for name, size in sizes if name in fans}

    @property
    def is_from_scratch(self) -> bool:
        """Trained weights come with biases that are no longer all alike."""
        rates = self.now["parameter", "learning_rate"]
        biases = self.initial.having("parameter", "std", "bias").items()
        deviations = [deviation for name, deviation in biases if rates.get(name, 1) > 0]
        return bool(deviations) and not any(deviations)

    def has_role(self, kind: str, *roles: str) -> list[str]:
        return [name for name, info in self.now.layers.get(kind, {}).items() if info.role in roles]

    @property
    def is_normalized(self) -> bool:
        return bool(self.has_role("parameter", "scale"))

    @property
    def has_float16(self) -> bool:
        layers = self.now.layers.values()
        return any(info.dtype == "float16" for of_kind in layers for info in of_kind.values())

    def result(self, statistic: str, table: StepStatistics | None = None) -> float | None:
        """Return a figure of what the net hands to its loss."""
        return (table or self.now)["result", statistic].get("")

    @property
    def loss(self) -> tuple[float, float] | None:
        """The first and the recent training loss, if one metric is clearly that."""
        curves = self._named(_LOSS)
        curve = next(iter(curves.values())) if len(curves) == 1 else curves.get("loss")
        if curve is None or curve.first is None or curve.first[0] > 10 or curve.first[1] <= 0:
            return None
        return curve.first[1], curve.recent_mean

    @property
    def chance_loss(self) -> float | None:
        """The cross-entropy of a guess, if the loss began there and so seems to be one."""
        classes, loss = self.result("width") or 0, self.loss
        is_near = classes >= 2 and loss and abs(loss[0] / math.log(classes) - 1) < 0.2
        return math.log(classes) if is_near else None

    @property
    def progress(self) -> float | None:
        """How much has been learnt, from 0 to 1, or None if no metric tells."""
        if loss := self.loss:
            return 1 - loss[1] / (self.chance_loss or loss[0])
        curves, classes = (
            list(self._named(re.compile("(^|-|train.?)acc")).values()),
            self.result("width"),
        )
        if len(curves) == 1 and curves[0].first and classes and classes > 1:
            return (curves[0].recent_mean - 1 / classes) / (1 - 1 / classes)
        return None

    def unusual_input(
        self, inputs: StepStatistics, usual: StepStatistics | None = None
    ) -> str | None:
        """Say how a step's inputs stand out from those of an earlier sample, if they do."""
        usual = usual or self.usual
        for name, count in inputs["input", "non_finite"].items():
            if name not in usual["input", "non_finite"]:
                return f"The input `{name}` held {count:,.0f} NaN or inf."
        for name, size in inputs["input", "size"].items():
            before = usual["input", "size"].get(name)
            peaks = [
                max(-t["input", "min"].get(name, 0), t["input", "max"].get(name, 0))
                for t in (inputs, usual)
            ]
            if before and (not before / 10 < size < before * 3 or peaks[0] > 10 * peaks[1]):
                sizes = f"a size of {size:.3g} against {before:.3g} before"
                return f"The input `{name}` was unusual, with {sizes}."
        return None

    def has_learnt_less_than(self, share: float, if_unknown: bool = False) -> bool:
        return if_unknown if self.progress is None else self.progress < share

    def _named(self, pattern: re.Pattern[str]) -> dict[str, Curve]:
        metrics = self._metrics().items()
        return {n: c for n, c in metrics if pattern.search(n) and not _NOT_TRAINING.search(n)}


def middle(figures: Mapping[str, float]) -> float:
    finite = [value for value in figures.values() if math.isfinite(value)]
    return median(finite) if finite else 0.0
