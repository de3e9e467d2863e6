"""What the rules remember of a logged metric, in fixed memory."""

from __future__ import annotations

import collections
import math
import statistics

_RECENT = 15


class Curve:
    def __init__(self) -> None:
        #: The step and value of the first finite point.
        self.first: tuple[int, float] | None = None
        self._recent: collections.deque[float] = collections.deque(maxlen=_RECENT)
        #: The step and value at which it turned non-finite, and for how many points it has been so.
        self.turned: tuple[int, float] | None = None
        self.non_finite = 0

    def add(self, step: int, value: float) -> None:
        if math.isfinite(value):
            self.first = self.first or (step, value)
            self._recent.append(value)
            self.turned, self.non_finite = None, 0
        elif self.first is not None:
            self.turned = self.turned or (step, value)
            self.non_finite += 1

    @property
    def recent_mean(self) -> float:
        return statistics.fmean(self._recent)
