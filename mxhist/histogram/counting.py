"""One pass over a tensor, in the C kernel where there is one and in NumPy otherwise."""

from __future__ import annotations

import math
import os

import numpy as np

from ..notices import Notices
from .buckets import Buckets
from .moments import Moments
from .tensor import CACHE_SIZED, Tensor, is_plain

#: What to tell the user if the kernel didn't load, or else None.
MISSING_KERNEL: str | None = None

try:
    from . import _kernel
except ImportError:
    MISSING_KERNEL = (
        "the C kernel is missing, so histograms are counted by NumPy, which is much slower; "
        "install a C compiler and Python's headers, and then install mxhist again"
    )
    _LEVEL: int | None = None
else:
    _LEVEL = 2  # The widest instructions allowed: 0 plain, 1 AVX2, 2 AVX-512. None is NumPy.

_KERNEL_CHUNK = 1 << 26  # Small enough for Ctrl-C to be felt at once.
_NOTHING = Moments()
_WORTH_THREADS = 1 << 17
_notices = Notices()


def measure(tensor: Tensor) -> Moments:
    return _scan(tensor, None, None, None)


def count(
    tensor: Tensor, buckets: Buckets, counts: np.ndarray, known: Moments | None = None
) -> Moments:
    """Add each finite value to its slot in `counts`, and return the moments."""
    return _scan(tensor, buckets, counts, known)


def count_filled(tensor: Tensor, buckets: Buckets) -> tuple[Moments, int, np.ndarray]:
    """Return the moments, the first slot that holds anything, and the counts up to the last."""
    array = tensor.plain_array()
    if array is None or _LEVEL is None or buckets.cells is None or array.size > _KERNEL_CHUNK:
        counts = buckets.new_counts()
        return (count(tensor, buckets, counts), *filled(counts))
    size = array.size
    sums, first, packed = _kernel.scan_default(
        _LEVEL, _threads(size, tensor), array, tensor.scale, buckets.cells
    )
    return Moments.from_shifted(size, *sums), first, np.frombuffer(packed, np.int64)


def drawn(array: np.ndarray, buckets: Buckets) -> tuple | None:
    """Go from an ordinary array straight to what is stored of it, which halves a small one's time.

    Return its count, min, max, sum, squares and `squeezed` buckets, or None for any other array.
    """
    size = array.size
    if (
        _LEVEL is None
        or buckets.cells is None
        or not (0 < size < _WORTH_THREADS and is_plain(array))
    ):
        return None
    (finite, low, high, shift, total, squares), first, packed = _kernel.scan_default(
        _LEVEL, 1, array, 1.0, buckets.cells
    )
    edges = buckets.packed_edges[8 * first - 8 : 8 * first + len(packed)]
    if finite < size or low == high or len(edges) != len(packed) + 8:
        return None
    squares += shift * (2 * total + size * shift)
    return size, low, high, total + size * shift, squares, *_kernel.squeeze(edges, packed, math.inf)


def filled(counts: np.ndarray) -> tuple[int, np.ndarray]:
    slots = counts.nonzero()[0]
    return (int(slots[0]), counts[slots[0] : slots[-1] + 1].copy()) if slots.size else (0, counts)


def distance(before: Tensor, after: Tensor) -> float:
    """Return the L2 norm of the difference of two tensors that come in the same parts."""
    squares, size = 0.0, CACHE_SIZED if _LEVEL is None else _KERNEL_CHUNK
    for (old, _), (new, _) in zip(before.chunks(size), after.chunks(size)):
        if _LEVEL is not None and new.itemsize == 4:
            finite, *_, part = _kernel.scan_difference(_LEVEL, _threads(new.size, after), new, old)
            squares += part if finite == new.size else math.nan
        else:
            with np.errstate(all="ignore"):
                squares += _numpy_moments(new - old, 1).squared_norm
    return math.sqrt(squares)


def squeezed(edges: np.ndarray, counts: np.ndarray, limit: float) -> tuple[bytes, bytes]:
    """Return right edges within ±`limit` and counts, as doubles, with one empty bucket a gap."""
    if _LEVEL is not None:
        return _kernel.squeeze(edges, counts, limit)
    kept = counts > 0
    kept[kept.nonzero()[0][1:] - 1] = True
    return edges[1:][kept].clip(-limit, limit).tobytes(), counts[kept].astype(float).tobytes()


def _threads(values: int, tensor: Tensor) -> int:
    """Return the cores that the process may use, within OMP_NUM_THREADS."""
    if values < _WORTH_THREADS:
        return 1
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    cores -= cores // 2 * tensor.is_beside_mxnet
    allowed = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cores, int(allowed)) if allowed.isdecimal() else cores


def _scan(
    tensor: Tensor, buckets: Buckets | None, counts: np.ndarray | None, known: Moments | None
) -> Moments:
    table = () if buckets is None else buckets.kernel_args
    arguments: tuple = (known is not None and not known.non_finite, counts, *table) if table else ()
    level = None if table is None else _LEVEL
    array = tensor.plain_array()
    if level is not None and array is not None and array.size <= _KERNEL_CHUNK:
        sums = _kernel.scan(level, _threads(array.size, tensor), array, tensor.scale, *arguments)
        return known or Moments.from_shifted(array.size, *sums)
    if MISSING_KERNEL:
        _notices.warn("kernel", MISSING_KERNEL)
    total = _NOTHING
    for chunk, times in tensor.unscaled_chunks(CACHE_SIZED if level is None else _KERNEL_CHUNK):
        if level is not None and times == 1 and chunk.itemsize == 4:
            sums = _kernel.scan(
                level, _threads(chunk.size, tensor), chunk, tensor.scale, *arguments
            )
            moments = known or Moments.from_shifted(chunk.size, *sums)
        else:
            chunk = tensor.scaled(chunk)
            with np.errstate(all="ignore"):
                moments = known or _numpy_moments(chunk, times)
                if buckets is not None and counts is not None:
                    finite = chunk[np.isfinite(chunk)] if moments.non_finite else chunk
                    counts += np.bincount(buckets.slots(finite), minlength=len(counts)) * times
        total = moments if total is _NOTHING or known else total.merged(moments)
    return total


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
