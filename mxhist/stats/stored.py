"""A log as it is read back: what each tag stands for, and the points of the latest attempts."""

from __future__ import annotations

import collections
import itertools
import math
import re
from typing import Any, Callable, Collection, Iterator, NamedTuple

import numpy as np

from ..arguments import Path
from ..board.columns import EVERYWHERE, HISTOGRAM_ROW, Column, Stretch
from ..board.events import NON_FINITE
from ..board.history import Cut, History, Points, outlive
from ..board.points import note_value, runs_in
from . import tags
from .attempts import Attempt, follow, guessed_cuts, outdate_dependents
from .metric import Metric
from .statistic import (
    EVERY_STEP_NORM,
    HEALTH,
    METRIC,
    OTHER_TENSOR,
    PARAMETER,
    TENSORS,
    statistic_named,
)
from .table import LayerInfo, Layers
from .tags import Key

_ENTRIES_AT_ONCE = 4096
_PARAMETER_ROLES = {
    "statistic": "(mean|var)$",
    "scale": "gamma$",
    "bias": "(bias|beta)$",
    "other": "alpha$",
    "embedding": "(?i)embed",
    "weight": "",
}


class Entry(NamedTuple):
    """One point. `value` is as in `Points.numbers`, and a count's `tag` is its histogram's."""

    key: Key
    tag: str
    step: int
    value: float
    time: float
    column: Column
    place: int
    attempt: Attempt


class Merged(NamedTuple):
    """Rows of several columns. For each, the number of its column and that of its attempt."""

    rows: np.ndarray
    columns: np.ndarray
    attempts: np.ndarray


def stored_runs(logdir: Path, on_progress: Callable[[int], object] = int) -> list[StoredRun]:
    """Return each run that holds anything, and raise if there is none."""
    histories = {run: History().read(paths, on_progress) for run, paths in runs_in(logdir).items()}
    runs = [StoredRun(name, history) for name, history in histories.items() if history.length]
    if not runs:
        raise ValueError(f"no readable events in {logdir}")
    outdate_dependents([each for run in runs for each in run.attempts()])
    return runs


class StoredRun:
    def __init__(self, name: str, history: History) -> None:
        self.name, self.history = name, history
        #: For each watcher, what the model said of its layers, or else what their names suggest.
        self.layers: dict[str | None, Layers] = collections.defaultdict(dict)
        #: How many records could not be written.
        self.lost = 0
        self._declared: dict[str, Key | None] = {}
        #: By a watcher's prefix, and by the tag of anything else. The first is from before any.
        self.watchers: dict[str, list[Attempt]] = collections.defaultdict(_no_attempts)
        self._metrics: dict[str, list[Attempt]] = collections.defaultdict(_no_attempts)
        for place, content in history.directives:
            self._obey(place, content)
        self.keys = self._interpret([c for c in history.columns.values() if c.form != "text"])
        self._guessed_cuts = self._guess_cuts()

    def attempts(self) -> list[Attempt]:
        return [
            each for group in (*self.watchers.values(), *self._metrics.values()) for each in group
        ]

    def rows(self, column: Column, within: Stretch = EVERYWHERE) -> np.ndarray:
        """Return the rows that no restart has replaced, and no later attempt has done again."""
        rows = self.history.rows(column, within)
        if not self._may_be_outdated(column):
            return rows
        points, attempts = Points.of(rows), self._attempts_of(column)
        numbers = _attempt_numbers(attempts, points.places)
        is_latest = points.steps < np.array([each.outdated_from for each in attempts])[numbers]
        cuts = self._guessed_cuts.get(self._axis_of(column), ())
        return rows[is_latest & ((numbers > 0) | outlive(points, cuts))]

    def points(self, column: Column) -> Points:
        return Points.of(self.rows(column))

    def interpretation(self) -> tuple:
        """While this stays equal, the points that were read before mean what they did."""
        attempts = [(each.place, each.outdated_from) for each in self.attempts() if each.place >= 0]
        return self.history, self.history.revision, attempts, self.keys, self._guessed_cuts

    def holds_earlier_attempt(self) -> bool:
        doubtful = filter(self._may_be_outdated, self.keys)
        return any(len(self.rows(each)) < len(self.history.rows(each)) for each in doubtful)

    def entries(self, columns: Collection[Column], start: int = 0) -> Iterator[Entry]:
        """Yield the columns' points from the place `start` on, in the order of writing."""
        described = [(c, self.keys[c], self.tag_of(c), self._attempts_of(c)) for c in columns]
        for stretch in self.history.stretches(start):
            merged = self.merged(columns, stretch)
            for at in range(0, len(merged.rows), _ENTRIES_AT_ONCE):
                part = slice(at, at + _ENTRIES_AT_ONCE)
                fields = (
                    merged.columns[part],
                    merged.attempts[part],
                    *Points.of(merged.rows[part]),
                )
                for index, number, step, time, place, value in zip(*(f.tolist() for f in fields)):
                    column, key, tag, attempts = described[index]
                    yield Entry(key, tag, step, value, time, column, place, attempts[number])

    def merged(self, columns: Collection[Column], within: Stretch) -> Merged:
        """Return the points of several columns in the order of writing."""
        found = [self.rows(column, within) for column in columns]
        indices = np.repeat(np.arange(len(found)), [len(rows) for rows in found])
        # Copying whole numbers is many times quicker than copying field by field.
        matrix, at = np.zeros((len(indices), HISTOGRAM_ROW.itemsize // 8), np.int64), 0
        attempts = np.zeros(len(indices), int)
        for column, rows in zip(columns, found):
            part, width = slice(at, at + len(rows)), column.width
            matrix[part, :width] = rows.view(np.int64).reshape(-1, width)
            if len(its_attempts := self._attempts_of(column)) > 1:
                attempts[part] = _attempt_numbers(its_attempts, rows["place"])
            at += len(rows)
        rows = matrix.reshape(-1).view(HISTOGRAM_ROW)
        order = rows["place"].argsort(kind="stable")
        return Merged(rows.take(order), indices[order], attempts[order])

    def last_entry(self, column: Column, up_to: int | None = None) -> Entry | None:
        """Return the point of the highest step. Among equals, that is the last one written."""
        points = self.points(column)
        if up_to is not None:
            points = points.where(points.steps <= up_to)
        if not len(points.steps):
            return None
        at = len(points.steps) - 1 - int(points.steps[::-1].argmax())
        attempts = self._attempts_of(column)
        attempt = attempts[_attempt_numbers(attempts, points.places[at])]
        step, time, place, value = (each[at].item() for each in points)
        return Entry(
            self.keys[column], self.tag_of(column), step, value, time, column, place, attempt
        )

    def content(self, entry: Entry) -> Any:
        """Fetch a note's value, or a StoredHistogram."""
        content = self.history.content(entry.column, entry.place)
        return note_value(content) if entry.column.form == "note" else content

    def tag_of(self, column: Column) -> str:
        """Return the column's tag, or for a count of non-finite values that of its histogram."""
        is_count = self.keys[column].statistic.name == "non_finite"
        return column.tag[len(NON_FINITE) :] if is_count else column.tag

    def _obey(self, place: int, directive: dict[str, Any]) -> None:
        prefix, log = directive.get("axis", "").partition(":")[2], directive.get("log")
        self.lost += directive.get("lost", 0)
        for tag, key in directive.get("tags", {}).items():
            self._declared[tag] = key and Key(prefix, statistic_named(*key[:2]), key[2])
        for tag, fields in directive.get("metrics", {}).items():
            metric = Metric(tag, *fields)
            follow(self._metrics[tag], Attempt(place, directive["step"], log, metric.model, metric))
        if "begins" in directive:
            model = directive.get("model", f"{self.name}:{prefix}:{place}")
            follow(self.watchers[prefix], Attempt(place, directive["begins"], log, model))
        if "layers" in directive:
            layers = {
                subject: {name: LayerInfo(*info) for name, info in group.items()}
                for subject, group in directive["layers"].items()
            }
            self.watchers[prefix][-1].layers.append((place, layers))
            for subject, group in layers.items():
                self.layers[prefix].setdefault(subject, {}).update(group)

    def _interpret(self, columns: list[Column]) -> dict[Column, Key]:
        keys = {column: self._key_by_form(column) for column in columns}
        # Other programs use tags such as `gradient_norm` too, but not beside our histograms.
        watched = {
            key.prefix
            for column, key in keys.items()
            if key.statistic.name in ("histogram", "non_finite", EVERY_STEP_NORM.name)
            or column.tag in self._declared
            or self.history.format_at(column.first_place) == b"1"
        }
        for column, key in keys.items():
            if key.prefix is not None and key.prefix not in watched:
                keys[column] = Key(None, METRIC, column.tag)
            elif key.prefix is not None and key.statistic.subject != "model":
                self._guess_layer(key)
        return {c: key for c, key in keys.items() if c.form != "note" or key.prefix is not None}

    def _key_by_form(self, column: Column) -> Key:
        tag, form = column.tag, column.form
        is_count = form == "scalar" and tag.startswith(NON_FINITE) and tag not in self._declared
        tag = tag[len(NON_FINITE) :] if is_count else tag
        key, is_tensor = self._declared.get(tag, tags.parse(tag)), is_count or form == "histogram"
        if (
            key is None
            or key.statistic is HEALTH
            or (key.statistic.name == "histogram") != is_tensor
        ):
            key = Key(None, OTHER_TENSOR.histogram if is_tensor else METRIC, tag)
        if is_count:
            return key._replace(statistic=TENSORS[key.statistic.subject].non_finite)
        return key

    def _guess_layer(self, key: Key) -> None:
        """Logs of format 1, and those written through another tool, describe no layers."""
        is_parameter = key.statistic.subject in ("parameter", "gradient")
        subject = "parameter" if is_parameter else key.statistic.subject
        known = self.layers[key.prefix].setdefault(subject, {})
        if key.layer in known:
            return
        if is_parameter:
            role = next(r for r, ending in _PARAMETER_ROLES.items() if re.search(ending, key.layer))
            known[key.layer] = LayerInfo(role, "", re.sub(r"[._][^._]*$", "", key.layer))
        else:
            known[key.layer] = LayerInfo(owner=re.sub(r"(_fwd)?(/\d+)?$", "", key.layer))

    def _guess_cuts(self) -> dict[tuple[bool, str], list[Cut]]:
        cuts = collections.defaultdict(list)
        for column, key in self.keys.items():
            attempts = self._attempts_of(column)
            is_declared = len(attempts) > 1 and attempts[1].place < column.first_place
            if is_declared or not column.has_gone_back:
                continue
            points = self.history.points(column)
            # A count comes just before its histogram, and belongs to the same attempt.
            is_tensor = key.statistic.name in ("histogram", "non_finite")
            may_repeat = key.statistic.subject == PARAMETER.histogram.subject  # After a resume.
            for place, step in guessed_cuts(points, is_tensor, may_repeat):
                cuts[self._axis_of(column)].append(Cut(self._start_of_record(column, place), step))
        return dict(cuts)

    def _start_of_record(self, column: Column, place: int) -> int:
        """Return the first place among the points of an axis that were written together."""
        time, axis = column.rows(Stretch(place, place + 1))["time"][0], self._axis_of(column)
        of_the_axis = (other.rows() for other in self.keys if self._axis_of(other) == axis)
        return min(int(r["place"][r["time"] == time].min(initial=place)) for r in of_the_axis)

    def _may_be_outdated(self, column: Column) -> bool:
        attempts = self._attempts_of(column)
        # An attempt that was followed before the column's first point has none of its points.
        return self._axis_of(column) in self._guessed_cuts or any(
            each.outdated_from < math.inf and (later is None or later.place > column.first_place)
            for each, later in itertools.zip_longest(attempts, attempts[1:])
        )

    def _axis_of(self, column: Column) -> tuple[bool, str]:
        """All of a watcher's tags share their steps. Nothing is known of any other tag's."""
        prefix = self.keys[column].prefix
        return (False, self.tag_of(column)) if prefix is None else (True, prefix)

    def _attempts_of(self, column: Column) -> list[Attempt]:
        is_watchers, name = self._axis_of(column)
        return self.watchers[name] if is_watchers else self._metrics[name]


def _no_attempts() -> list[Attempt]:
    return [Attempt(place=-1, first_step=-(1 << 63))]


def _attempt_numbers(attempts: list[Attempt], places: np.ndarray) -> np.ndarray:
    return np.searchsorted([each.place for each in attempts], places) - 1
