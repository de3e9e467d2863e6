"""`compare`: two models on one input, layer by layer."""

from __future__ import annotations

import dataclasses
import itertools
import math
import os
import re
from typing import Any, Mapping, NamedTuple, Union

import numpy as np

from ..arguments import Array, Path
from ..models.arrays import as_numpy
from ..notices import listed
from ..selection import Selection
from .capture import Capturable, captured
from .onnx_file import run_onnx

Comparable = Union[Capturable, Mapping[str, Array], Path]
_ROWS = 12


@dataclasses.dataclass(frozen=True)
class _Layer:
    name: str
    other_name: str
    relative_error: float
    max_error: float
    snr_db: float
    _remark: str = dataclasses.field(default="", repr=False)


@dataclasses.dataclass(frozen=True, repr=False)
class Comparison:
    """What `compare` returns. Printing it gives a short table.

    Attributes:
        layers: The pairs, in the reference's order. Each has `name`, `other_name`,
            `relative_error` (in the L2 norm), `max_error` and `snr_db`.
        first: The first of them whose relative error is over the tolerance, or None.
        unmatched: The names that found no partner, the reference's first.
    """

    layers: list[_Layer]
    first: _Layer | None
    unmatched: list[str]

    def __repr__(self) -> str:
        worst = sorted(self.layers, key=lambda layer: -layer.relative_error)
        at = self.layers.index(self.first) if self.first else 0
        shown = (
            [*self.layers[max(at - 2, 0) : at + 4], *worst][:_ROWS] if len(worst) > _ROWS else worst
        )
        rows = [["layer", "other", "relative error", "largest error", "SNR (dB)", ""]]
        for each in (layer for layer in self.layers if layer in shown):
            marks = ["first"] * (each is self.first) + ["worst"] * (
                bool(self.first) and each is worst[0]
            )
            figures = f"{each.relative_error:.2e}", f"{each.max_error:.2e}", f"{each.snr_db:.1f}"
            rows.append(
                [
                    each.name,
                    each.other_name,
                    *figures,
                    ", ".join(filter(None, [*marks, each._remark])),
                ]
            )
        widths = [max(map(len, column)) for column in zip(*rows)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        verdict = f"The first to differ is {self.first.name}." if self.first else "None differs."
        lines.append(f"{len(self.layers)} layers were compared. {verdict}")
        return "\n".join(lines + [f"Unmatched: {listed(self.unmatched)}"] * bool(self.unmatched))


class _Output(NamedTuple):
    values: np.ndarray
    operators: tuple[str, ...] = ()


def compare(
    reference: Comparable,
    other: Comparable,
    *inputs: Array,
    names: Mapping[str, str] | None = None,
    tolerance: float = 1e-4,
) -> Comparison:
    """Run two models on the same inputs, and measure how far each pair of layers is apart.

    Against an int8 model, each layer is given the error that it adds by itself.

    Args:
        reference: A Gluon block, a Module, `(symbol, arg, aux)`, a mapping of arrays by name, or
            the path of an .onnx file.
        other: Likewise.
        inputs: The data, as NDArrays or NumPy arrays. Two mappings need none.
        names: For layers that are called differently, the other's name by the reference's.
        tolerance: The relative error up to which two layers count as equal.

    Example:
        print(mxhist.compare(net, "net.onnx", images))
    """
    if not tolerance >= 0:
        raise ValueError(f"tolerance must be 0 or more, not {tolerance}")
    ours, theirs = _outputs(reference, inputs), _outputs(other, inputs)
    pairs = _paired(ours, theirs, names or {})
    if not pairs:
        raise ValueError(
            f"no layers pair up, so give `names`; the reference has {listed(list(ours), 4)}, "
            f"and the other has {listed(list(theirs), 4)}"
        )
    expected = {name: ours[name].values for name in pairs}
    if not any(isinstance(side, (Mapping, str, os.PathLike)) for side in (reference, other)):
        from ..models.inference import without_earlier_errors

        # A fused operator is known by its own name, and in an unfused graph by its last part's.
        aliases = {name: (*ours[name].operators, name) for name in pairs}
        given = {
            alias: theirs[partner].values
            for name, partner in pairs.items()
            for alias in aliases[name]
            if theirs[partner].values.shape == expected[name].shape
        }
        alone = without_earlier_errors(reference, other, inputs, given)
        expected.update({n: alone[a] for n in pairs for a in aliases[n] if a in alone})
    layers = [
        _measured(n, partner, expected[n], theirs[partner].values, tolerance)
        for n, partner in pairs.items()
    ]
    unmatched = [n for n in ours if n not in pairs] + [n for n in theirs if n not in pairs.values()]
    different = (x for x in layers if x.relative_error > tolerance or math.isinf(x.relative_error))
    return Comparison(layers, next(different, None), unmatched)


def _outputs(side: Any, inputs: tuple[Any, ...]) -> dict[str, _Output]:
    if isinstance(side, (str, os.PathLike)):
        side = run_onnx(os.fspath(side), inputs)
    if isinstance(side, Mapping):
        return {str(name): _Output(as_numpy(values)) for name, values in side.items()}
    found = captured(side, inputs, Selection(None))
    return {each.names.name: _Output(each.values, each.operators) for each in found}


def _paired(
    ours: dict[str, _Output], theirs: dict[str, _Output], names: Mapping[str, str]
) -> dict[str, str]:
    """By `names`, by equal names, or by the operator that both stand for."""
    for given, known, side in ((names, ours, "reference"), (names.values(), theirs, "other")):
        if missing := [name for name in given if name not in known]:
            raise ValueError(
                f"names has {listed(missing)}, but the {side} has only {listed(list(known))}"
            )
    free = {name: each for name, each in theirs.items() if name not in names.values()}
    by_operator = {
        op: name
        for name, each in free.items()
        for op in (*each.operators, re.sub("_output$", "", name))
    }
    pairs = {}
    for name, each in ours.items():
        operators = (re.sub("_output$", "", name), *each.operators)
        candidates = [
            names.get(name),
            name if name in free else None,
            *map(by_operator.get, operators),
        ]
        if (partner := next((c for c in candidates if c is not None), None)) is not None:
            pairs[name] = partner
    return pairs


def _measured(name: str, other_name: str, a: np.ndarray, b: np.ndarray, tolerance: float) -> _Layer:
    relative, largest, remark = _errors(a, b)
    orders = itertools.permutations(range(b.ndim)) if relative > tolerance and b.ndim <= 5 else ()
    for order in orders:
        if b.transpose(order).shape == a.shape and _errors(a, b.transpose(order))[0] <= tolerance:
            remark = (
                f"the same tensor with its axes in another order: transpose the other by {order}"
            )
            break
    snr = -20 * math.log10(relative) if relative else math.inf
    return _Layer(name, other_name, relative, largest, snr, remark)


def _errors(a: np.ndarray, b: np.ndarray) -> tuple[float, float, str]:
    if a.shape != b.shape:
        return math.inf, math.inf, f"the shape is {b.shape}, not {a.shape}"
    finite = np.isfinite(a) & np.isfinite(b)
    if not np.array_equal(a[~finite].astype(float), b[~finite].astype(float), equal_nan=True):
        return math.inf, math.inf, "NaN or inf on one side only"
    a, b = a[finite].astype(np.float64), b[finite].astype(np.float64)
    largest, unit = float(np.abs(a - b).max(initial=0)), float(np.abs(a).max(initial=0))
    if not (largest and unit):
        return math.inf if largest else 0.0, largest, ""
    return float(np.linalg.norm((a - b) / unit) / np.linalg.norm(a / unit)), largest, ""
