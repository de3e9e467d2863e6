"""Puts one stage's metrics on the log's count of steps."""

from __future__ import annotations

import collections
import itertools
import time
from typing import Any

from ..health.checkup import metric_finding
from ..models.arrays import as_number
from ..models.metrics import metric_values
from ..models.symbolic.batches import Batch
from ..notices import Notices
from ..runs.axis import Axis
from ..runs.resume import Resume, step_before_epoch
from ..runs.stage import Stage
from ..stats import tags
from ..stats.curves import Curve
from ..writer.output import StepRecord

_STAYS = 3  # After so many non-finite points in a row, a metric gets a warning.


class Metrics:
    def __init__(self, stage: Stage) -> None:
        self._stage, self._clock = stage, stage.clock
        self._notices = Notices()
        self._last_epoch: int | None = None
        self._last_batch_time = 0.0

    @property
    def has_trained(self) -> bool:
        return self._last_epoch is not None

    def trained(self, batch: Batch, prefix: str) -> None:
        clock, now = self._clock, time.time()
        self._stage.note_training()
        if not clock.watchers:
            if batch.resumes:
                self.resume(batch.epoch, batch.model, prefix)
            clock.begin_training()
            clock.tick(self, batch.identity)
        clock.note_model(batch.model)

        numbers = [*self._values_in(batch), (tags.EPOCH, batch.epoch)]
        began = batch.began or (self._last_batch_time if batch.epoch == self._last_epoch else now)
        if batch.size and now > began:
            numbers.append((tags.SPEED, batch.size / (now - began)))
        self._last_epoch, self._last_batch_time = batch.epoch, now
        self.write(batch.epoch if clock.by_epoch else clock.step, numbers, prefix, clock.resume)
        self._mark_watchers(batch.epoch)

    def evaluated(self, batch: Batch, prefix: str) -> None:
        """Write at the step that the model's training has reached, whichever log counts it."""
        own, training = self._clock, self._clock.clock_for(batch.model)
        step = batch.epoch if training is None or own.by_epoch else training.step
        counts_alike = training is not None and training.by_epoch == own.by_epoch
        resume = training.resume if training and counts_alike else None
        self.write(step, self._values_in(batch), prefix, resume or own.resume)

    def log(self, numbers: list[tuple[str, float]], step: int | None, prefix: str) -> None:
        clock = self._clock
        if clock.training is None:
            if step is None:
                clock.tick(self, "log_metrics")
            else:
                clock.jump(step)
        self.write(clock.step if step is None else step, numbers, prefix, clock.resume)
        if step is not None:
            self._mark_watchers(step)

    def resume(self, epoch: int, model: Any, prefix: str, step: int | None = None) -> None:
        """Go back to the end of the epoch before `epoch`, unless the count is there already.

        `step` is where that is, if the caller knows.
        """
        clock, other = self._clock, self._clock.clock_for(model)
        self._stage.note_training()
        repeats = self._last_epoch is not None and epoch <= self._last_epoch
        has_begun = clock.training is not None and clock.step > clock.start
        is_by_hand = clock.resume is not None and clock.resume.epoch is None
        if not repeats and (is_by_hand or has_begun):
            return
        with self._notices.contain("from where the last run stopped"):
            if other and other is not clock and other.resume and other.has_just_resumed(epoch):
                is_same = other.by_epoch == clock.by_epoch
                resume = other.resume if is_same else self._find(epoch, prefix, step)
            else:
                resume = self._find(epoch, prefix, step)
            if resume.first_replaced is not None or clock.watchers:
                clock.go_back(resume)
                self.follow(prefix)

    def follow(self, prefix: str) -> None:
        """Forget the metrics that the log's resume does again."""
        Axis.of(self._stage, "metrics", prefix).follow(self._clock.resume)

    def write(
        self, step: int, numbers: list[tuple[str, Any]], prefix: str, resume: Resume | None
    ) -> None:
        axis, record = Axis.of(self._stage, "metrics", prefix), StepRecord(step)
        seen: collections.Counter[str] = collections.Counter()
        with self._notices.contain("metrics"):
            for name, value in numbers:
                with self._notices.contain(f"the metric {name}"):
                    name, number = str(name), as_number(value)
                    tag = axis.user_tag(name, "scalar", seen[name])
                    record.scalars[tag] = number
                    self._follow_curve(step, prefix, tag, number)
                    seen[name] += 1
            axis.follow(resume)
            axis.write(record)

    def _follow_curve(self, step: int, prefix: str, tag: str, value: float) -> None:
        curves = self._stage.curves.setdefault(prefix, {})
        curve = curves.get(tag) or curves.setdefault(tag, Curve())
        curve.add(step, value)
        if curve.non_finite == _STAYS and (finding := metric_finding(tag, curve)):
            self._notices.warn(("non-finite", tag), finding.message)

    def warn_of_non_finite(self) -> None:
        """At the end, a metric has stayed non-finite however few its last points are."""
        for curves in self._stage.curves.values():
            for finding in filter(None, itertools.starmap(metric_finding, curves.items())):
                self._notices.warn(("non-finite", finding.name), finding.message)

    def _find(self, epoch: int, prefix: str, step: int | None) -> Resume:
        clock = self._clock
        if clock.by_epoch:
            return Resume(epoch, clock.step, epoch)
        if step is None:
            step = step_before_epoch(self._stage.all_folders(), prefix, epoch)
        return Resume(epoch, clock.step, None) if step is None else Resume(epoch, step, step + 1)

    def _mark_watchers(self, epoch: int) -> None:
        """Watchers count updates, so a log of epochs has to note where they stand."""
        for axis in self._clock.watchers if self._clock.by_epoch else ():
            axis.mark(epoch)

    def _values_in(self, batch: Batch) -> list[tuple[str, Any]]:
        with self._notices.contain("metrics"):
            return [] if batch.metric is None else metric_values(batch.metric)
        return []
