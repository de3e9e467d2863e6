"""Streams logs into what the page shows, within a fixed budget of numbers."""

from __future__ import annotations

import collections
import dataclasses
import math
import os
from typing import Any

import numpy as np
from tqdm import tqdm

from ...health.finding import Finding
from ...stats.history import History, Meaning
from ...stats.table import EVERY_STEP_NORM, GRADIENT_NORM
from ..judging import Judge, histories_in
from .thinning import MISSING, Line, Shapes, groups_of, merge_into

_CELLS, _HISTOGRAMS, _POINTS = 1_200_000, 40_000, 300_000
#: The heat map that each statistic goes to.
_MAPS = {
    ("gradient", "histogram"): "gradient",
    ("parameter", "update_ratio"): "update",
    ("activation", "histogram"): "activation",
    ("activation", "dead"): "dead",
    ("parameter", "histogram"): "size",
    ("histogram", "histogram"): "size",
}


class Model:
    """One watcher's tensors, or those of a run that no watcher wrote."""

    def __init__(
        self, label: str, run: str, history: History, prefix: str | None, share: float
    ) -> None:
        """`share` is the part of the page's budget that each of its tensors may use."""
        self.label, self.run, self.layers = label, run, history.layers[prefix]
        self.steps = sorted(history.sampled_steps[prefix])
        self.columns = groups_of(self.steps, min(max(int(_CELLS * share / 1.4), 20), 600))
        self.groups = groups_of(self.steps, min(max(int(_HISTOGRAMS * share), 4), 48))
        width = max(self.columns.values()) + 1
        self.maps: dict[str, dict[str, np.ndarray]] = collections.defaultdict(
            lambda: collections.defaultdict(lambda: np.full(width, MISSING, np.float32))
        )
        self.shapes: dict[tuple[str, str], Shapes] = collections.defaultdict(Shapes)

    def add(self, meaning: Meaning, step: int, value: Any) -> None:
        kind, statistic, layer = meaning.key
        if step not in self.columns:
            return
        if statistic == "non_finite":
            self.shapes[kind, layer].add(self.groups[step], step, None, -1, value)
            statistic, value = "histogram", math.nan
        elif statistic == "histogram":
            stored, value = value, value.figures()[1]
            self.shapes[kind, layer].add(
                self.groups[step], step, stored, value, stored.non_finite or 0
            )
        if (kind, statistic) in _MAPS:
            merge_into(self.maps[_MAPS[kind, statistic]][layer], self.columns[step], value)


@dataclasses.dataclass
class Gathered:
    title: str
    runs: list[str] = dataclasses.field(default_factory=list)
    findings: list[tuple[str, str, Finding]] = dataclasses.field(
        default_factory=list
    )  # Run, model.
    gaps: list[tuple[str, str]] = dataclasses.field(default_factory=list)
    charts: dict[str, dict[str, Line]] = dataclasses.field(default_factory=dict)
    models: list[Model] = dataclasses.field(default_factory=list)


def gather(logdirs: list[str]) -> Gathered:
    names = _short_names(logdirs)
    with tqdm(desc="mxhist report", unit=" points", unit_scale=True, delay=2, leave=False) as bar:
        runs = [
            (name if run == "." else f"{name}/{run}", history)
            for name, logdir in zip(names, logdirs)
            for run, history in histories_in(logdir, bar.update)
        ]
        bar.total = 2 * sum(history.length for _, history in runs)
        tensors = sum(history.count("histogram") for _, history in runs)
        points = min(max(_POINTS // max(sum(h.count("scalar") for _, h in runs), 1), 16), 2000)
        result = Gathered(", ".join(names), [run for run, _ in runs])
        for run, history in runs:
            _gather_run(result, run, history, 1 / max(tensors, 1), points)
    return result


def _gather_run(result: Gathered, run: str, history: History, share: float, points: int) -> None:
    def label(prefix: str | None) -> str:
        return f"{run}: {prefix}" if prefix else run

    judge = Judge(history)
    models = {p: Model(label(p), run, history, p, share) for p in history.sampled_steps}
    if None in models and len(models) > 1:
        models[None].label += ": other histograms"
    norms: dict[Any, dict[str | None, Line]] = {EVERY_STEP_NORM: {}, GRADIENT_NORM: {}}
    for meaning, step, value in history.values():
        prefix, key, _ = meaning
        judge.add(meaning, step, value)
        if key[:2] == ("metric", "scalar"):
            lines = result.charts.setdefault(key.layer, {})
            (lines.get(run) or lines.setdefault(run, Line(points))).add(step, value)
        elif key in norms:
            (norms[key].get(prefix) or norms[key].setdefault(prefix, Line(2000))).add(step, value)
        elif prefix in models:
            models[prefix].add(meaning, step, value)
    for prefix, line in {**norms[GRADIENT_NORM], **norms[EVERY_STEP_NORM]}.items():
        result.charts.setdefault("gradient norm", {})[label(prefix)] = line
    result.models += [model for model in models.values() if model.shapes or model.maps]
    result.findings += [(run, label(prefix), finding) for prefix, finding in judge.findings()]
    result.gaps += [
        (label(gap["prefix"]), gap["message"])
        for gap in judge.gaps()
        if models or len(result.runs) == 1
    ]


def _short_names(logdirs: list[str]) -> list[str]:
    """A page may be mailed, so it names no more of the folders' paths than tells them apart."""
    paths = [os.path.abspath(logdir) for logdir in logdirs]
    common = os.path.commonpath([os.path.dirname(path) for path in paths])
    names = [os.path.relpath(path, common) for path in paths]
    return [
        f"{name} ({at + 1})" if names.count(name) > 1 else name for at, name in enumerate(names)
    ]
