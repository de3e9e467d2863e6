"""From tags back to statistics by layer, the same for a step being logged and one read back."""

from __future__ import annotations

import functools
import re
from typing import Any, Iterator

import numpy as np

from ..board.events import NON_FINITE
from ..board.reader import Run, Series
from ..health.symptoms import Snapshot
from ..runs.record import Entry

_FAMILIES = (
    "(?:parameter|gradient|activation)_(?:histogram|mean|std)"
    "|activation_dead|activation_saturated|update_ratio|learning_rate"
)
_TAG = re.compile(rf"(?:(.*?)-)??(?:({_FAMILIES})/(.+)|(gradient_norm))", re.DOTALL)


@functools.lru_cache(maxsize=1 << 14)
def split_tag(tag: str) -> tuple[str, str, str]:
    """Return a tag's prefix, family and name. A tag that isn't one of `watch`'s has no family."""
    match = _TAG.fullmatch(tag)
    if match is None:
        return "", "", tag
    return match[1] or "", match[2] or match[4], match[3] or match[4]


def snapshot_of(entry: Entry) -> Snapshot:
    snapshot = Snapshot(entry.step)
    with np.errstate(over="ignore"):  # Rounded as in the file, for `check` to find the same.
        rounded = np.array(list(entry.scalars.values()), np.float32).tolist()
    counts = ((tag, h.count) for tag, h in entry.histograms.items() if h.count)
    for tag, value in (*zip(entry.scalars, rounded), *entry.non_finite().items(), *counts):
        _, family, name = _place(tag)
        snapshot.statistics[family][name] = value
    return snapshot


def snapshots_in(run: Run) -> dict[str, list[Snapshot]]:
    """Return each prefix's steps, in order."""
    found: dict[str, dict[int, Snapshot]] = {}
    for tag, step, value in latest_attempt(run):
        prefix, family, name = _place(tag)
        if family:
            by_step = found.setdefault(prefix, {})
            snapshot = by_step.get(step) or by_step.setdefault(step, Snapshot(step))
            snapshot.statistics[family][name] = getattr(value, "count", value)
    return {prefix: [steps[step] for step in sorted(steps)] for prefix, steps in found.items()}


def latest_attempt(run: Run) -> Iterator[tuple[str, int, Any]]:
    """Yield (tag, step, value), leaving out what a later run in the same folder started over."""
    tagged = [*run.scalars.items(), *run.histograms.items()]
    restarts: dict[tuple[str, bool], set[tuple[float, int]]] = {}
    for tag, series in tagged:
        if tag in run.histograms or split_tag(tag)[1]:
            restarts.setdefault(_axis(tag), set()).update(_rewinds(series))
    for tag, series in tagged:
        kept = np.ones(len(series.steps), bool)
        for time, step in restarts.get(_axis(tag), ()):
            kept &= (series.wall_times >= time) | (series.steps < step)
        for step, value in zip(series.steps[kept].tolist(), series.values[kept].tolist()):
            yield tag, step, value


def _rewinds(series: Series) -> list[tuple[float, int]]:
    at = np.flatnonzero(np.diff(series.steps) < 0) + 1
    return list(zip(series.wall_times[at].tolist(), series.steps[at].tolist()))


def _axis(tag: str) -> tuple[str, bool]:
    """Each watcher counts steps of its own, and other histograms may count epochs."""
    prefix, family, _ = split_tag(tag[len(NON_FINITE) :] if tag.startswith(NON_FINITE) else tag)
    return prefix, bool(family)


def _place(tag: str) -> tuple[str, str, str]:
    """Like `split_tag`, with counts of non-finite values under `<kind>_non_finite`."""
    if not tag.startswith(NON_FINITE):
        return split_tag(tag)
    prefix, family, name = split_tag(tag[len(NON_FINITE) :])
    return prefix, (family or "tensor_histogram").replace("histogram", "non_finite"), name
