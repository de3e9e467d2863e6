"""Reads event files back: mxhist's, mxboard's and tensorboardX's."""

from __future__ import annotations

import dataclasses
import math
import os
from typing import Any, Iterator

import numpy as np
from google.protobuf.message import DecodeError
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.types_pb2 import DT_STRING

from ..histogram.value import Histogram
from ..notices import logger
from .events import NON_FINITE, SIGNATURE
from .paths import local_path
from .records import unframe


@dataclasses.dataclass(frozen=True, eq=False)
class Series:
    """One tag's points, in the order of writing, as three arrays of one length.

    `values` holds floats for a scalar, Histograms for a histogram, and strings for text.
    """

    steps: np.ndarray
    wall_times: np.ndarray
    values: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    """What one folder's event files hold, by tag."""

    scalars: dict[str, Series]
    histograms: dict[str, Series]
    texts: dict[str, Series]


def read(logdir: str | os.PathLike) -> dict[str, Run]:
    """Return every run under `logdir`, named as in TensorBoard, where the folder itself is ".".

    Points that a restart replaced are left out. A damaged file gives its sound records and a
    warning.

        accuracy = mxhist.read("logs")["validation"].scalars["accuracy"]
        print(accuracy.steps[-1], accuracy.values[-1])
    """
    root = local_path(logdir)
    if os.path.isfile(root):
        return {".": _read_files([root])}
    os.listdir(root)  # Raises for a folder that is missing or closed to us, where `walk` is silent.
    runs = {}
    for folder, _, _ in sorted(os.walk(root, onerror=_warn_unreadable)):
        if paths := _event_files(folder):
            runs[os.path.relpath(folder, root).replace(os.sep, "/")] = _read_files(paths)
    return runs


def read_run(folder: str) -> Run:
    """Return what `folder` itself holds, which is nothing if it doesn't exist."""
    return _read_files(_event_files(folder) if os.path.isdir(folder) else [])


def _event_files(folder: str) -> list[str]:
    paths = (
        os.path.join(folder, name) for name in sorted(os.listdir(folder)) if "tfevents" in name
    )
    return [path for path in paths if os.path.isfile(path)]


def _warn_unreadable(error: OSError) -> None:
    logger.warning("mxhist: skipped what can't be read: %s", error)


class _Points:
    """One kind of summary, gathered by tag as lists of (step, time, value)."""

    def __init__(self) -> None:
        self.by_tag: dict[str, list[tuple[int, float, Any]]] = {}
        self._from_before_restart: set[str] = set()

    def add(self, tag: str, event: Any, value: Any) -> None:
        if tag in self._from_before_restart:
            # A tag that counts in epochs is not reached by a marker that counts in batches.
            self._from_before_restart.remove(tag)
            self._cut(tag, event.step)
        self.by_tag.setdefault(tag, []).append((event.step, event.wall_time, value))

    def restart(self, step: int) -> None:
        self._from_before_restart = set(self.by_tag)
        for tag in self._from_before_restart:
            self._cut(tag, step)

    def _cut(self, tag: str, step: int) -> None:
        self.by_tag[tag] = [point for point in self.by_tag[tag] if point[0] < step]

    def series(self, dtype: type) -> dict[str, Series]:
        result = {}
        for tag, points in self.by_tag.items():
            if points:
                steps, times, values = zip(*points)
                array: np.ndarray = np.fromiter(values, dtype, len(values))
                result[tag] = Series(np.array(steps, np.int64), np.array(times), array)
        return result


def _read_files(paths: list[str]) -> Run:
    scalars, histograms, texts = _Points(), _Points(), _Points()
    for path in paths:
        # mxhist writes a histogram's count of non-finite values just before it, if there are any.
        non_finite: dict[tuple[str, int], int] | None = None
        for record, event in _events(path):
            for value in event.summary.value:
                kind, tag = value.WhichOneof("value"), value.tag or value.node_name
                if kind == "simple_value":
                    scalars.add(tag, event, value.simple_value)
                    if non_finite is not None and tag.startswith(NON_FINITE):
                        non_finite = {(tag, event.step): _whole(value.simple_value)}
                elif kind == "histo":
                    key = (NON_FINITE + tag, event.step)
                    skipped = None if non_finite is None else non_finite.pop(key, 0)
                    histograms.add(tag, event, _histogram(value.histo, skipped))
                elif kind == "tensor" and _is_text(value):
                    lines = (line.decode(errors="replace") for line in value.tensor.string_val)
                    texts.add(tag, event, "\n".join(lines))
            if event.session_log.status == SessionLog.START:
                for points in (scalars, histograms, texts):
                    points.restart(event.step)
            elif event.file_version and record.endswith(SIGNATURE):
                non_finite = {}
    return Run(scalars.series(np.float64), histograms.series(object), texts.series(object))


def _events(path: str) -> Iterator[tuple[bytes, Any]]:
    faults: list[str] = []
    try:
        with open(path, "rb") as file:
            for record in unframe(file.read(), faults.append):
                try:
                    yield record, Event.FromString(record)
                except DecodeError:
                    faults.append("a record is not an event")
    except OSError as error:
        _warn_unreadable(error)
    if faults:
        more = f" (and {len(faults) - 1} more faults)" if len(faults) > 1 else ""
        logger.warning("mxhist: %s: %s%s; the rest was read", path, faults[0], more)


def _is_text(value: Any) -> bool:
    # mxboard names the plugin in its first text only.
    return value.tensor.dtype == DT_STRING and value.metadata.plugin_data.plugin_name in (
        "text",
        "",
    )


def _whole(number: float) -> int:
    return round(number) if math.isfinite(number) else 0


def _histogram(proto: Any, non_finite: int | None) -> Histogram:
    """Return the buckets as TensorBoard draws them, from `min` to `max`."""
    size = min(len(proto.bucket), len(proto.bucket_limit))
    counts = np.array(proto.bucket[:size])
    filled = np.flatnonzero((counts > 0) & (counts < 2.0**63))
    n = _whole(proto.num)
    if not filled.size or n < 1:
        return Histogram(np.empty(0), np.empty(0), 0, None, None, non_finite=non_finite)
    first, last = filled[0], filled[-1]
    edges = [proto.min, *proto.bucket_limit[first:last], proto.max]
    mean = proto.sum / n
    std = math.sqrt(max(proto.sum_squares - proto.sum * mean, 0) / (n - 1)) if n > 1 else None
    sums = (proto.sum, proto.sum_squares)
    return Histogram(
        np.array(edges),
        counts[first : last + 1],
        n,
        proto.min,
        proto.max,
        mean,
        std,
        non_finite,
        sums,
    )
