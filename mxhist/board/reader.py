"""`read`: the points of a log as series, less those that a restart replaced."""

from __future__ import annotations

import array
import dataclasses
import functools
from typing import Any, Callable

import numpy as np

from ..arguments import NodeNames, Path
from ..notices import Notices, listed
from ..selection import Names, Selection
from .points import points_in, runs_in

_KINDS = ("scalar", "histogram", "text")


@dataclasses.dataclass(frozen=True, eq=False)
class Series:
    """One tag's points, in the order of writing, as three arrays of one length.

    Attributes:
        steps: The step of each point.
        wall_times: When each was written, in seconds since 1970.
        values: Floats for a scalar, Histograms for a histogram, and strings for text.
    """

    steps: np.ndarray
    wall_times: np.ndarray
    values: np.ndarray

    def __repr__(self) -> str:
        if not len(self.steps):
            return "Series(no points)"
        last = self.values[-1]
        shown = f"{last:.6g}" if isinstance(last, float) else f"{last!r:.100}"
        span = f"steps {self.steps[0]} to {self.steps[-1]}"
        return f"Series({len(self.steps):,} points, {span}, last {shown})"


@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    """What one folder's event files hold.

    Attributes:
        scalars: A Series for each tag, as are `histograms` and `texts`.
    """

    scalars: dict[str, Series]
    histograms: dict[str, Series]
    texts: dict[str, Series]

    def __repr__(self) -> str:
        parts = (
            f"{len(tags):,} {kind}" + (f" [{listed([f'{t:.40}' for t in tags], 2)}]" * bool(tags))
            for kind, tags in vars(self).items()
        )
        return f"Run({', '.join(parts)})"


def read(logdir: Path, *, tags: NodeNames = None) -> dict[str, Run]:
    """Return every run under `logdir`, named as in TensorBoard, where the folder itself is ".".

    Points that a restart replaced are left out. A damaged file gives its sound records and a
    warning.

    Args:
        logdir: A folder, or one event file.
        tags: The tags to keep: a name, a glob, a compiled regex, a predicate, or a list of them.

    Example:
        accuracy = mxhist.read("logs", tags="accuracy")["validation"].scalars["accuracy"]
        print(accuracy.steps[-1], accuracy.values[-1])
    """
    selection, seen = Selection(tags, "tags"), []

    @functools.lru_cache(maxsize=None)
    def is_wanted(tag: str) -> bool:
        seen.append(Names(tag))
        return seen[-1] in selection

    runs = {name: _read_run(paths, is_wanted) for name, paths in runs_in(logdir).items()}
    selection.warn_of_unmatched(seen, Notices())
    return runs


class _Points:
    """One tag's points. Cuts are only noted, and made all at once at the end."""

    def __init__(self, kind: str, markers_seen: int) -> None:
        self.steps, self.times = array.array("q"), array.array("d")
        self.values: Any = array.array("d") if kind == "scalar" else []
        self.markers_seen = markers_seen
        self._cuts: dict[int, int] = {}

    def cut(self, step: int) -> None:
        """Forget the points so far from `step` on."""
        self._cuts[len(self.steps)] = min(step, self._cuts.get(len(self.steps), step))

    def series(self) -> Series:
        steps = np.array(self.steps, np.int64)
        limits = np.full(len(steps), np.iinfo(np.int64).max)
        limits[[length - 1 for length in self._cuts]] = list(self._cuts.values())
        kept = steps < np.minimum.accumulate(limits[::-1])[::-1]
        is_numeric = isinstance(self.values, array.array)
        values = np.array(self.values) if is_numeric else np.fromiter(self.values, object)
        return Series(steps[kept], np.array(self.times)[kept], values[kept])


def _read_run(paths: list[str], is_wanted: Callable[[str], bool]) -> Run:
    found: dict[str, dict[str, _Points]] = {kind: {} for kind in _KINDS}
    markers: list[int] = []
    restarts_each_tag = False
    for kind, tag, step, time, value in points_in(paths):
        if kind in found:
            points = found[kind].get(tag)
            if points is None:
                if not is_wanted(tag):
                    continue
                points = found[kind][tag] = _Points(kind, len(markers))
            if points.markers_seen < len(markers):
                # In format 1, a marker that counts batches also stands for tags that count epochs.
                points.cut(min(markers[points.markers_seen :] + [step] * restarts_each_tag))
                points.markers_seen = len(markers)
            points.steps.append(step)
            points.times.append(time)
            points.values.append(value.decoded() if kind == "histogram" else value)
        elif kind == "marker":
            markers.append(step)
            restarts_each_tag = value
        elif kind == "directive" and "restart" in value:
            for by_tag in found.values():
                for restarted in by_tag.keys() & value["tags"]:
                    by_tag[restarted].cut(value["restart"])
    earliest = np.minimum.accumulate(markers[::-1])[::-1].tolist() if markers else []
    return Run(*(_finished(found.pop(kind), earliest) for kind in _KINDS))


def _finished(by_tag: dict[str, _Points], earliest_marker: list[int]) -> dict[str, Series]:
    result = {}
    for tag in list(by_tag):
        points = by_tag.pop(tag)
        if points.markers_seen < len(earliest_marker):
            points.cut(earliest_marker[points.markers_seen])
        if len((series := points.series()).steps):
            result[tag] = series
    return result
