"""Exact quartiles in bounded memory: counts narrow the search, and a selection ends it."""

from __future__ import annotations

import math
from typing import Iterator

import numpy as np

from .buckets import Buckets, even_buckets, round_up_to_float32
from .counting import count
from .moments import Moments
from .tensor import CACHE_SIZED, Tensor

_SELECT_AT_ONCE = 1 << 12  # With fewer values than this, narrowing costs more than it saves.
_MOST_CANDIDATES = 1 << 20
_NARROWING = 1 << 12


def interquartile_range(
    tensor: Tensor, moments: Moments, buckets: Buckets, counts: np.ndarray
) -> float:
    """What `numpy.percentile` gives for the finite values, whose `counts` are known already."""
    positions = [(moments.finite - 1) * share for share in (0.25, 0.75)]
    ranks = [rounded(position) for position in positions for rounded in (math.floor, math.ceil)]
    if moments.finite <= _SELECT_AT_ONCE:
        found = _select(tensor.finite_values(), ranks)
    else:
        found = _search(tensor, ranks, buckets, counts)
    lower = _between(found[0], found[1], positions[0] % 1)
    upper = _between(found[2], found[3], positions[1] % 1)
    return upper - lower


def _between(low: float, high: float, share: float) -> float:
    # From the nearer end, as NumPy does, so that the last bit agrees too.
    return low + (high - low) * share if share < 0.5 else high - (high - low) * (1 - share)


def _select(values: np.ndarray, ranks: list[int]) -> list[float]:
    values.partition(ranks)
    return values[ranks].tolist()


def _search(tensor: Tensor, ranks: list[int], buckets: Buckets, counts: np.ndarray) -> list[float]:
    """Return the values of rising `ranks`."""
    ends = counts.cumsum()
    slots = ends.searchsorted(ranks, "right").tolist()
    found: list[float] = []
    for slot in sorted(set(slots)):
        wanted = [rank for rank, its_slot in zip(ranks, slots) if its_slot == slot]
        candidates = _within(tensor, buckets.slot_range(slot))
        if counts[slot] <= _MOST_CANDIDATES:
            values = np.concatenate([c if n == 1 else c.repeat(n) for c, n in candidates])
            before = int(ends[slot] - counts[slot])
            found += _select(values, [rank - before for rank in wanted])
            continue
        extremes = [(chunk.min(), chunk.max()) for chunk, _ in candidates if chunk.size]
        least, most = float(np.min(extremes)), float(np.max(extremes))
        if least == most:
            found += [least] * len(wanted)
            continue
        finer = even_buckets(least, most, _NARROWING)
        finer_counts = finer.new_counts()
        count(tensor, finer, finer_counts)
        found += _search(tensor, wanted, finer, finer_counts)
    return found


def _within(tensor: Tensor, bounds: np.ndarray) -> Iterator[tuple[np.ndarray, int]]:
    narrow_bounds = round_up_to_float32(bounds)
    for chunk, times in tensor.chunks(4 * CACHE_SIZED):
        start, stop = narrow_bounds if chunk.itemsize == 4 else bounds
        inside = chunk >= start
        inside &= chunk < stop
        yield chunk.compress(inside), times
