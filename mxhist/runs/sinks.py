"""Where records end up: in mxhist's own files, or with a writer that the user gave."""

from __future__ import annotations

import time
from typing import Any, Callable, Protocol

from ..board import events, records, skim
from ..writer.output import StepRecord
from ..writer.summary_writer import SummaryWriter, output_of
from .resume import Replaced, plan_restart


class Sink(Protocol):
    writer: Any
    folder: str

    def write(self, record: StepRecord) -> None: ...

    def restart(self, step: int, choose: Callable[[list[dict]], Replaced]) -> None:
        """Forget the points from `step` on, of the tags chosen from the folder's directives."""

    def close(self) -> None: ...


class OwnSink:
    def __init__(self, writer: SummaryWriter) -> None:
        self.writer, self._output = writer, output_of(writer)
        self.folder = self._output.folder

    def write(self, record: StepRecord) -> None:
        self._output.write(record)

    def restart(self, step: int, choose: Callable[[list[dict]], Replaced]) -> None:
        replaced, now = choose(skim.directives(self.folder)), time.time()
        plan = plan_restart(skim.between(self.folder, step), step, replaced)
        parts = [events.directive(now, {"restart": step, "tags": plan.tags})] if plan.tags else []
        if plan.to_write_again is not None:
            parts += [events.restart(now, step), *map(records.frame, plan.to_write_again)]
        self._output.append(b"".join(parts))

    def close(self) -> None:
        self.writer.close()


class ForeignSink:
    """Uses only what every SummaryWriter has, so there are no restarts, notes or layout."""

    def __init__(self, writer: Any, folder: str) -> None:
        self.writer, self.folder = writer, folder

    def write(self, record: StepRecord) -> None:
        writer, step = self.writer, record.step
        for tag, value in {**record.scalars, **record.non_finite()}.items():
            writer.add_scalar(tag, value, global_step=step)
        for tag, values in record.values.items():
            if record.histograms[tag].count:
                # Edges mean the same to every writer, and can't ask for petabytes as "auto" can.
                edges = record.histograms[tag].edges.tolist()
                writer.add_histogram(tag, values.finite_values(), global_step=step, bins=edges)
        for tag, text in record.texts.items():
            writer.add_text(tag, text, global_step=step)

    def restart(self, step: int, choose: Callable[[list[dict]], Replaced]) -> None:
        """Do nothing, as such a writer has no way to say it."""

    def close(self) -> None:
        """Do nothing, as the writer is the user's to close."""
