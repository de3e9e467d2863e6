"""Summary statistics that merge without loss."""

from __future__ import annotations

import math
from typing import NamedTuple


class Moments(NamedTuple):
    """Statistics of the finite values. `deviation` is the sum of squares about their mean."""

    finite: int = 0
    non_finite: int = 0
    min: float = math.inf
    max: float = -math.inf
    sum: float = 0.0
    squares: float = 0.0
    deviation: float = 0.0

    @classmethod
    def from_shifted(
        cls, size: int, n: int, low: float, high: float, shift: float, total: float, squares: float
    ) -> Moments:
        """Build from the sums of (value - shift) over the `n` finite values among `size`."""
        if not n:
            return cls(0, size)
        return cls(
            n,
            size - n,
            low,
            high,
            total + n * shift,
            max(squares + shift * (2 * total + n * shift), 0.0),
            max(squares - total * total / n, 0.0),
        )

    @property
    def mean(self) -> float | None:
        return self.sum / self.finite if self.finite else None

    @property
    def std(self) -> float | None:
        return math.sqrt(self.deviation / (self.finite - 1)) if self.finite > 1 else None

    @property
    def squared_norm(self) -> float:
        return math.nan if self.non_finite else self.squares

    def merged(self, other: Moments) -> Moments:
        if not (self.finite or self.non_finite):
            return other
        finite = self.finite + other.finite
        deviation = self.deviation + other.deviation
        if self.finite and other.finite:
            gap = self.sum / self.finite - other.sum / other.finite
            deviation += gap * gap * (self.finite * other.finite / finite)
        return Moments(
            finite,
            self.non_finite + other.non_finite,
            min(self.min, other.min),
            max(self.max, other.max),
            self.sum + other.sum,
            self.squares + other.squares,
            deviation,
        )
