"""What the `bins` argument means: from a tensor and a rule to its Histogram."""

from __future__ import annotations

import math
import numbers
import warnings
from typing import Any, Union

import numpy as np

from .buckets import Buckets, default_buckets, even_buckets
from .counting import count, count_filled, filled, measure
from .moments import Moments
from .quartiles import Survey, interquartile_bounds, survey_of
from .tensor import Tensor
from .value import Histogram, from_moments

MOST_BINS = 100_000
_MOST_ESTIMATED = 10_000
_ESTIMATORS = ("auto", "doane", "fd", "rice", "scott", "sqrt", "stone", "sturges")
FITTED = "fitted"
#: Classes and counts get a bucket each, as long as a chart can show that many.
_WIDEST_WHOLE_SPAN = 100
_LARGEST_WHOLE = 1 << 22  # TensorBoard holds edges as float32, which must have room for the halves.
#: In fewer of the default buckets than this, a tensor is drawn as a slab, and so gets equal ones.
_FEWEST_FILLED, _BUCKETS_WHEN_NARROW = 8, 30

#: Fixed edges, a number of equal buckets, an estimator's name, or FITTED.
Rule = Union[Buckets, int, str]


def parse_bins(bins: Any) -> Rule:
    """Check a user's `bins`, and raise if it is not one of the documented forms."""
    if isinstance(bins, str):
        if bins in ("default", "tensorflow"):
            return default_buckets()
        if bins in (FITTED, *_ESTIMATORS):
            return bins
        known = ", ".join(("default", "tensorflow", FITTED, *_ESTIMATORS))
        raise ValueError(f"bins={bins!r} is not known; the names are {known}")
    if isinstance(bins, numbers.Integral) and not isinstance(bins, bool):
        if not 1 <= int(bins) <= MOST_BINS:
            raise ValueError(f"bins must be from 1 to {MOST_BINS:,}, not {bins}")
        return int(bins)
    try:
        too_many = len(bins) > MOST_BINS
        edges = np.empty(0) if too_many else np.array(bins, np.float64)
    except (TypeError, ValueError):
        raise TypeError(f"bins must be a name, an int or a list of edges, not {bins!r}") from None
    if too_many:
        raise ValueError(f"bins has {len(bins):,} edges, and the limit is {MOST_BINS:,}")
    if edges.ndim != 1 or edges.size < 2 or not np.all(edges[:-1] <= edges[1:]):
        raise ValueError("bins must be a flat list of two or more edges, in rising order")
    return Buckets(edges)


def histogram_of(tensor: Tensor, bins: Rule) -> Histogram:
    """Count the finite values as `numpy.histogram` would, leaving out empty outer buckets."""
    if isinstance(bins, Buckets):
        return _trimmed(bins, *count_filled(tensor, bins))
    if bins == FITTED:
        moments, first, counts = count_filled(tensor, default_buckets())
        if (better := _better_than_default(tensor, moments, counts)) is None:
            return _trimmed(default_buckets(), moments, first, counts)
        return _counted(tensor, better, moments)
    survey = survey_of(tensor) if bins in ("auto", "fd") else Survey(measure(tensor))
    moments = survey.moments
    if not moments.min < moments.max:
        return from_moments((), (), moments)
    number = bins if isinstance(bins, int) else _estimate(tensor, survey, bins)
    buckets = even_buckets(moments.min, moments.max, number) if number else default_buckets()
    return _counted(tensor, buckets, moments)


class Pool:
    """Gathers several tensors into one histogram.

    Fixed edges are counted at once. Edges that depend on the values have to wait for the last of
    them, so then copies are kept, as they are with `keep_values`. FITTED keeps them only until the
    values show that it means the default buckets.
    """

    def __init__(self, bins: Rule, keep_values: bool = False) -> None:
        self._bins = bins
        self._counts = bins.new_counts() if isinstance(bins, Buckets) and not keep_values else None
        self._moments = Moments()
        self._copies: list[np.ndarray] = []
        self._zeros = 0
        self._is_fitting = bins == FITTED and not keep_values
        if self._is_fitting:
            self._bins = default_buckets()
            self._counts = self._bins.new_counts()

    @property
    def values(self) -> Tensor:
        return Tensor(self._copies, self._zeros)

    def add(self, values: np.ndarray, zeros: int = 0, is_beside_mxnet: bool = False) -> Moments:
        """Return the moments of all values so far. `zeros` are those that a sparse array omits."""
        tensor = Tensor([values], zeros, is_beside_mxnet=is_beside_mxnet)
        self._zeros += zeros
        if isinstance(self._bins, Buckets) and self._counts is not None:
            moments = count(tensor, self._bins, self._counts)
        else:
            self._copies.append(values.copy())
            moments = measure(tensor)
        self._moments = self._moments.merged(moments)
        if self._is_fitting:
            self._keep_while_narrow(values)
        return self._moments

    def _keep_while_narrow(self, values: np.ndarray) -> None:
        assert self._counts is not None
        is_narrow = np.count_nonzero(self._counts) < _FEWEST_FILLED
        if is_narrow or _are_few_whole_values(Tensor([values]), self._moments):
            self._copies.append(values.copy())
        else:
            self._is_fitting, self._copies = False, []

    def histogram(self) -> Histogram:
        if self._is_fitting:
            return histogram_of(self.values, FITTED)
        if isinstance(self._bins, Buckets) and self._counts is not None:
            return _trimmed(self._bins, self._moments, *filled(self._counts))
        return histogram_of(self.values, self._bins)


def _better_than_default(tensor: Tensor, moments: Moments, counts: np.ndarray) -> Buckets | None:
    """`counts` are those of the default buckets."""
    low, high = moments.min, moments.max
    if not low < high:
        return None
    if _are_few_whole_values(tensor, moments):
        return even_buckets(low - 0.5, high + 0.5, int(high - low) + 1)
    if np.count_nonzero(counts) < _FEWEST_FILLED:
        return even_buckets(low, high, _BUCKETS_WHEN_NARROW)
    return None


def _are_few_whole_values(tensor: Tensor, moments: Moments) -> bool:
    low, high = float(moments.min), float(moments.max)
    if not (low.is_integer() and high.is_integer()):
        return False
    if high - low > _WIDEST_WHOLE_SPAN or max(-low, high) > _LARGEST_WHOLE:
        return False
    # NaN and inf are not counted, and compare as false here.
    return not any((np.floor(chunk) < chunk).any() for chunk, _ in tensor.chunks())


def _counted(tensor: Tensor, buckets: Buckets, moments: Moments) -> Histogram:
    counts = buckets.new_counts()
    return _trimmed(buckets, count(tensor, buckets, counts, moments), *filled(counts))


def _trimmed(buckets: Buckets, moments: Moments, first: int, counts: np.ndarray) -> Histogram:
    if not moments.finite:
        return from_moments((), (), moments)
    last = first + len(counts) - 1
    edges = buckets.edges[max(first - 1, 0) : last + 1]
    if first == 0:
        edges = np.append(moments.min, edges)
    if last == len(buckets.edges):
        edges = np.append(edges, moments.max)
    return from_moments(edges, counts, moments)


def _estimate(tensor: Tensor, survey: Survey, estimator: str) -> int | None:
    """Return the number of buckets that NumPy 1.x's estimator asks for, or None if too many."""
    moments = survey.moments
    n, span = moments.finite, moments.max - moments.min
    if math.isinf(span):
        return None

    def number_for(width: float) -> int | None:
        number = span / width if width else 1.0
        return math.ceil(number) if 0 < number <= _MOST_ESTIMATED else None

    sturges = span / (math.log2(n) + 1.0)
    if estimator in ("auto", "fd"):
        for bounds in interquartile_bounds(tensor, survey):
            widths = [2.0 * spread * n ** (-1.0 / 3.0) for spread in bounds]
            is_positive = widths[0] > 0
            if estimator == "auto":
                widths = [min(width, sturges) if width else sturges for width in widths]
            if is_positive and number_for(widths[0]) == number_for(widths[1]):
                break
        return number_for(widths[0])
    if estimator == "stone":
        return _stone_number(tensor)
    if estimator == "doane":
        return number_for(_doane_width(tensor, moments))
    by_formula = {
        "sturges": sturges,
        "sqrt": span / math.sqrt(n),
        "rice": span / (2.0 * n ** (1.0 / 3)),
        "scott": (24.0 * math.pi**0.5 / n) ** (1.0 / 3.0) * math.sqrt(moments.deviation / n),
    }
    return number_for(by_formula[estimator])


def _doane_width(tensor: Tensor, moments: Moments) -> float:
    n = moments.finite
    mean, sigma = moments.sum / n, math.sqrt(moments.deviation / n)
    if n <= 2 or not sigma > 0:
        return 0.0
    cubes = 0.0
    with np.errstate(all="ignore"):
        for chunk, times in tensor.chunks():
            standard = np.subtract(chunk[np.isfinite(chunk)], mean, dtype=np.float64) / sigma
            cubes += times * float((standard * standard * standard).sum())
    skew_error = math.sqrt(6.0 * (n - 2) / ((n + 1.0) * (n + 3)))
    number = 1.0 + math.log2(n) + math.log2(1.0 + abs(cubes / n) / skew_error)
    return (moments.max - moments.min) / number


def _stone_number(tensor: Tensor) -> int | None:
    """Stone's rule tries every number of buckets up to sqrt(n), so it is left to NumPy."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            number = len(np.histogram_bin_edges(tensor.finite_values(), "stone")) - 1
        except (ArithmeticError, IndexError, ValueError):  # Ranges at the limits of float64.
            return None
    return number if number <= _MOST_ESTIMATED else None
