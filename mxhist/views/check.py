"""What `mxhist check` finds in a log, as plain JSON values."""

from __future__ import annotations

import collections
import dataclasses
import math
from typing import Any, Iterator

import numpy as np

from ..arguments import Path
from ..histogram.running import rebin
from ..histogram.value import Histogram
from ..stats.history import Meaning
from .judging import Judge, histories_in

BARS = 20
FIGURES = ("mean", "std", "min", "max")
_KINDS = ("parameter", "gradient", "input", "activation", "histogram")


def check(logdir: Path) -> dict[str, list[Any]]:
    """Return the findings, each layer's latest figures, and what there was nothing to judge by."""
    result: dict[str, list[Any]] = {"findings": [], "layers": [], "unjudged": []}
    for run, history in histories_in(logdir):
        judge, latest = Judge(history), _Latest()
        for meaning, step, value in history.values():
            judge.add(meaning, step, value)
            latest.add(meaning, step, value)
        for prefix, finding in judge.findings():
            result["findings"].append({**dataclasses.asdict(finding), "run": run, "prefix": prefix})
        rows = sorted(latest.rows(), key=lambda row: (row["prefix"], _KINDS.index(row["kind"])))
        result["layers"] += [{"run": run, **row} for row in rows]
        result["unjudged"] += [{"run": run, **gap} for gap in judge.gaps()]
    if any(row["kind"] != "histogram" for row in result["layers"]):
        # A stage of metrics beside a watched run lacks nothing.
        result["unjudged"] = [gap for gap in result["unjudged"] if gap["prefix"] is not None]
    return {name: list(map(_without_nan, rows)) for name, rows in result.items()}


class _Latest:
    """For each tensor, all that was logged at the last step at which anything was."""

    def __init__(self) -> None:
        self._tensors: dict[Any, dict[str, Any]] = collections.defaultdict(dict)

    def add(self, meaning: Meaning, step: int, value: Any) -> None:
        prefix, (kind, statistic, layer), tag = meaning
        if statistic in ("histogram", "non_finite", "dead", "saturated"):
            known = self._tensors[prefix or "", kind, layer]
            if known.get("step") != step:
                known.clear()
            known.update({"step": step, statistic: value})
            if statistic in ("histogram", "non_finite"):
                known["tag"] = tag

    def rows(self) -> Iterator[dict[str, Any]]:
        for (prefix, kind, name), known in self._tensors.items():
            if "tag" not in known:
                continue
            if "histogram" in known:
                histogram = known["histogram"].decoded()
            else:  # Wholly NaN.
                empty, count = np.empty(0), int(known["non_finite"])
                histogram = Histogram(empty, empty, 0, None, None, non_finite=count)
            row = {"tag": known["tag"], "prefix": prefix, "name": name, "step": known["step"]}
            row.update({key: getattr(histogram, key) for key in ("count", *FIGURES, "non_finite")})
            shares = {share: known.get(share) for share in ("dead", "saturated")}
            yield {**row, "kind": kind, **shares, "bars": _bars(histogram)}


def _bars(histogram: Histogram) -> list[int]:
    low, high = histogram.edges[[0, -1]].tolist() if histogram.count else (0, 0)
    if not 0 < high - low < math.inf:
        return [histogram.count * (bar == BARS // 2) for bar in range(BARS)]
    return rebin(histogram, np.linspace(low, high, BARS + 1)).clip(0).tolist()


def _without_nan(row: dict[str, Any]) -> dict[str, Any]:
    """JSON has no NaN."""
    return {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in row.items()}
