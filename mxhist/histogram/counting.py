"""One pass over a tensor, in the C kernel where there is one and in NumPy otherwise."""

from __future__ import annotations

import numpy as np

from .buckets import Buckets
from .moments import Moments
from .tensor import CACHE_SIZED, Tensor

try:
    from ._kernel import scan as _kernel_scan
except ImportError:
    _LEVEL: int | None = None
else:
    _LEVEL = 2  # The widest instructions allowed: 0 plain, 1 AVX2, 2 AVX-512. None is NumPy.

_KERNEL_CHUNK = 1 << 26  # Small enough for Ctrl-C to be felt at once.
_NOTHING = Moments()


def measure(tensor: Tensor) -> Moments:
    return _scan(tensor, None, None, None)


def count(
    tensor: Tensor, buckets: Buckets, counts: np.ndarray, known: Moments | None = None
) -> Moments:
    """Add each finite value to its slot in `counts`, and return the moments."""
    return _scan(tensor, buckets, counts, known)


def distance(before: Tensor, after: Tensor) -> float:
    """Return the L2 norm of the difference of two tensors that come in the same parts."""
    squares, size = 0.0, 8 * CACHE_SIZED
    with np.errstate(all="ignore"):
        for (old, _), (new, _) in zip(before.chunks(size), after.chunks(size)):
            squares += measure(Tensor([new - old])).squared_norm
    return squares**0.5


def _scan(
    tensor: Tensor, buckets: Buckets | None, counts: np.ndarray | None, known: Moments | None
) -> Moments:
    table = () if buckets is None else buckets.kernel_args
    arguments: tuple = (counts, *table) if table else ()
    level = None if table is None else _LEVEL
    total = _NOTHING
    for chunk, times in tensor.unscaled_chunks(CACHE_SIZED if level is None else _KERNEL_CHUNK):
        if level is not None and times == 1 and chunk.itemsize == 4:
            sums = _kernel_scan(level, chunk, tensor.scale, *arguments)
            total = total.merged(Moments.from_shifted(chunk.size, *sums))
            continue
        chunk = tensor.scaled(chunk)
        with np.errstate(all="ignore"):
            moments = known or _numpy_moments(chunk, times)
            total = total.merged(moments)
            if buckets is not None and counts is not None:
                finite = chunk[np.isfinite(chunk)] if moments.non_finite else chunk
                counts += np.bincount(buckets.slots(finite), minlength=len(counts)) * times
    return known or total


def _numpy_moments(chunk: np.ndarray, times: int) -> Moments:
    size = chunk.size * times
    low, high = float(chunk.min()), float(chunk.max())
    if not -np.inf < low <= high < np.inf:
        chunk = chunk[np.isfinite(chunk)]
        if not chunk.size:
            return Moments(0, size)
        low, high = float(chunk.min()), float(chunk.max())
    shift, shifted = float(chunk[0]), chunk.astype(np.float64)
    shifted -= shift
    # Not `dot`: BLAS would start threads beside MXNet's own.
    total, squares = float(np.einsum("i->", shifted)), float(np.einsum("i,i", shifted, shifted))
    return Moments.from_shifted(
        size, chunk.size * times, low, high, shift, total * times, squares * times
    )
