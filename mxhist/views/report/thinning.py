"""Makes long series short. Whatever is largest, and whatever is not finite, always stays."""

from __future__ import annotations

import math
from typing import Any, Sequence

import numpy as np

from ...histogram.running import rebin

MISSING = -1.0
BARS = 32


def groups_of(steps: Sequence[int], most: int) -> dict[int, int]:
    """Number runs of neighbouring steps. The first two, which are like no others, stand alone."""
    if len(steps) <= most:
        return {step: index for index, step in enumerate(steps)}
    rest = len(steps) - 2
    return {step: i if i < 2 else 2 + (i - 2) * (most - 2) // rest for i, step in enumerate(steps)}


class Line:
    """Keeps the lowest and the highest point of each stretch, and joins stretches as it grows."""

    def __init__(self, most: int) -> None:
        self._most, self._length, self.count = most // 2, 1, 0
        self._stretches: list[list[tuple[int, float]]] = []

    def add(self, step: int, value: float) -> None:
        if self.count % self._length == 0:
            if len(self._stretches) >= 2 * (self._most // 2):
                pairs = zip(self._stretches[::2], self._stretches[1::2])
                self._stretches, self._length = (
                    [_extremes(a + b) for a, b in pairs],
                    2 * self._length,
                )
            self._stretches.append([])
        self._stretches[-1].append((step, value))
        if len(self._stretches[-1]) > 64:
            self._stretches[-1] = _extremes(self._stretches[-1])
        self.count += 1

    def points(self) -> list[tuple[int, float]]:
        return [point for stretch in self._stretches for point in _extremes(stretch)]


def _extremes(points: list[tuple[int, float]]) -> list[tuple[int, float]]:
    finite = [point for point in points if math.isfinite(point[1])]
    ends = [pick(finite, key=lambda point: point[1]) for pick in (min, max)] if finite else []
    spoiled = [point for point in points if not math.isfinite(point[1])][:1]
    return sorted(dict.fromkeys(ends + spoiled), key=lambda point: point[0])


def merge_into(row: np.ndarray, column: int, value: float) -> None:
    """A cell shows the largest of its steps' values, or NaN if any is not finite."""
    if not math.isnan(row[column]):
        row[column] = max(min(value, 3e38), row[column]) if math.isfinite(value) else math.nan


class Shapes:
    """One tensor's histograms. Of each group of steps, that with the largest values is kept."""

    def __init__(self) -> None:
        #: For each: the step, the non-finite values, the min, the max, and the ends of its bars.
        self.figures: list[list[float]] = []
        self.bars = bytearray()
        self._best: tuple[int, tuple[bool, float], int, Any, float] | None = None

    def add(self, group: int, step: int, stored: Any, size: float, non_finite: float) -> None:
        """`stored` is None for a count of non-finite values, which comes before its histogram."""
        if self._best is not None and self._best[0] != group:
            self.finish()
        score = (non_finite > 0, size)
        if self._best is None or score > self._best[1]:
            self._best = (group, score, step, stored, non_finite)

    def finish(self) -> None:
        if self._best is None:
            return
        (_, _, step, stored, non_finite), self._best = self._best, None
        histogram = stored.decoded() if stored is not None else None
        bars, ends = np.zeros(BARS), [math.nan] * 4
        if histogram is not None and histogram.count:
            low, high = histogram.quantile(
                [0.005, 0.995]
            ).tolist()  # So that outliers take no room.
            ends, bars[BARS // 2] = [histogram.min, histogram.max, low, high], 1
            if 0 < high - low < math.inf:
                inner = np.linspace(low, high, BARS + 1)
                inner[[0, -1]] += np.array([-1e-6, 1e-6]) * (high - low)  # A heap at an end counts.
                bars = rebin(histogram, np.concatenate([[-np.inf], inner, [np.inf]]))[1:-1].clip(0)
        self.figures.append([step, non_finite, *ends])
        self.bars += np.rint(bars * 255 / max(bars.max(), 1)).astype(np.uint8).tobytes()
