"""Measures a batch: fingerprints, classes, ids, and how much its inputs tell of its labels."""

from __future__ import annotations

import math
import zlib
from typing import Iterable, Mapping, Sequence

import numpy as np

from ..histogram.counting import measure
from ..histogram.moments import Moments
from ..histogram.tensor import Tensor
from ..histogram.value import Histogram
from ..models.events import Heads, Lookup
from ..models.values import Values
from .task import ClassCounts, Head, Ids, Leak, Spread

#: Of a larger input, only the first rows are read.
_MOST_VALUES = 1 << 21
_MOST_CLASSES, _MOST_ROWS, _MOST_OPERATORS, _MOST_HEADS = 100, 256, 32, 8
#: With fewer rows any column may match the labels, and wider inputs are no tables of features.
_FEWEST_ROWS, _MOST_COLUMNS = 8, 4096
_STORED_ROWS = 16


def finite(number: float | None) -> float | None:
    return float(number) if number is not None and math.isfinite(number) else None


def spread_from(figures: Moments | Histogram) -> Spread:
    four = (figures.min, figures.max, figures.mean, figures.std)
    low, high, mean, std = map(finite, four)
    return Spread(low, high, mean, std, figures.non_finite or 0)


def spread_of(*arrays: np.ndarray) -> Spread:
    return spread_from(measure(Tensor([np.atleast_1d(each) for each in arrays])))


def first_rows(inputs: Mapping[str, Values]) -> dict[str, np.ndarray]:
    return {name: np.atleast_1d(each.first_rows(_MOST_VALUES)) for name, each in inputs.items()}


def class_counts(labels: np.ndarray) -> ClassCounts | None:
    """Return None for labels that are no classes."""
    numbers = labels.astype(np.float64).reshape(-1)
    if not (np.isfinite(numbers).all() and (np.floor(numbers) == numbers).all()):
        return None
    classes, counts = np.unique(numbers, return_counts=True)
    if len(classes) > _MOST_CLASSES:
        most_frequent = np.sort(np.argsort(-counts, kind="stable")[:_MOST_CLASSES])
        classes, counts = classes[most_frequent], counts[most_frequent]
    return tuple(zip(map(int, classes.tolist()), counts.tolist()))


def classes_in(label: Values) -> ClassCounts | None:
    """Labels with one 1 in each row are taken for one-hot."""
    rows = np.atleast_1d(label.first_rows(_MOST_VALUES))
    is_matrix = rows.ndim == 2 and rows.shape[1] > 1
    if is_matrix and ((rows.max(axis=1) == 1) & (np.count_nonzero(rows, axis=1) == 1)).all():
        return class_counts(rows.argmax(axis=1))
    return class_counts(rows)


def fingerprint(arrays: Iterable[np.ndarray]) -> int:
    """It depends on the values alone, and so is the same in every process."""
    checksum = 0
    for array in arrays:
        checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
    return checksum


def row_fingerprints(inputs: Mapping[str, np.ndarray]) -> set[int]:
    """An example is its row of each input that has as many rows as the first."""
    arrays = list(inputs.values())
    checksums = [0] * _MOST_ROWS if arrays else []
    for array in arrays:
        if len(array) == len(arrays[0]):
            rows = np.ascontiguousarray(array[:_MOST_ROWS, None])
            checksums = list(map(zlib.crc32, rows, checksums))
    return set(checksums)


def few_of(rows: set[int]) -> tuple[int, ...]:
    """The smallest, so that two sets that share most rows share most of these."""
    return tuple(sorted(rows)[:_STORED_ROWS])


def leak_of(inputs: Mapping[str, np.ndarray], label: np.ndarray) -> Leak | None:
    leak = Leak()
    for name, array in inputs.items():
        if array.size == label.size > 0:
            # A language model's labels are often flattened, with or without being transposed.
            share = max(
                float(np.mean(x.reshape(-1) == label.reshape(-1))) for x in (array, array.T)
            )
            if leak.equal_share is None or share > leak.equal_share:
                leak = leak._replace(equal_share=share, equal_input=name)
        if len(array) == label.size >= _FEWEST_ROWS and 0 < array[0].size <= _MOST_COLUMNS:
            correlations = _correlations(array.reshape(len(array), -1), label.reshape(-1))
            column = int(correlations.argmax())
            if correlations[column] > (leak.correlation or 0):
                best = min(float(correlations[column]), 1.0)
                leak = leak._replace(correlation=best, input=name, column=column, rows=len(array))
    return None if leak == Leak() else leak


def _correlations(columns: np.ndarray, label: np.ndarray) -> np.ndarray:
    """Return absolute values, and 0 where there is none."""
    x, y = columns.astype(np.float64), label.astype(np.float64)
    x -= x.mean(axis=0)
    y -= y.mean()
    # Not `dot`: BLAS would start threads beside MXNet's own.
    products, squares = np.einsum("ij,i->j", x, y), np.einsum("ij,ij->j", x, x)
    with np.errstate(all="ignore"):
        return np.nan_to_num(np.abs(products) / np.sqrt(squares * (y * y).sum()), posinf=0)


def ids_of(lookups: Sequence[Lookup]) -> tuple[Ids, ...]:
    """Return one for each layer, over all its calls."""
    by_layer: dict[tuple[str, int], list[np.ndarray]] = {}
    for layer, input_dim, ids in lookups:
        by_layer.setdefault((layer, input_dim), []).append(ids.numpy().reshape(-1))
    found = []
    for (layer, input_dim), parts in by_layer.items():
        if (ids_given := np.concatenate(parts)).size:
            is_inside = (ids_given >= 0) & (ids_given < input_dim)
            found.append(Ids(layer, input_dim, spread_of(ids_given), float(np.mean(~is_inside))))
    return tuple(found)


def head_of(heads: Heads) -> Head:
    arrays = [each.numpy() for each in heads.values[:_MOST_HEADS]]
    return Head(
        tuple(each.shape for each in arrays),
        heads.output_shapes,
        heads.operators[:_MOST_OPERATORS],
        heads.broadcasts,
        spread_of(*arrays),
        heads.has_own_gradient,
    )
