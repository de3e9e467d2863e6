"""Tells a gradient norm that is far above its recent course from ordinary noise."""

from __future__ import annotations

import collections
import math
from statistics import median
from typing import Callable, NamedTuple

from ..stats.table import StepStatistics

_WINDOW, _ENOUGH = 100, 10
_ABOVE_RECENT = 6  # Times the highest norm in the window.
_UNUSUAL, _UNHEARD_OF = 4, 9  # In deviations of the norm's logarithm.
_CALM_STEPS, _LONGEST_EPISODE = 5, 50


class StepNorm(NamedTuple):
    step: int
    norm: float
    is_finite: bool
    squares: dict[str, float]  # By parameter.
    inputs: Callable[[], StepStatistics]  # Measures that step's inputs, which takes time.


class Spikes:
    def __init__(self) -> None:
        #: The recent norms outside episodes. Zeros, as from a batch with no reward, say nothing.
        self.course: collections.deque[float] = collections.deque(maxlen=_WINDOW)
        self._highest = 0.0
        self._episode: list[float] = []
        self._calm = 0

    def begins(self, norm: float) -> bool:
        """Take the next norm, and return whether an episode begins with it."""
        if not norm > 0:
            return False
        if self._episode:
            self._go_on(norm)
        elif self._stands_out(norm):
            self._episode, self._calm = [norm], 0
            return True
        else:
            self.course.append(norm)
            self._highest = max(self._highest, norm)
        return False

    def is_ordinary(self, norm: float) -> bool:
        return norm <= _ABOVE_RECENT * max(self.course, default=0.0)

    def _stands_out(self, norm: float) -> bool:
        if len(self.course) < _ENOUGH or self.is_ordinary(norm):
            return False
        # With a batch of one, or once converged, norms range over orders of magnitude by nature.
        logs = [math.log(each) for each in self.course]
        middle = median(logs)
        deviation = 1.5 * median(abs(each - middle) for each in logs)
        needed = _UNUSUAL if norm > 3 * self._highest else _UNHEARD_OF
        return math.log(norm) - middle > needed * deviation

    def _go_on(self, norm: float) -> None:
        self._episode.append(norm)
        self._calm = self._calm + 1 if norm < 3 * max(self.course) else 0
        if self._calm >= _CALM_STEPS:
            self._episode = []
        elif len(self._episode) >= _LONGEST_EPISODE:  # This is the course now.
            self.course.extend(each for each in self._episode if math.isfinite(each))
            self._highest, self._episode = max(self._highest, *self.course), []
