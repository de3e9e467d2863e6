"""One run's event files as columns of points, less those that a restart replaced."""

from __future__ import annotations

import array
import math
import os
from typing import Any, Callable, NamedTuple, Sequence

import numpy as np
from google.protobuf.message import DecodeError

from ..notices import Notices, logger
from . import config
from .events import NON_FINITE
from .points import Decoder, Point, StoredHistogram
from .records import FRAME_SIZE, record_at, unframe

#: A point's place is its file's number, shifted by this, plus where its record begins.
FILE_SHIFT = 44
_NEVER = np.iinfo(np.int64).max
_RECORDS_FOR_PROGRESS = 4096


class Points(NamedTuple):
    """Some of a column's points, in the order of their places."""

    steps: np.ndarray
    times: np.ndarray
    places: np.ndarray
    #: A scalar's values. For a histogram, NaN if its own figures are not finite.
    numbers: np.ndarray

    def where(self, chosen: np.ndarray) -> Points:
        return Points(*(each[chosen] for each in self))


class Column:
    """All points of one tag. `form` is "scalar", "histogram", "text" or "note"."""

    def __init__(self, form: str, tag: str) -> None:
        self.form, self.tag = form, tag
        self.steps, self.places = array.array("q"), array.array("q")
        self.times, self.numbers = array.array("d"), array.array("d")


class Cut(NamedTuple):
    """Drops the points that lie before `place`, from `step` on."""

    place: int
    step: int


class Directive(NamedTuple):
    place: int
    content: dict[str, Any]


class _File:
    def __init__(self, path: str, plugins: dict[str, str]) -> None:
        self.path, self.decoder, self.bytes_read = path, Decoder(plugins), 0


class History:
    """The only reader of whole runs. All but scalars stay in the files until they are asked for."""

    def __init__(self, is_wanted: Callable[[str], bool] = bool) -> None:
        self._is_wanted, self._notices = is_wanted, Notices()
        self._forget()

    def read(self, paths: Sequence[str], on_progress: Callable[[int], object] = int) -> History:
        """Take in what the files have gained. Damage gives a warning, and the rest is read."""
        if not self._has_only_grown(paths):
            self._forget()
        self._files += [_File(path, self._plugins) for path in paths[len(self._files) :]]
        for number, file in enumerate(self._files):
            try:
                self._read_file(number, file, on_progress)
            except OSError as error:
                logger.warning("mxhist: skipped what can't be read: %s", error)
        return self

    def points(self, column: Column) -> Points:
        """Return the points that no restart has replaced."""
        arrays = (column.steps, column.times, column.places, column.numbers)
        points = Points(*map(np.array, arrays))
        points = points.where(points.places.argsort(kind="stable"))  # Files may grow side by side.
        cuts = [*self._markers, *self._restarts.get(column.tag, ())]
        for place in self._markers_of_every_axis:
            following = points.places.searchsorted(place)
            if following < len(points.steps):
                cuts.append(Cut(place, points.steps[following]))
        return points.where(outlive(points, cuts))

    def format_at(self, place: int) -> bytes | None:
        """Return the number in the mark of that file, or None if it is another tool's."""
        return self._files[place >> FILE_SHIFT].decoder.format

    def content(self, column: Column, place: int) -> Any:
        """Fetch the histogram, text or note of a column at a place."""
        number, start = divmod(place, 1 << FILE_SHIFT)
        with open(self._files[number].path, "rb", buffering=0) as file:
            record = record_at(file, start)
        found = Decoder(self._plugins).points(record or b"")
        values = [point[4] for point in found if point[:2] == (column.form, column.tag)]
        if not values:
            raise OSError(f"{self._files[number].path} was changed while it was read")
        if column.form == "histogram" and self.format_at(place):
            return values[-1]._replace(non_finite=self._non_finite.get(place, 0))
        return values[-1]

    def _forget(self) -> None:
        self.columns: dict[tuple[str, str], Column] = {}
        self.directives: list[Directive] = []
        self.config: config.Config = {}
        #: How many points there are, replaced ones included.
        self.length = 0
        #: The files of which a part could not be read.
        self.damaged: set[str] = set()
        self._files: list[_File] = []
        self._plugins: dict[str, str] = {}
        self._markers: list[Cut] = []
        # A marker counts batches, but in format 1 it also stands for tags that count epochs.
        self._markers_of_every_axis: list[int] = []
        self._restarts: dict[str, list[Cut]] = {}
        self._non_finite: dict[int, int] = {}  # By the place of the histogram.
        self._last_count: tuple[str, int, float] = ("", 0, 0)

    def _has_only_grown(self, paths: Sequence[str]) -> bool:
        if [file.path for file in self._files] != list(paths[: len(self._files)]):
            return False
        return all(os.path.getsize(file.path) >= file.bytes_read for file in self._files)

    def _read_file(self, number: int, file: _File, on_progress: Callable[[int], object]) -> None:
        faults: list[str] = []
        with open(file.path, "rb") as opened:
            records = unframe(opened, faults.append, file.bytes_read)
            for count, (start, record) in enumerate(records, 1):
                file.bytes_read = start + len(record) + FRAME_SIZE
                try:
                    for point in file.decoder.points(record):
                        self._add(point, number << FILE_SHIFT | start)
                except DecodeError:
                    faults.append("a record is not an event")
                if count % _RECORDS_FOR_PROGRESS == 0:
                    on_progress(_RECORDS_FOR_PROGRESS)
        if faults:
            self.damaged.add(file.path)
            more = f" (and {len(faults) - 1} more faults)" if len(faults) > 1 else ""
            self._notices.warn(file.path, f"{file.path}: {faults[0]}{more}; the rest was read")

    def _add(self, point: Point, place: int) -> None:
        form, tag, step, time, value = point
        self.length += 1
        if form == "marker":
            self._markers.append(Cut(place, step))
            if self.format_at(place) in (None, b"1"):
                self._markers_of_every_axis.append(place)
        elif form == "directive" and "restart" in value:
            for restarted in value["tags"]:
                self._restarts.setdefault(restarted, []).append(Cut(place, value["restart"]))
        elif form == "directive":
            self.directives.append(Directive(place, value))
        elif form == "config":
            self.config = config.updated(self.config, value)
        elif form != "other":
            number = value if form == "scalar" else 0.0
            if form == "histogram":
                number = self._note_histogram(tag, step, value, place)
            elif form == "scalar" and tag.startswith(NON_FINITE):
                self._last_count = (tag, step, value)  # It comes just before its histogram.
            column = self.columns.get((form, tag))
            if column is None and form != "note" and not self._is_wanted(tag):
                return
            column = column or self.columns.setdefault((form, tag), Column(form, tag))
            column.steps.append(step)
            column.times.append(time)
            column.places.append(place)
            column.numbers.append(number)

    def _note_histogram(self, tag: str, step: int, stored: StoredHistogram, place: int) -> float:
        its_tag, its_step, count = self._last_count
        if (its_tag, its_step) == (NON_FINITE + tag, step) and math.isfinite(count):
            self._non_finite[place] = round(count)
        self._last_count = ("", 0, 0)
        return 0.0 if stored.has_finite_figures() else math.nan


def outlive(points: Points, cuts: Sequence[Cut]) -> np.ndarray:
    """Return which of the points no cut drops."""
    ordered = sorted(cuts)
    steps = np.array([*(cut.step for cut in ordered), _NEVER], np.int64)
    lowest_from_here = np.minimum.accumulate(steps[::-1])[::-1]
    next_cut = np.searchsorted([cut.place for cut in ordered], points.places, "right")
    return points.steps < lowest_from_here[next_cut]
