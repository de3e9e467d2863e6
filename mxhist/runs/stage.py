"""Where one stage of a log goes: which folder, which writer, and what if writing fails."""

from __future__ import annotations

import collections
import os
from typing import Any, Callable, Iterator

from ..board.reader import Run, read, read_run
from ..models import workers
from ..notices import Notices
from ..writer.summary_writer import SummaryWriter
from .clock import Clock, Restart
from .record import Entry

_MOST_HELD = 100
#: Writes of a distributed worker that doesn't know its rank yet, from all of its logs.
_held: collections.deque[Callable[[], None]] = collections.deque()


class Destination:
    """Opens no file before the first write, when a distributed worker knows its rank."""

    def __init__(self, root: str, stage: str, clock: Clock, given_writer: Any = None) -> None:
        self._root, self._stage, self._clock = root, stage, clock
        self.given_writer = given_writer
        self._own_writer: SummaryWriter | None = None
        self._notices = Notices()
        self._training = self.has_written = False

    @property
    def writer(self) -> Any:
        if self.given_writer is not None and not self.rank:
            return self.given_writer
        if self._own_writer is None or self._own_writer.get_logdir() != self._folder:
            self._own_writer = SummaryWriter(self._folder, verbose=False)
        return self._own_writer

    @property
    def rank(self) -> int | None:
        return workers.rank(self._training)

    def note_training(self) -> None:
        """An update has begun, so the kvstore exists if there is going to be one."""
        self._training = True

    def entry(self, step: int, prefix: str) -> Entry:
        is_foreign = not isinstance(self.given_writer, (SummaryWriter, type(None)))
        return Entry(step, prefix, keeps_values=is_foreign)

    def write(
        self, entry: Entry, restart: Restart | None = None, *, same_on_all_ranks: bool = False
    ) -> None:
        """Write, or warn once. A `restart` takes the place of the log's own."""
        self.has_written = True
        restart = restart or self._clock.restart

        def send() -> None:
            if not (same_on_all_ranks and self.rank):
                with self._notices.contain(f"to {self._folder}"):
                    self._send(entry, restart)

        if self.rank is None and len(_held) < _MOST_HELD:
            _held.append(send)
        else:
            self.flush()
            send()

    def flush(self) -> None:
        while _held:
            _held.popleft()()

    def close(self) -> None:
        self.flush()
        if self._own_writer is not None:
            self._own_writer.close()

    def earlier_runs(self) -> Iterator[Run]:
        """Yield what this stage's folder holds, and then the rest of the log."""
        yield read_run(self._folder)
        yield from read(self._root).values()

    @property
    def _folder(self) -> str:
        parts = (f"rank-{self.rank}" if self.rank else "", self._stage)
        return os.path.join(self._root, *filter(None, parts))

    def _send(self, entry: Entry, restart: Restart | None) -> None:
        writer = self.writer
        if isinstance(writer, SummaryWriter):
            if restart and (folder := os.path.realpath(writer.get_logdir())) not in restart.told:
                writer._restart(restart.step)
                restart.told.add(folder)
            writer._write(entry)
            return
        for tag, value in {**entry.scalars, **entry.non_finite()}.items():
            writer.add_scalar(tag, value, global_step=entry.step)
        for tag, histogram in entry.histograms.items():
            if histogram.count:
                # Edges mean the same to every writer, and can't ask for petabytes as "auto" can.
                edges = histogram.edges.tolist()
                writer.add_histogram(tag, entry.values[tag], global_step=entry.step, bins=edges)
        for tag, text in entry.texts.items():
            writer.add_text(tag, text, global_step=entry.step)
