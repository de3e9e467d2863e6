"""What `mxhist check` finds in a log, as plain JSON values."""

from __future__ import annotations

import collections
import dataclasses
import fnmatch
import math
from statistics import median
from typing import Any, Iterator

import numpy as np

from ..arguments import Path
from ..histogram.running import rebin
from ..histogram.value import Histogram
from ..stats.history import Meaning
from ..stats.table import size_of
from . import precision
from .judging import Judge, histories_in

BARS = 20
FIGURES = ("mean", "std", "min", "max")
_KINDS = ("parameter", "gradient", "input", "activation", "histogram")

Row = dict


def check(
    logdir: Path,
    layer: str | None = None,
    step: int | None = None,
    top: int | None = None,
    dtype: str | None = None,
) -> dict[str, list[Any]]:
    """Return the findings, the latest figures, and what there was nothing to judge by."""
    parts = ("findings", "layers", "metrics", "frozen", "unjudged", *["precision"] * bool(dtype))
    result: dict[str, list[Any]] = {part: [] for part in parts}
    tensors: list[tuple[Row, Histogram]] = []
    for run, history in histories_in(logdir):
        judge, latest = Judge(history), _Latest()
        for meaning, its_step, value in history.values():
            if step is None or its_step <= step:
                judge.add(meaning, its_step, value)
                latest.add(meaning, its_step, value)
        found = {
            "findings": [
                {**dataclasses.asdict(f), "prefix": prefix} for prefix, f in judge.findings()
            ],
            "metrics": [
                {"name": n, "step": at, "value": v} for n, (at, v) in latest.metrics.items()
            ],
            "frozen": [{"prefix": p, "names": names} for p, names in judge.frozen.items() if names],
            "unjudged": list(judge.gaps()),
        }
        for part, rows in found.items():
            result[part] += [{**row, "run": run} for row in rows]
        tensors += sorted(
            latest.tensors(run), key=lambda t: (t[0]["prefix"], _KINDS.index(t[0]["kind"]))
        )
    if any(row["kind"] != "histogram" for row, _ in tensors):
        # A stage of metrics beside a watched run lacks nothing.
        result["unjudged"] = [gap for gap in result["unjudged"] if gap["prefix"] is not None]
    if step is not None and not (tensors or result["metrics"]):
        raise ValueError(f"nothing was logged up to step {step}")
    chosen = _chosen(tensors, layer, top)
    result["layers"] = [{**row, "bars": _bars(histogram)} for row, histogram in chosen]
    if dtype is not None:
        result["precision"] = list(_in_precision(tensors, chosen, dtype))
    return {part: list(map(without_nan, rows)) for part, rows in result.items()}


def without_nan(row: Row) -> Row:
    """JSON has no NaN."""
    return {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in row.items()}


class _Latest:
    """For each tensor, all that was logged at the last step at which anything was."""

    def __init__(self) -> None:
        self._tensors: dict[Any, dict[str, Any]] = collections.defaultdict(dict)
        self.metrics: dict[str, tuple[int, float]] = {}

    def add(self, meaning: Meaning, step: int, value: Any) -> None:
        prefix, (kind, statistic, layer), tag = meaning
        if (kind, statistic) == ("metric", "scalar"):
            self.metrics[layer] = (step, value)
        elif statistic in ("histogram", "non_finite", "dead", "saturated"):
            known = self._tensors[prefix or "", kind, layer]
            if known.get("step") != step:
                known.clear()
            known.update({"step": step, statistic: value})
            if statistic in ("histogram", "non_finite"):
                known["tag"] = tag

    def tensors(self, run: str) -> Iterator[tuple[Row, Histogram]]:
        for (prefix, kind, name), known in self._tensors.items():
            if "tag" not in known:
                continue
            if "histogram" in known:
                histogram = known["histogram"].decoded()
            else:  # Wholly NaN.
                empty, count = np.empty(0), int(known["non_finite"])
                histogram = Histogram(empty, empty, 0, None, None, non_finite=count)
            row = {"run": run, "tag": known["tag"], "prefix": prefix, "name": name, "kind": kind}
            row.update({key: getattr(histogram, key) for key in ("count", *FIGURES, "non_finite")})
            yield (
                {**row, **{key: known.get(key) for key in ("step", "dead", "saturated")}},
                histogram,
            )


def _chosen(
    tensors: list[tuple[Row, Histogram]], layer: str | None, top: int | None
) -> list[tuple[Row, Histogram]]:
    """The top are those with NaN, then dead or saturated ones, then those of the oddest size."""
    sizes = collections.defaultdict(list)
    for row, histogram in tensors:
        if size_of(histogram) > 0:
            sizes[row["run"], row["prefix"], row["kind"]].append(math.log(size_of(histogram)))
    usual = {group: median(logs) for group, logs in sizes.items()}

    def oddness(tensor: tuple[Row, Histogram]) -> tuple:
        row, size = tensor[0], size_of(tensor[1])
        share = row["dead"] or row["saturated"] or 0
        gap = abs(math.log(size) - usual[row["run"], row["prefix"], row["kind"]]) if size > 0 else 0
        return bool(row["non_finite"]), share * (share >= 0.5), gap

    if layer is not None:
        globs = (layer, f"{layer}[._/]*")  # A layer brings its parameters, and a block all in it.
        tensors = [
            t
            for t in tensors
            if t[0]["name"] == layer or any(fnmatch.fnmatchcase(t[0]["name"], g) for g in globs)
        ]
        if not tensors:
            raise ValueError(f"--layer {layer} matches no tensor")
    kept = {id(tensor) for tensor in sorted(tensors, key=oddness, reverse=True)[:top]}
    return [tensor for tensor in tensors if id(tensor) in kept]


def _in_precision(
    tensors: list[tuple[Row, Histogram]], chosen: list[tuple[Row, Histogram]], dtype: str
) -> Iterator[Row]:
    for run, prefix in dict.fromkeys((row["run"], row["prefix"]) for row, _ in tensors):
        own, listed = (
            [t for t in each if (t[0]["run"], t[0]["prefix"]) == (run, prefix) and t[1].count]
            for each in (tensors, chosen)
        )
        fates = ((row, precision.fates(histogram, dtype)) for row, histogram in listed)
        rows = [
            {**{key: row[key] for key in ("tag", "name", "kind")}, **shares}
            for row, shares in fates
            if shares
        ]
        scale = precision.loss_scale([h for row, h in own if row["kind"] == "gradient"], dtype)
        yield {"run": run, "prefix": prefix, "dtype": dtype, "tensors": rows, "loss_scale": scale}


def _bars(histogram: Histogram) -> list[int]:
    low, high = histogram.edges[[0, -1]].tolist() if histogram.count else (0, 0)
    if not 0 < high - low < math.inf:
        return [histogram.count * (bar == BARS // 2) for bar in range(BARS)]
    return rebin(histogram, np.linspace(low, high, BARS + 1)).clip(0).tolist()
