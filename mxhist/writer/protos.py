"""mxboard's lower level: functions that return protobuf messages, and writers that take them."""

from __future__ import annotations

import time
from typing import Any

from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary

from ..arguments import Path, step_number
from ..board import events, records
from ..board.tagbook import TagBook
from ..notices import Notices
from .output import Output
from .summary_writer import SummaryWriter, output_of


class FileWriter:
    """Stands in for mxboard's FileWriter and its EventFileWriter."""

    def __init__(
        self,
        logdir: Path,
        max_queue: int = 10,
        flush_secs: float = 120,
        filename_suffix: str | None = None,
        verbose: bool = True,
    ) -> None:
        writer = SummaryWriter(logdir, max_queue, flush_secs, filename_suffix, verbose)
        self.__output = output_of(writer)

    def __enter__(self) -> FileWriter:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def get_logdir(self) -> str:
        return self.__output.logdir

    def add_summary(self, summary: Any, global_step: Any = None) -> None:
        content = summary if isinstance(summary, bytes) else summary.SerializeToString()
        Summary.FromString(content)  # Raises now, and not in every reader of the file.
        self.__output.append(events.summary(time.time(), step_number(global_step), content))

    def add_graph(self, graph: Any) -> None:
        self.__output.append(events.graph(time.time(), graph.SerializeToString()))

    def add_event(self, event: Any) -> None:
        self.__output.append(records.frame(event.SerializeToString()))

    def flush(self) -> None:
        """Do nothing, as nothing is ever pending."""

    def close(self) -> None:
        self.__output.close()

    def reopen(self) -> None:
        self.__output.append(b"")


def scalar_summary(tag: str, scalar: Any) -> Any:
    return _Collector.summary_of("add_scalar", tag, scalar)


def histogram_summary(tag: str, values: Any, bins: Any) -> Any:
    return _Collector.summary_of("add_histogram", tag, values, bins=bins)


def image_summary(tag: str, image: Any) -> Any:
    return _Collector.summary_of("add_image", tag, image)


def audio_summary(tag: str, audio: Any, sample_rate: int = 44100) -> Any:
    return _Collector.summary_of("add_audio", tag, audio, sample_rate)


def text_summary(tag: str, text: str) -> Any:
    return _Collector.summary_of("add_text", tag, text)


def pr_curve_summary(
    tag: str, labels: Any, predictions: Any, num_thresholds: int, weights: Any = None
) -> Any:
    given = (tag, labels, predictions, num_thresholds)
    return _Collector.summary_of("add_pr_curve", *given, weights=weights)


class _Collector(Output):
    """Keeps what a SummaryWriter would write, so that both levels check and encode alike."""

    def __init__(self) -> None:
        self.logdir, self.book, self.notices = "", TagBook(""), Notices()
        self._summary = Summary()
        self.clear_scalars()

    @classmethod
    def summary_of(cls, method: str, *args: Any, **kwargs: Any) -> Any:
        writer, collector = object.__new__(SummaryWriter), cls()
        vars(writer)["_SummaryWriter__output"] = collector
        getattr(writer, method)(*args, **kwargs)
        return collector._summary

    def append(self, framed: bytes, run: str = "") -> None:
        while framed:
            stop = records.HEADER_SIZE + int.from_bytes(framed[:8], "little")
            self._summary.MergeFrom(Event.FromString(framed[records.HEADER_SIZE : stop]).summary)
            framed = framed[stop + 4 :]
