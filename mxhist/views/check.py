"""What `mxhist check` finds in a log, as plain JSON values."""

from __future__ import annotations

import collections
import fnmatch
import math
from statistics import median
from typing import Any, Iterator, Sequence

import numpy as np

from ..arguments import Path
from ..health.judge import Judge
from ..histogram.running import rebin
from ..histogram.value import Histogram
from ..stats import statistic as of
from ..stats.measures import size_of
from ..stats.stored import Entry, StoredRun, stored_runs
from . import precision
from .judging import Row, gaps_in_files, judge_of, verdict_rows

BARS = 20
FIGURES = ("mean", "std", "min", "max")
_SUBJECTS = ("parameter", "gradient", "input", "label", "activation", "histogram")


def check(
    logdir: Path,
    layer: str | None = None,
    step: int | None = None,
    top: int | None = None,
    dtype: str | None = None,
) -> dict[str, list[Any]]:
    runs = stored_runs(logdir)
    return summary_of(runs, judge_of(runs, step), layer, step, top, dtype)


def summary_of(
    runs: Sequence[StoredRun],
    judge: Judge,
    layer: str | None = None,
    step: int | None = None,
    top: int | None = None,
    dtype: str | None = None,
) -> dict[str, list[Any]]:
    """Return the verdict and the latest figures."""
    result = {**verdict_rows(judge, gaps_in_files(runs)), "metrics": [], "frozen": []}
    tensors: list[tuple[Row, Histogram]] = []
    for run in runs:
        latest = list(filter(None, (run.last_entry(column, step) for column in run.keys)))
        for each in latest:
            if each.key.statistic is of.METRIC:
                row = {"name": each.tag, "step": each.step, "value": each.value}
                result["metrics"].append({**row, "run": run.name})
            elif each.key.statistic is of.FROZEN and (names := run.content(each)):
                result["frozen"].append(
                    {"prefix": each.key.prefix, "names": names, "run": run.name}
                )
        tensors += sorted(
            _tensors(run, latest), key=lambda t: (t[0]["prefix"], _SUBJECTS.index(t[0]["kind"]))
        )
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


def _tensors(run: StoredRun, latest: list[Entry]) -> Iterator[tuple[Row, Histogram]]:
    """Yield, for each tensor, all that was logged at the last step at which anything was."""
    by_tensor: dict[tuple[str, str, str], dict[str, Entry]] = collections.defaultdict(dict)
    for entry in latest:
        prefix, statistic, layer = entry.key
        if statistic.name in ("histogram", "non_finite", "dead", "saturated"):
            by_tensor[prefix or "", statistic.subject, layer][statistic.name] = entry
    for (prefix, subject, name), entries in by_tensor.items():
        step = max(each.step for each in entries.values())
        known = {what: each for what, each in entries.items() if each.step == step}
        if "histogram" in known:
            tag, histogram = known["histogram"].tag, run.content(known["histogram"]).decoded()
        elif "non_finite" in known:  # Wholly NaN.
            tag, empty, count = known["non_finite"].tag, np.empty(0), known["non_finite"].value
            histogram = Histogram(empty, empty, 0, None, None, non_finite=int(count))
        else:
            continue
        row: Row = {"run": run.name, "tag": tag, "prefix": prefix, "name": name, "kind": subject}
        row.update({key: getattr(histogram, key) for key in ("count", *FIGURES, "non_finite")})
        shares = {key: known[key].value if key in known else None for key in ("dead", "saturated")}
        yield {**row, "step": step, **shares}, histogram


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
