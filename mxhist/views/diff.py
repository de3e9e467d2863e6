"""Where two runs part, and how far each layer has moved, as plain JSON values."""

from __future__ import annotations

import array
import collections
import math
from typing import Any, Dict, Iterator, NamedTuple

import numpy as np

from ..arguments import Path
from ..histogram.value import Histogram
from ..stats import tags
from ..stats.measures import size_of
from ..stats.statistic import EVERY_STEP_NORM, LEARNING_RATE, METRIC, TENSORS
from ..stats.stored import Entry, StoredRun, stored_runs
from .check import without_nan
from .runs import differing_settings

#: The order in which a step computes things. Rates, metrics and node histograms only follow.
_ORDER = ("input", "label", "activation", "gradient", "gradient_norm", "parameter", "learning_rate")
_SHARES = (np.arange(200) + 0.5) / 200


class _Name(NamedTuple):
    run: str
    prefix: str
    kind: str
    name: str


#: For each tensor or scalar, rows of (step, non-finite values, count, size, mean, min, max).
_Figures = Dict[_Name, np.ndarray]


class _Log:
    def __init__(self, logdir: Path) -> None:
        self.runs = {run.name: run for run in stored_runs(logdir)}

    def figures(self) -> _Figures:
        rows: dict[_Name, array.array] = collections.defaultdict(lambda: array.array("d"))
        for name, run, entry in self._entries():
            known, statistic, value = rows[name], entry.key.statistic.name, entry.value
            if not known or known[-7] != entry.step:
                known.extend((entry.step, 0, 0, 0, 0, 0, 0))
            if statistic == "non_finite":
                known[-6] = value
            elif statistic == "histogram":
                known[-5:] = array.array("d", run.content(entry).figures())
            else:
                known[-6:] = array.array("d", (0, 1, abs(value), value, 0, 0))
        return {name: np.frombuffer(each).reshape(-1, 7) for name, each in rows.items()}

    def histograms_at(self, steps: dict[_Name, int]) -> dict[_Name, Histogram]:
        return {
            name: run.content(entry).decoded()
            for name, run, entry in self._entries()
            if entry.column.form == "histogram" and steps.get(name) == entry.step
        }

    def place(self, name: _Name) -> int:
        group = "parameter" if name.kind in ("gradient", "learning_rate") else name.kind
        layers = list(self.runs[name.run].layers[name.prefix].get(group, ()))
        place = layers.index(name.name) if name.name in layers else 0
        return -place if name.kind == "gradient" else place  # Backward begins at the last layer.

    def _entries(self) -> Iterator[tuple[_Name, StoredRun, Entry]]:
        for run_name, run in self.runs.items():
            names = {}
            for column, (prefix, statistic, layer) in run.keys.items():
                if statistic.name in ("histogram", "non_finite"):
                    names[column] = _Name(run_name, prefix or "", statistic.subject, layer)
                elif statistic is EVERY_STEP_NORM:
                    names[column] = _Name(run_name, prefix or "", "gradient_norm", column.tag)
                elif statistic is LEARNING_RATE:
                    names[column] = _Name(run_name, prefix or "", "learning_rate", layer)
                elif statistic is METRIC and not layer.endswith(tags.SPEED):
                    names[column] = _Name(run_name, "", "metric", layer)
            yield from ((names[entry.column], run, entry) for entry in run.entries(names))


def diff(first: Path, second: Path, tolerance: float) -> dict[str, Any]:
    logs = _Log(first), _Log(second)
    if len(logs[0].runs) == len(logs[1].runs) == 1:  # They pair, whatever their names.
        logs[1].runs = dict(zip(logs[0].runs, logs[1].runs.values()))
    a, b = (log.figures() for log in logs)
    last: dict[_Name, int] = {}
    parted: dict[_Name, int] = {}
    for name in filter(b.__contains__, a):
        steps, in_a, in_b = np.intersect1d(a[name][:, 0], b[name][:, 0], return_indices=True)
        if steps.size:
            last[name] = int(steps[-1])
            differing = steps[_differ(a[name][in_a], b[name][in_b], tolerance)]
            if differing.size:
                parted[name] = int(differing[0])
    if not last:
        raise ValueError("the two logs have no tensor or metric at a step in common")

    def first_step(kind: str, is_initial: bool = False) -> int | bool | None:
        """None if that can't be told, and False if there is no difference."""
        names = [
            n for n in last if n.kind == kind and (not is_initial or a[n][0, 0] == b[n][0, 0] == 0)
        ]
        steps = [parted[n] for n in names if n in parted and not (is_initial and parted[n])]
        return min(steps) if steps else False if names else None

    causes = {
        "inputs": first_step("input"),
        "initial_weights": first_step("parameter", True),
        "rates": first_step("learning_rate"),
    }
    return {
        "config": _config_differences(*logs),
        "first": _first(parted, logs[0]),
        "differed": {what: None if at is None else at is not False for what, at in causes.items()},
        "differed_from": {what: at for what, at in causes.items() if type(at) is int},
        "layers": _ranked(logs, {n: s for n, s in last.items() if n.kind in TENSORS}, parted),
        "only_in_a": _only_in(a, b),
        "only_in_b": _only_in(b, a),
        "last_step": max(last.values()),
    }


def _config_differences(a: _Log, b: _Log) -> list[dict[str, Any]] | None:
    """Return None unless some run has a configuration on both sides."""
    pairs = {
        name: (run.history.config, b.runs[name].history.config)
        for name, run in a.runs.items()
        if name in b.runs
    }
    pairs = {name: configs for name, configs in pairs.items() if all(configs)}
    if not pairs:
        return None
    return [
        {"run": run, "name": name, "a": configs[0].get(name), "b": configs[1].get(name)}
        for run, configs in pairs.items()
        for name in differing_settings(configs)
    ]


def _differ(a: np.ndarray, b: np.ndarray, tolerance: float) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        allowed = tolerance * np.fmax(a[:, 3:4], b[:, 3:4])
        is_near = (np.abs(a - b) <= allowed) & np.isfinite(allowed)
    is_near[:, :3] = False  # Counts are exact.
    return ~(is_near | (a == b) | (np.isnan(a) & np.isnan(b))).all(axis=1)


def _first(parted: dict[_Name, int], log: _Log) -> dict[str, Any] | None:
    # Other tags may count epochs, so their steps can't be set against a watcher's.
    names = [name for name in parted if name.kind in _ORDER] or list(parted)
    if not names:
        return None
    step = min(map(parted.__getitem__, names))
    name = min(
        (each for each in names if parted[each] == step),
        key=lambda each: ((*_ORDER, "histogram", "metric").index(each.kind), log.place(each)),
    )
    return {"step": step, **name._asdict()}


def _ranked(
    logs: tuple[_Log, _Log], steps: dict[_Name, int], parted: dict[_Name, int]
) -> list[dict]:
    a, b = (log.histograms_at(steps) for log in logs)
    rows = []
    for name, step in steps.items():
        distance = _distance(a.get(name), b.get(name)) if name in parted else 0.0
        sizes = [size_of(each[name]) if name in each else math.nan for each in (a, b)]
        # Two draws of a small tensor differ by chance, which says nothing of the runs.
        chance = 2 / math.sqrt(max(a[name].count, 1)) if name in a else 0.0
        row = {
            **name._asdict(),
            "step": step,
            "distance": distance,
            "size_a": sizes[0],
            "size_b": sizes[1],
        }
        rows.append((max(distance - chance, distance / 100), row))
    return [without_nan(row) for _, row in sorted(rows, key=lambda pair: -pair[0])]


def _distance(a: Histogram | None, b: Histogram | None) -> float:
    """Return the mean gap between equal quantiles, over the geometric mean of the two sizes."""
    is_spoiled = [each is None or not each.count or bool(each.non_finite) for each in (a, b)]
    if a is None or b is None or any(is_spoiled):
        return 0.0 if all(is_spoiled) else math.inf
    small, large = sorted([size_of(a), size_of(b)])
    gap = float(np.abs(a.quantile(_SHARES) - b.quantile(_SHARES)).mean())
    return gap / (math.sqrt(small) * math.sqrt(large) or large or 1.0)


def _only_in(own: _Figures, other: _Figures) -> list[dict[str, str]]:
    """A kind that the other run did not log at all says nothing of its layers."""
    logged = {name.kind for name in other} & TENSORS.keys()
    return [name._asdict() for name in own if name.kind in logged and name not in other]
