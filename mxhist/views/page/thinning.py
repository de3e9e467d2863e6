"""Makes long series short. Whatever is largest, and whatever is not finite, always stays."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...histogram.value import Histogram

BARS = 32
_TALLEST_BAR = 255
_SHOWN_SHARES = np.array([0.005, 0.995])  # So that outliers take no room.
_BAR_EDGES = np.linspace(-1e-6, 1 + 1e-6, BARS + 1)  # A little wider, so a heap at an end counts.


def stretch_starts(length: int, most: int) -> np.ndarray:
    """Cut a series into stretches. The first two points, which are like no others, stand alone."""
    if length <= most:
        return np.arange(length)
    return np.append([0, 1], 2 + np.arange(most - 2) * (length - 2) // (most - 2))


def largest_of_stretches(values: np.ndarray, most: int) -> list[int]:
    """Return the index of each stretch's first NaN, or else that of its largest value."""
    starts = stretch_starts(len(values), most)
    stretches = np.split(values, starts[1:])
    return [int(start + stretch.argmax()) for start, stretch in zip(starts, stretches)]


def onsets(is_spoiled: np.ndarray) -> np.ndarray:
    """Return the indices at which a spell of NaN or inf begins."""
    return np.flatnonzero(is_spoiled & ~np.append(False, is_spoiled[:-1]))


def thinned_curve(steps: np.ndarray, values: np.ndarray, most: int) -> dict[str, Any]:
    """Keep both ends, and each stretch's lowest, highest and first non-finite point.

    A curve that was thinned also gets each stretch's mean, since extremes can't be smoothed.
    """
    order = steps.argsort(kind="stable")  # A loop may count its batches from 0 in each epoch.
    steps, values = steps[order].astype(float), values[order]
    if len(steps) <= most:
        return {"steps": steps, "values": values}
    width = -(-len(steps) // (most // 2))
    starts = np.arange(0, len(steps), width)
    rows = np.pad(values, (0, -len(values) % width), "edge").reshape(-1, width)
    is_finite = np.isfinite(rows)
    lowest = np.where(is_finite, rows, np.inf).argmin(axis=1)
    highest = np.where(is_finite, rows, -np.inf).argmax(axis=1)
    spoiled = (starts + is_finite.argmin(axis=1))[~is_finite.all(axis=1)]
    kept = np.unique(np.hstack([0, starts + lowest, starts + highest, spoiled, len(steps) - 1]))
    lengths = np.diff(starts, append=len(steps))
    with np.errstate(over="ignore", invalid="ignore"):
        means = [np.add.reduceat(each, starts) / lengths for each in (steps, values)]
    return {
        "steps": steps[kept],
        "values": values[kept],
        "means": {"steps": means[0].round(), "values": means[1]},
    }


def ridge(histogram: Histogram | None) -> tuple[list[float], np.ndarray]:
    """Return the min, the max and the two ends of the bars, and the bars."""
    bars = np.zeros(BARS)
    if histogram is None or not histogram.count or not np.isfinite(histogram.edges).all():
        return [np.nan] * 4, bars.astype(np.uint8)
    edges, below = histogram.edges, np.append(0, histogram.counts.cumsum())
    low, high = np.interp(_SHOWN_SHARES * below[-1], below, edges).tolist()
    if 0 < high - low < np.inf:
        bars = np.diff(np.interp(low + (high - low) * _BAR_EDGES, edges, below))
    else:
        bars[BARS // 2] = 1
    heights = np.rint(bars * (_TALLEST_BAR / (bars.max() or 1))).astype(np.uint8)
    return [edges[0], edges[-1], low, high], heights
