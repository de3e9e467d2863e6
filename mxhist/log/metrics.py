"""Puts one stage's metrics on the step axis."""

from __future__ import annotations

import time
from typing import Any

from ..models.arrays import as_number
from ..models.metrics import metric_values
from ..models.symbolic.batches import Batch
from ..notices import Notices
from ..runs.clock import EPOCH_TAG, Clock, Restart, last_step, step_before_epoch
from ..runs.stage import Destination


class Progress:
    def __init__(self, destination: Destination, clock: Clock) -> None:
        self._destination, self._clock = destination, clock
        self._notices = Notices()
        self._last_epoch: int | None = None
        self._last_batch_time = 0.0

    @property
    def has_trained(self) -> bool:
        return self._last_epoch is not None

    def trained(self, batch: Batch, prefix: str) -> None:
        clock, now = self._clock, time.time()
        self._destination.note_training()
        if not clock.watchers:
            if batch.resumes:
                self.resume(batch.epoch, batch.model, prefix)
            clock.drive()
            clock.tick(self, batch.identity)
        clock.note_model(batch.model)

        numbers = [*self._metrics(batch), (EPOCH_TAG, batch.epoch)]
        began = batch.began or (self._last_batch_time if batch.epoch == self._last_epoch else now)
        if batch.size and now > began:
            numbers.append(("speed/samples_per_second", batch.size / (now - began)))
        self._last_epoch, self._last_batch_time = batch.epoch, now
        self._write(batch.epoch if clock.by_epoch else clock.step, numbers, prefix)

    def evaluated(self, batch: Batch, prefix: str) -> None:
        """Write at the step that the model's training has reached, whichever log counts it."""
        clock = self._clock.counting(batch.model)
        if clock is None or self._clock.by_epoch:
            restart = clock.restart if clock and clock.by_epoch else None
            self._write(batch.epoch, self._metrics(batch), prefix, restart)
        else:
            self._write(clock.step, self._metrics(batch), prefix, clock.restart)

    def log(self, numbers: list[tuple[str, float]], step: int | None, prefix: str) -> None:
        clock = self._clock
        if not clock.is_driven:
            if step is None:
                clock.tick(self, "log_metrics")
            else:
                clock.jump(step)
        self._write(clock.step if step is None else step, numbers, prefix)

    def resume(self, epoch: int, model: Any, prefix: str) -> None:
        """Go back to the end of the epoch before `epoch`, unless the count is there already."""
        clock, other = self._clock, self._clock.counting(model)
        self._destination.note_training()
        repeats = self._last_epoch is not None and epoch <= self._last_epoch
        has_begun = clock.is_driven and clock.step > clock.start
        if not repeats and (clock.starts_by_hand or has_begun):
            return
        if other is not None and other is not clock and other.has_just_resumed(epoch):
            clock.resume(epoch, other.start, other.restart)
            return
        with self._notices.contain("from where the last run stopped"):
            runs = self._destination.earlier_runs
            tag = self._destination.entry(0, prefix).tag(EPOCH_TAG)
            step = None if clock.by_epoch else step_before_epoch(runs(), tag, epoch)
            if step is not None:
                clock.resume(epoch, step, Restart(step + 1))
            elif clock.watchers:  # Nothing says where that epoch ended, so nothing is replaced.
                clock.resume(epoch, last_step(next(runs())), None)
            elif clock.by_epoch:
                clock.resume(epoch, clock.step, Restart(epoch))

    def _metrics(self, batch: Batch) -> list[tuple[str, Any]]:
        with self._notices.contain("metrics"):
            return [] if batch.metric is None else metric_values(batch.metric)
        return []

    def _write(
        self, step: int, numbers: list[tuple[str, Any]], prefix: str, restart: Restart | None = None
    ) -> None:
        entry = self._destination.entry(step, prefix)
        for name, value in numbers:
            with self._notices.contain(f"the metric {name}"):
                entry.add_scalar(str(name), as_number(value))
        self._destination.write(entry, restart)
