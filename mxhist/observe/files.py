"""Activation histogram files, in Caffe2's line format, and whose file each one is."""

from __future__ import annotations

import codecs
import itertools
import math
import os
import re
import threading
import urllib.parse
import weakref
from typing import Any, Iterable, NamedTuple

import numpy as np

from ..board.paths import inner_path, local_path, replacing
from ..histogram.buckets import even_buckets
from ..histogram.running import merged
from ..histogram.value import Histogram

_FIELDS = "op_index op_type output_index tensor_name min max nbins"
_NEEDS_ESCAPE = re.compile(r"[\s\x00-\x1f\ufeff%]")


class Line(NamedTuple):
    operator_index: int
    operator: str
    output_index: int
    name: str
    histogram: Histogram


def write_histograms(path: str, lines: Iterable[Line]) -> None:
    with replacing(path) as file:
        for index, operator, output, name, h in lines:
            fields = (
                index,
                _escaped(operator),
                output,
                _escaped(name),
                h.min,
                h.max,
                len(h.counts),
            )
            text = " ".join(map(str, (*fields, *h.counts.tolist())))
            file.write(text.encode(errors="replace") + b"\n")


def read_histograms(*paths: str | os.PathLike) -> dict[str, Histogram]:
    """Read activation files, and merge the histograms of equal names, as from shards or workers.

    The files hold no moments, so `mean`, `std` and `non_finite` are None.

        merged = read_histograms("hist/shard0.txt", "hist/shard1.txt")
        print(merged["features.0"].quantile(0.999))
    """
    by_name: dict[str, list[Histogram]] = {}
    for path in map(local_path, paths):
        with open(path, "rb") as file:
            content = file.read()
        is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = content.decode("utf-16" if is_wide else "utf-8", errors="replace")
        for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
            if fields := line.lstrip("\ufeff").split():
                try:
                    name, histogram = _parse(fields)
                except (OverflowError, ValueError) as error:
                    raise ValueError(f"{path}, line {number}: {error}") from None
                by_name.setdefault(name, []).append(histogram)
    return {name: merged(histograms) for name, histograms in by_name.items()}


def _parse(fields: list[str]) -> tuple[str, Histogram]:
    if len(fields) < 8:
        raise ValueError(f"expected `{_FIELDS}` and counts, but found {len(fields)} fields")
    if any("\ufffd" in field for field in fields):
        raise ValueError("the text is not UTF-8")
    _, _, number, *counts = (_whole(field) for field in (fields[0], fields[2], *fields[6:]))
    low, high = float(fields[4]), float(fields[5])
    if not -math.inf < low <= high < math.inf:
        raise ValueError(f"min and max must be finite and in order, not {low} and {high}")
    if len(counts) != number:
        raise ValueError(f"nbins is {number}, but {len(counts)} counts follow")
    total = int(np.int64(sum(counts)))
    counts = counts if low < high else [total]
    edges = even_buckets(low, high, len(counts)).edges
    return urllib.parse.unquote(fields[3]), Histogram(edges, np.array(counts), total, low, high)


def _whole(field: str) -> int:
    if not (field.isascii() and field.isdigit()):
        raise ValueError(f"expected a whole number, not {field!r}")
    return int(field)


def _escaped(name: str) -> str:
    return _NEEDS_ESCAPE.sub(lambda match: urllib.parse.quote(match[0]), name) or "_"


class _Claim(NamedTuple):
    net: weakref.ref
    has_windows: bool


_claims: dict[str, _Claim] = {}
_claims_lock = threading.Lock()


def claim(path: str, net: Any, net_name: str, has_windows: bool = False) -> str:
    """Return the file for `net`: `path`, or one in it, unless another net has that already."""
    extension = os.path.splitext(path.rstrip(os.sep))[1]
    if os.path.isdir(path) or path.endswith(os.sep) or not (extension or os.path.exists(path)):
        path = os.path.join(path, inner_path(net_name.replace("/", "_")) + ".txt")
    with _claims_lock:
        for number in itertools.count(1):
            candidate = os.path.realpath(with_ending(path, f"-{number}" if number > 1 else ""))
            others = ((p, c) for p, c in _claims.items() if c.net() is not net)
            if not any(_clash(candidate, has_windows, p, c.has_windows) for p, c in others):
                break
        had_windows = candidate in _claims and _claims[candidate].has_windows
        _claims[candidate] = _Claim(weakref.ref(net), has_windows or had_windows)
    return candidate


def with_ending(path: str, ending: str) -> str:
    stem, extension = os.path.splitext(path)
    return stem + ending + extension


def _clash(path: str, has_windows: bool, other: str, other_has_windows: bool) -> bool:
    def final_file(window: str) -> str:
        stem, extension = os.path.splitext(window)
        return re.sub(r"_\d+$", "", stem) + extension

    return (
        path == other
        or (has_windows and final_file(other) == path)
        or (other_has_windows and final_file(path) == other)
    )
