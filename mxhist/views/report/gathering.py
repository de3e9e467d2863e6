"""Streams logs into what the page shows, within a fixed budget of numbers."""

from __future__ import annotations

import collections
import dataclasses
import math
import os

import numpy as np
from tqdm import tqdm

from ...health.finding import Finding
from ...stats import statistic as of
from ...stats.stored import Entry, StoredRun, stored_runs
from ..judging import gaps_in_files, judge_of, verdict_rows
from .thinning import MISSING, Line, Shapes, groups_of, merge_into

_CELLS, _HISTOGRAMS, _POINTS = 1_200_000, 40_000, 300_000


class Model:
    """One watcher's tensors, or those of a run that no watcher wrote."""

    def __init__(
        self, label: str, name: str, run: StoredRun, prefix: str | None, share: float
    ) -> None:
        """`share` is the part of the page's budget that each of its tensors may use."""
        self.label, self.run, self.layers = label, name, run.layers[prefix]
        self.steps = run.sampled_steps(prefix)
        self.columns = groups_of(self.steps, min(max(int(_CELLS * share / 1.4), 20), 600))
        self.groups = groups_of(self.steps, min(max(int(_HISTOGRAMS * share), 4), 48))
        width = max(self.columns.values(), default=0) + 1
        self.maps: dict[str, dict[str, np.ndarray]] = collections.defaultdict(
            lambda: collections.defaultdict(lambda: np.full(width, MISSING, np.float32))
        )
        self.shapes: dict[tuple[str, str], Shapes] = collections.defaultdict(Shapes)

    def add(self, run: StoredRun, entry: Entry) -> None:
        (_, statistic, layer), step, value = entry.key, entry.step, entry.value
        if statistic.name in ("histogram", "non_finite"):
            shapes, group = self.shapes[statistic.subject, layer], self.groups[step]
            if statistic.name == "non_finite":
                shapes.add(group, step, None, -1, value)
                value = math.nan
            else:
                stored = run.content(entry)
                value = stored.figures()[1]
                shapes.add(group, step, stored, value, stored.non_finite or 0)
            statistic = of.TENSORS[statistic.subject].size
        if statistic.map:
            merge_into(self.maps[statistic.map][layer], self.columns[step], value)


@dataclasses.dataclass
class Gathered:
    title: str
    runs: list[str] = dataclasses.field(default_factory=list)
    #: Each with its run, and the label of its model.
    findings: list[tuple[str, str, Finding]] = dataclasses.field(default_factory=list)
    #: Each with the label of its model.
    judged: list[tuple[str, str]] = dataclasses.field(default_factory=list)
    gaps: list[tuple[str, str]] = dataclasses.field(default_factory=list)
    charts: dict[str, dict[str, Line]] = dataclasses.field(default_factory=dict)
    models: list[Model] = dataclasses.field(default_factory=list)


def gather(logdirs: list[str]) -> Gathered:
    names = _short_names(logdirs)
    result = Gathered(", ".join(names))
    with tqdm(desc="mxhist report", unit=" points", unit_scale=True, delay=2, leave=False) as bar:
        logs = {name: stored_runs(logdir, bar.update) for name, logdir in zip(names, logdirs)}
    statistics = [key.statistic for runs in logs.values() for r in runs for key in r.keys.values()]
    share = 1 / max(sum(each.name == "histogram" for each in statistics), 1)
    points = min(max(_POINTS // max(statistics.count(of.METRIC), 1), 16), 2000)
    for log, runs in logs.items():
        _gather_verdict(result, log, runs)
        for run in runs:
            _gather_run(result, _label(log, run.name), run, share, points)
    return result


def _gather_verdict(result: Gathered, log: str, runs: list[StoredRun]) -> None:
    judge = judge_of(runs)
    for run, prefix, finding in judge.findings():
        result.findings.append((_label(log, run), _label(log, run, prefix), finding))
    rows = verdict_rows(judge, gaps_in_files(runs))
    troubled = {each["run"] for each in rows["findings"]}
    for row in rows["judged"]:
        if row["run"] not in troubled:
            result.judged.append((_label(log, row["run"], row["prefix"]), row["message"]))
    result.gaps += [(_label(log, r["run"], r["prefix"]), r["message"]) for r in rows["unjudged"]]


def _gather_run(result: Gathered, name: str, run: StoredRun, share: float, points: int) -> None:
    result.runs.append(name)
    prefixes = dict.fromkeys(key.prefix for key in run.keys.values())
    models = {p: Model(_label(name, ".", p), name, run, p, share) for p in prefixes}
    norms: dict[of.Statistic, dict[str, Line]] = {of.GRADIENT_NORM: {}, of.EVERY_STEP_NORM: {}}
    for entry in run.entries([column for column in run.keys if column.form != "note"]):
        prefix, statistic, layer = entry.key
        if statistic is of.METRIC:
            _add_to_line(result.charts.setdefault(layer, {}), name, points, entry)
        elif statistic in norms:
            _add_to_line(norms[statistic], models[prefix].label, 2000, entry)
        else:
            models[prefix].add(run, entry)
    for lines in filter(None, norms.values()):
        result.charts.setdefault("gradient norm", {}).update(lines)
    shown = [model for model in models.values() if model.shapes or model.maps]
    if models.get(None) in shown and len(shown) > 1:
        models[None].label += ": other histograms"
    result.models += shown


def _add_to_line(lines: dict[str, Line], label: str, points: int, entry: Entry) -> None:
    if label not in lines:
        lines[label] = Line(points)
    lines[label].add(entry.step, entry.value)


def _label(log: str, run: str, prefix: str | None = None) -> str:
    name = log if run == "." else f"{log}/{run}"
    return f"{name}: {prefix}" if prefix else name


def _short_names(logdirs: list[str]) -> list[str]:
    """A page may be mailed, so it names no more of the folders' paths than tells them apart."""
    paths = [os.path.abspath(logdir) for logdir in logdirs]
    common = os.path.commonpath([os.path.dirname(path) for path in paths])
    names = [os.path.relpath(path, common) for path in paths]
    return [
        f"{name} ({at + 1})" if names.count(name) > 1 else name for at, name in enumerate(names)
    ]
