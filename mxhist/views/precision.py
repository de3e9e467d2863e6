"""What would become of a tensor's values in float16 or bfloat16, as far as its histogram tells."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..histogram.value import Histogram

FATES = ("overflow", "subnormal", "flushed")
_ZEROS_BUCKET = 1e-12  # The default bucket from 0 to here holds the exact zeros.
_HEADROOM = 16  # Gradients vary from step to step.


class Limits(NamedTuple):
    """The sizes from which a value rounds to more than zero, to a normal number, and to inf."""

    nonzero: float
    normal: float
    infinite: float


LIMITS = {
    "float16": Limits(2.0**-25, 2.0**-14 - 2.0**-25, 65520.0),
    "bfloat16": Limits(2.0**-134, 2.0**-126 - 2.0**-134, 2.0**128 - 2.0**119),
}


def fates(histogram: Histogram, dtype: str) -> dict[str, list[float]] | None:
    """Return the least and the greatest share for each fate, or None if no value need meet one."""
    limits, left, right = LIMITS[dtype], histogram.edges[:-1], histogram.edges[1:]
    largest = np.maximum(np.abs(left), np.abs(right))
    least = np.where((left <= 0) & (right >= 0), 0.0, np.minimum(np.abs(left), np.abs(right)))
    may_be_zeros = (left == 0) & (right <= _ZEROS_BUCKET)
    ranges = [(limits.infinite, math.inf), (limits.nonzero, limits.normal), (0.0, limits.nonzero)]
    found, is_affected = {}, False
    for fate, (low, high) in zip(FATES, ranges):
        surely = ((least > low) | ((low == 0) & (left < 0) & (right <= 0))) & (largest < high)
        perhaps = (largest >= low) & (least <= high) & (largest > 0)
        found[fate] = [
            int(histogram.counts[each].sum()) / histogram.count for each in (surely, perhaps)
        ]
        is_affected |= bool(histogram.counts[perhaps & ~may_be_zeros].any())
    return found if is_affected else None


def loss_scale(gradients: list[Histogram], dtype: str) -> float | None:
    """Return the largest power of two, up to AMP's own limit, that leaves the gradients room."""
    largest = max((max(-(h.min or 0), h.max or 0) for h in gradients), default=0.0)
    if not largest:
        return None
    power = math.floor(math.log2(LIMITS[dtype].infinite / _HEADROOM / largest))
    return 2.0 ** min(power, 24 if dtype == "float16" else 0)  # bfloat16 has float32's range.
