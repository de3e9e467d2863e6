"""Reads event files back: mxhist's, mxboard's and tensorboardX's."""

from __future__ import annotations

import collections
import dataclasses
import math
import os
from typing import Any, Callable

import numpy as np
from google.protobuf.message import DecodeError
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.types_pb2 import DT_STRING

from ..histogram.value import Histogram
from ..notices import logger
from .events import NON_FINITE, SIGNATURE, plain_scalar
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
    """One kind of summary by tag, as flat lists of step, time, value, step, time, value, ..."""

    def __init__(self) -> None:
        self._by_tag: dict[str, list[Any]] = collections.defaultdict(list)
        self._from_before_restart: set[str] = set()

    def add(self, tag: str, step: int, time: float, value: Any) -> None:
        if tag in self._from_before_restart:
            # A tag that counts in epochs is not reached by a marker that counts in batches.
            self._from_before_restart.remove(tag)
            self._cut(tag, step)
        self._by_tag[tag] += (step, time, value)

    def restart(self, step: int) -> None:
        self._from_before_restart = set(self._by_tag)
        for tag in self._from_before_restart:
            self._cut(tag, step)

    def _cut(self, tag: str, step: int) -> None:
        flat = self._by_tag[tag]
        kept = (at for at in range(0, len(flat), 3) if flat[at] < step)
        self._by_tag[tag] = [field for at in kept for field in flat[at : at + 3]]

    def series(self, dtype: type) -> dict[str, Series]:
        return {
            tag: Series(
                np.array(flat[::3], np.int64), np.array(flat[1::3]), np.fromiter(flat[2::3], dtype)
            )
            for tag, flat in self._by_tag.items()
            if flat
        }


class _RunReader:
    def __init__(self) -> None:
        self._scalars, self._histograms, self._texts = _Points(), _Points(), _Points()
        # What mxhist writes just before a histogram that has non-finite values, by (tag, step).
        # It is None in other tools' files, which don't say.
        self._non_finite: dict[tuple[str, int], int] | None = None

    def run(self) -> Run:
        others = (points.series(object) for points in (self._histograms, self._texts))
        return Run(self._scalars.series(np.float64), *others)

    def read(self, content: bytes, on_fault: Callable[[str], None]) -> None:
        self._non_finite = None
        for record in unframe(content, on_fault):
            scalar = plain_scalar(record)
            if scalar is not None:
                self._add_scalar(*scalar)
                continue
            try:
                self._add_event(Event.FromString(record), record)
            except DecodeError:
                on_fault("a record is not an event")

    def _add_scalar(self, tag: str, step: int, time: float, value: float) -> None:
        self._scalars.add(tag, step, time, value)
        if tag.startswith(NON_FINITE) and self._non_finite is not None:
            self._non_finite = {(tag, step): _whole(value)}

    def _add_event(self, event: Any, record: bytes) -> None:
        step, time = event.step, event.wall_time
        for value in event.summary.value:
            kind, tag = value.WhichOneof("value"), value.tag or value.node_name
            if kind == "simple_value":
                self._add_scalar(tag, step, time, value.simple_value)
            elif kind == "histo":
                known = self._non_finite
                skipped = None if known is None else known.pop((NON_FINITE + tag, step), 0)
                self._histograms.add(tag, step, time, _histogram(value.histo, skipped))
            elif kind == "tensor" and _is_text(value):
                lines = (line.decode(errors="replace") for line in value.tensor.string_val)
                self._texts.add(tag, step, time, "\n".join(lines))
        if event.session_log.status == SessionLog.START:
            for points in (self._scalars, self._histograms, self._texts):
                points.restart(step)
        elif event.file_version and record.endswith(SIGNATURE):
            self._non_finite = {}


def _read_files(paths: list[str]) -> Run:
    reader = _RunReader()
    for path in paths:
        faults: list[str] = []
        try:
            with open(path, "rb") as file:
                reader.read(file.read(), faults.append)
        except OSError as error:
            _warn_unreadable(error)
        if faults:
            more = f" (and {len(faults) - 1} more faults)" if len(faults) > 1 else ""
            logger.warning("mxhist: %s: %s%s; the rest was read", path, faults[0], more)
    return reader.run()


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
