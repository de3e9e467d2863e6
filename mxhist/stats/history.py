"""A run's files as statistics, streamed, and without what a later attempt did again."""

from __future__ import annotations

import bisect
import collections
import itertools
import math
import re
from typing import Any, Callable, Iterator, NamedTuple

from ..board.events import NON_FINITE
from ..board.points import Point, points_in
from . import tags
from .table import EVERY_STEP_NORM, FINDINGS, FROZEN, Key, LayerInfo, Layers, StepStatistics

_STRIDE = 4096
_PARAMETER_ROLES = {
    "statistic": "(mean|var)$",
    "scale": "gamma$",
    "bias": "(bias|beta)$",
    "other": "alpha$",
    "embedding": "(?i)embed",
    "weight": "",
}


class Meaning(NamedTuple):
    """What a tag stands for. `prefix` is a watcher's, or None for a tag that no watcher wrote."""

    prefix: str | None
    key: Key
    tag: str  # For a count of non-finite values, the tag of its histogram.


class History:
    """Goes through the files once to learn their shape, and again for each call of `values`."""

    def __init__(self, paths: list[str], on_progress: Callable[[int], object] = int) -> None:
        self._paths, self._on_progress = paths, on_progress
        self._declared: dict[str, tuple[str, Key] | None] = {}
        self._meanings: dict[tuple[str, str], Meaning] = {}
        self._cuts: dict[Any, _Cuts] = collections.defaultdict(_Cuts)
        self._markers = _Cuts()
        #: For each watcher, what the model said of its layers, or else what their names suggest.
        self.layers: dict[str | None, Layers] = collections.defaultdict(dict)
        #: The watchers that have kept their findings in the log.
        self.with_findings: set[str] = set()
        #: For each watcher, and for None, the steps that have figures by layer.
        self.sampled_steps: dict[str | None, set[int]] = collections.defaultdict(set)
        #: How many points there are, replaced ones included.
        self.length = 0
        self._survey()

    def values(self) -> Iterator[tuple[Meaning, int, Any]]:
        """Yield (meaning, step, value). A histogram's value is a StoredHistogram."""
        stream = itertools.islice(self._points(warns=False), self.length)
        for index, (kind, tag, step, _, value) in stream:
            meaning = self._meanings.get((kind, tag))
            if meaning is None or step >= self._markers.limit(index):
                continue
            if step < self._cuts[_axis(meaning)].limit(index):
                yield meaning, step, value

    def count(self, statistic: str) -> int:
        """Return how many tags hold a "histogram", or a metric's "scalar"."""
        return sum(each.key.statistic == statistic for each in self._meanings.values())

    def _points(self, warns: bool) -> Iterator[tuple[int, Point]]:
        for index, point in enumerate(points_in(self._paths, warns)):
            if index % _STRIDE == _STRIDE - 1:
                self._on_progress(_STRIDE)
            yield index, point

    def _survey(self) -> None:
        batch_starts: dict[Any, tuple[float, int]] = {}
        for index, (kind, tag, step, time, value) in self._points(warns=True):
            self.length = index + 1
            if kind == "marker":
                self._markers.add(index, step)
                for cuts in self._cuts.values():
                    cuts.forget_from(step)
            elif kind == "directive":
                self._obey(index, value)
            elif kind in ("scalar", "histogram", "note"):
                meaning = self._meanings.get((kind, tag)) or self._interpret(kind, tag)
                if meaning.key.kind not in ("metric", "model"):
                    self.sampled_steps[meaning.prefix].add(step)
                if self._declared.get(meaning.tag) is not None:
                    continue  # Its watcher says where it begins again.
                axis = _axis(meaning)
                if batch_starts.get(axis, (None,))[0] != time:
                    batch_starts[axis] = (time, index)
                if _begins_again(meaning, step, self._cuts[axis].last.get(meaning, -math.inf)):
                    self._cuts[axis].add(batch_starts[axis][1], step)
                self._cuts[axis].last[meaning] = step

    def _obey(self, index: int, directive: dict[str, Any]) -> None:
        if "restart" in directive:
            restarted = set(directive["tags"])
            for axis in {_axis(each) for each in self._meanings.values() if each.tag in restarted}:
                self._cuts[axis].add(index, directive["restart"])
            return
        prefix = directive.get("axis", "").partition(":")[2]
        for tag, key in directive.get("tags", {}).items():
            self._declared[tag] = (prefix, Key(*key)) if key else None
        for kind, described in directive.get("layers", {}).items():
            known = self.layers[prefix].setdefault(kind, {})
            known.update({name: LayerInfo(*info) for name, info in described.items()})
        if "begins" in directive:
            self.with_findings.add(prefix)
            self._cuts[(prefix,)].add(index, directive["begins"])

    def _interpret(self, kind: str, tag: str) -> Meaning:
        is_count = kind == "scalar" and tag.startswith(NON_FINITE) and tag not in self._declared
        own = tag[len(NON_FINITE) :] if is_count else tag
        prefix, key = self._declared.get(own, tags.parse(own)) or (None, Key("", ""))
        is_histogram = kind == "histogram" or is_count
        fits = (key.statistic == "histogram") == is_histogram and key.statistic != "health"
        if prefix is None or not fits:
            prefix = None
            key = Key("histogram", "histogram", own) if is_histogram else Key("metric", kind, own)
        elif key.kind != "model":
            group = "parameter" if key.kind == "gradient" else key.kind
            known = self.layers[prefix].setdefault(group, {})
            if not any(known.get(key.layer, ())):
                known[key.layer] = _guessed(key)
        key = key._replace(statistic="non_finite") if is_count else key
        return self._meanings.setdefault((kind, tag), Meaning(prefix, key, own))


class Tables:
    """Gathers the values of a history into one table for each watcher and step."""

    def __init__(self, history: History) -> None:
        self._layers = history.layers
        self._open: dict[str | None, StepStatistics] = {}

    def add(self, meaning: Meaning, step: int, value: Any) -> StepStatistics | None:
        """Take one value, and return the table of the step that it leaves behind, if any."""
        prefix, key, _ = meaning
        if key.kind == "metric" or key in (EVERY_STEP_NORM, FINDINGS, FROZEN):
            return None
        table = finished = self._open.get(prefix)
        if table is None or table.step != step:
            table = self._open[prefix] = StepStatistics(step, self._layers[prefix])
        if key.statistic == "histogram":
            table.put_histogram(key.kind, key.layer, value.decoded(with_buckets=False))
        else:
            table.put(*key, value)
        return None if finished is table else finished

    def unfinished(self) -> dict[str | None, StepStatistics]:
        return self._open


class _Cuts:
    """Each cut forgets the points that came before it, from some step on."""

    def __init__(self) -> None:
        self._indices: list[int] = []
        self._steps: list[float] = []  # Rising, since a cut makes earlier, higher ones needless.
        self.last: dict[Meaning, float] = {}

    def add(self, index: int, step: int) -> None:
        while self._steps and self._steps[-1] >= step:
            del self._indices[-1], self._steps[-1]
        self._indices.append(index)
        self._steps.append(step)
        self.forget_from(step)

    def forget_from(self, step: int) -> None:
        self.last = {meaning: min(last, step - 1) for meaning, last in self.last.items()}

    def limit(self, index: int) -> float:
        """Return the first step that is forgotten, for the point at `index`."""
        at = bisect.bisect_right(self._indices, index)
        return self._steps[at] if at < len(self._steps) else math.inf


def _axis(meaning: Meaning) -> Any:
    """All of a watcher's tags share their steps. Nothing is known of any other tag's."""
    return meaning.tag if meaning.prefix is None else (meaning.prefix,)


def _begins_again(meaning: Meaning, step: int, last: float) -> bool:
    # Metrics may have many points in an epoch, and a resumed watcher logs its weights again.
    may_repeat = meaning.key.kind == "metric" or (meaning.key.kind == "parameter" and step > 0)
    return step < last or (step == last and not may_repeat)


def _guessed(key: Key) -> LayerInfo:
    """Logs of format 1, and those written through another tool, describe no layers."""
    if key.kind in ("parameter", "gradient"):
        role = next(r for r, ending in _PARAMETER_ROLES.items() if re.search(ending, key.layer))
        return LayerInfo(role, "", re.sub(r"[._][^._]*$", "", key.layer))
    return LayerInfo()
