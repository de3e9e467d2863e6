"""One folder of a log: which it is on this rank, who writes to it, and what if that fails."""

from __future__ import annotations

import os
from typing import Any, Callable, Iterator

from ..board.points import runs_in
from ..board.tagbook import TagBook
from ..models import workers
from ..notices import Notices
from ..process import shared
from ..stats.curves import Curve
from ..writer.summary_writer import SummaryWriter, output_of
from .clock import Clock
from .sinks import ForeignSink, OwnSink, Sink

_MOST_WAITING = 100


class Stage:
    """Opens no file before the first write, when a distributed worker knows its rank."""

    def __init__(self, root: str, path: str, clock: Clock, given_writer: Any = None) -> None:
        self.root, self.path, self.clock = root, path, clock
        self.axes: dict[tuple[str, str], Any] = {}
        #: For each prefix, its metrics by name.
        self.curves: dict[str, dict[str, Curve]] = {}
        self.book = TagBook.of(self._folder_of(rank=0))
        self._own: dict[int, Sink] = {}
        self._notices = Notices()
        self._training = False
        self.give_writer(given_writer)

    def __reduce__(self) -> Any:
        """Another tool's writer has threads and queues, so a copy uses the folder itself."""
        given = self._given.writer if isinstance(self._given, OwnSink) else None
        return Stage, (self.root, self.path, self.clock, given)

    def give_writer(self, writer: Any) -> None:
        self._given: Sink | None = None
        if isinstance(writer, SummaryWriter):
            self._given = OwnSink(writer)
            output_of(writer).book = self.book
        elif writer is not None:
            self._given = ForeignSink(writer, self._folder_of(rank=0))
        #: Whether a histogram's values have to be kept until it is written.
        self.needs_values = isinstance(self._given, ForeignSink)

    @property
    def rank(self) -> int | None:
        return workers.rank(self._training)

    def note_training(self) -> None:
        """An update has begun, so the kvstore exists if there is going to be one."""
        self._training = True

    @property
    def sink(self) -> Sink:
        rank = self.rank or 0
        if self._given is not None and not rank:
            return self._given
        if rank not in self._own:
            writer = SummaryWriter(self._folder_of(rank), verbose=False)
            output_of(writer).book = self.book
            self._own[rank] = OwnSink(writer)
        return self._own[rank]

    @property
    def folder(self) -> str:
        rank = self.rank or 0
        return self._given.folder if self._given and not rank else self._folder_of(rank)

    def all_folders(self) -> Iterator[str]:
        """Yield this stage's folder, and then the rest of the log."""
        yield self.folder
        for paths in runs_in(self.root).values():
            if os.path.dirname(paths[0]) != self.folder:
                yield os.path.dirname(paths[0])

    def send(self, action: Callable[[Sink], None], same_on_all_ranks: bool = False) -> None:
        """Do something with the sink, or warn once if that fails."""

        def act() -> None:
            if not (same_on_all_ranks and self.rank):
                with self._notices.contain(f"to {self.root}/{self.path}".rstrip("/")):
                    action(self.sink)

        if self.rank is None and len(shared.waiting_for_rank) < _MOST_WAITING:
            shared.waiting_for_rank.append(act)
        else:
            _send_what_waits()
            act()

    def flush(self) -> None:
        _send_what_waits()
        if self._given is not None:
            getattr(self._given.writer, "flush", lambda: None)()

    def close(self) -> None:
        self.flush()
        for sink in list(self._own.values()):
            sink.close()

    def _folder_of(self, rank: int) -> str:
        return os.path.join(self.root, *filter(None, (f"rank-{rank}" if rank else "", self.path)))


def _send_what_waits() -> None:
    while shared.waiting_for_rank:
        shared.waiting_for_rank.popleft()()
