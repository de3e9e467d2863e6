"""What the rules see of a run: a few of its steps, its metrics, and measures made from them."""

from __future__ import annotations

import math
from statistics import median
from typing import Mapping, NamedTuple

from ..stats import statistic as of
from ..stats.statistic import GRADIENT, INPUT, PARAMETER, Statistic
from ..stats.table import StepStatistics, has_float16
from .curves import Curve
from .spikes import Norms

WEIGHTS = ("weight", "embedding")
#: By this step, a net that is going to learn has begun to.
SETTLED = 50
#: A metric that begins later than this doesn't show where training began.
_LATEST_FIRST_POINT = 10
#: Weights with a lower gain begin at nearly nothing, and grow many times over in any run.
_LEAST_GAIN = 0.2
#: How far the first loss may be from that of a guess, if it is to pass for a cross-entropy.
_NEAR_CHANCE = 0.2
_RATE_IS_GONE = 0.01  # Of its peak.
#: A batch is unusual if its size has shrunk or grown by more than this, or its peak has.
_SHRUNK, _GROWN, _PEAK_GROWN = 10, 3, 10


class Loss(NamedTuple):
    first: float
    recent: float


class Evidence:
    """`initial` and `first` are steps 0 and 1, and are empty tables for a run that resumes."""

    def __init__(self) -> None:
        self.initial = self.first = self.previous = self.now = StepStatistics(-1, {})
        #: The last step that had any figures, whether it was a sample or not.
        self.latest = self.now
        self.samples = 0
        #: The last sample whose inputs were like those before it.
        self.usual = self.now
        #: The statistics that any step has had.
        self.seen: set[Statistic] = set()
        self.curves: dict[str, Curve] = {}
        self.norms = Norms()
        #: The highest learning rate so far, and the highest median update ratio.
        self.peak_rate = self.peak_ratio = 0.0
        #: The first step at which the rate had all but vanished, while it stays so.
        self.rate_gone_at: int | None = None
        #: The parameters that have ever had a gradient other than zero.
        self.reached: set[str] = set()
        #: The step of the last batch whose inputs were unusual.
        self.bad_batch: int | None = None

    def add(self, table: StepStatistics) -> None:
        self.latest = table
        self.reached.update(table[of.REACHED])
        if not table.is_sample:
            return
        self.previous, self.now = self.now, table
        if self.unusual_input(table) is None or self.unusual_input(table, self.previous) is None:
            self.usual = table
        if table.step == 0:
            self.initial = table
        elif table.step == 1:
            self.first = table
        if table[of.GRADIENT_NORM] or table[of.UPDATE_RATIO]:
            self.samples += 1
        self.reached.update(name for name, size in table[GRADIENT.size].items() if size > 0)
        self.peak_rate = max(self.peak_rate, self.rate)
        self.peak_ratio = max(self.peak_ratio, self.ratio)
        is_gone = table[of.LEARNING_RATE] and self.rate < self.peak_rate * _RATE_IS_GONE
        self.rate_gone_at = (self.rate_gone_at or table.step) if is_gone else None

    @property
    def step(self) -> int:
        return self.now.step

    @property
    def rate(self) -> float:
        return max(self.now[of.LEARNING_RATE].values(), default=0.0)

    @property
    def ratios(self) -> dict[str, float]:
        """The update ratios of the weights that are trained."""
        rates, ratios = self.now[of.LEARNING_RATE], self.now.having(of.UPDATE_RATIO, *WEIGHTS)
        return {name: ratio for name, ratio in ratios.items() if rates.get(name, ratio) > 0}

    @property
    def ratio(self) -> float:
        return finite_median(self.ratios)

    @property
    def growth(self) -> dict[str, float]:
        """Each weight's size over its initial size, unless it began at nearly nothing."""
        now, gains = self.now[PARAMETER.size], self.gains
        return {
            name: now[name] / size
            for name, size in self.initial.having(PARAMETER.size, "weight").items()
            if name in now and gains.get(name, size * 10) > _LEAST_GAIN
        }

    @property
    def gains(self) -> dict[str, float]:
        """By how much each layer multiplied the size of its input at first. About 1 is sound."""
        fans, sizes = self.initial[of.FAN_IN], self.initial.having(PARAMETER.size, "weight")
        return {name: size * math.sqrt(fans[name]) for name, size in sizes.items() if name in fans}

    @property
    def is_from_scratch(self) -> bool:
        """Trained weights come with biases that are no longer all alike."""
        rates, biases = self.now[of.LEARNING_RATE], self.initial.having(PARAMETER.std, "bias")
        deviations = [deviation for name, deviation in biases.items() if rates.get(name, 1) > 0]
        return bool(deviations) and not any(deviations)

    def layers_with_role(self, subject: str, *roles: str) -> list[str]:
        described = self.now.layers.get(subject, {})
        return [name for name, info in described.items() if info.role in roles]

    @property
    def is_normalized(self) -> bool:
        return bool(self.layers_with_role("parameter", "scale"))

    @property
    def has_float16(self) -> bool:
        return has_float16(self.now.layers)

    def training_curve(self, measures: str) -> Curve | None:
        """Return the training loss or accuracy, if one metric is clearly that."""
        curves = [c for c in self.curves.values() if c.measures == measures and not c.is_evaluation]
        if len(curves) > 1:
            curves = [curve for curve in curves if curve.metric.name == measures]
        return curves[0] if len(curves) == 1 else None

    @property
    def loss(self) -> Loss | None:
        curve = self.training_curve("loss")
        if curve is None or curve.first_step > _LATEST_FIRST_POINT or curve.first_value <= 0:
            return None
        return Loss(curve.first_value, curve.recent_mean)

    @property
    def chance_loss(self) -> float | None:
        """The cross-entropy of a guess, if the loss began there and so seems to be one."""
        classes, loss = self.now.whole(of.RESULT_WIDTH) or 0, self.loss
        is_near = classes >= 2 and loss and abs(loss.first / math.log(classes) - 1) < _NEAR_CHANCE
        return math.log(classes) if is_near else None

    @property
    def progress(self) -> float | None:
        """How much has been learnt, from 0 to 1, or None if no metric tells."""
        if loss := self.loss:
            return 1 - loss.recent / (self.chance_loss or loss.first)
        accuracy, classes = self.training_curve("accuracy"), self.now.whole(of.RESULT_WIDTH)
        if accuracy and classes and classes > 1:
            return (accuracy.recent_mean - 1 / classes) / (1 - 1 / classes)
        return None

    def has_learnt_less_than(self, share: float, if_unknown: bool = False) -> bool:
        return if_unknown if self.progress is None else self.progress < share

    def unusual_input(
        self, step: StepStatistics, usual: StepStatistics | None = None
    ) -> str | None:
        """Say how a step's inputs stand out from those of an earlier sample, if they do."""
        usual = usual or self.usual
        for name, count in step[INPUT.non_finite].items():
            if name not in usual[INPUT.non_finite]:
                return f"The input `{name}` held {count:,.0f} NaN or inf."
        for name, size in step[INPUT.size].items():
            before = usual[INPUT.size].get(name)
            if not before:
                continue
            has_outlier = _peak(step, name) > _PEAK_GROWN * _peak(usual, name)
            if has_outlier or not before / _SHRUNK < size < before * _GROWN:
                sizes = f"a size of {size:.3g} against {before:.3g} before"
                return f"The input `{name}` was unusual, with {sizes}."
        return None


def finite_median(figures: Mapping[str, float]) -> float:
    finite = [value for value in figures.values() if math.isfinite(value)]
    return median(finite) if finite else 0.0


def _peak(step: StepStatistics, name: str) -> float:
    return max(-step[INPUT.min].get(name, 0), step[INPUT.max].get(name, 0))
