"""The step count of a log, and where a resumed run picks it up."""

from __future__ import annotations

import dataclasses
import weakref
from typing import Any, Hashable, Iterable

from ..board.reader import Run

EPOCH_TAG = "progress/epoch"

_clock_of_model: weakref.WeakKeyDictionary[Any, Clock] = weakref.WeakKeyDictionary()


@dataclasses.dataclass
class Restart:
    """Steps from `step` on are done again. Each folder is told so once, at its next write."""

    step: int
    told: set[str] = dataclasses.field(default_factory=set)


class Clock:
    """Shared by a log and its stages. The first watcher drives it, or else the training batches."""

    def __init__(self, start_step: int | None, by_epoch: bool) -> None:
        self.by_epoch, self.starts_by_hand = by_epoch, start_step is not None
        self.start = self.step = start_step or 0
        self.restart: Restart | None = None
        if start_step is not None:
            self.restart = Restart(start_step + 1 if start_step and not by_epoch else start_step)
        self.resumed_epoch: int | None = None
        self.is_driven = self._was_watched = False
        self.watchers: list[int] = []  # By id, so that a model's clock doesn't keep it alive.
        self._occasion: Hashable = None
        self._writers: set[int] = set()
        self._models: weakref.WeakSet[Any] = weakref.WeakSet()

    def note_model(self, model: Any) -> None:
        if model is not None:
            self._models.add(model)
            _clock_of_model[model] = self

    def counting(self, model: Any) -> Clock | None:
        """Return the clock that counts `model`'s training: this one, or another log's."""
        return self if model in self._models else _clock_of_model.get(model)

    def drive(self) -> None:
        """Training takes over, so steps that `log_metrics` counted by itself no longer hold."""
        if not self.is_driven:
            self.is_driven, self.step = True, self.start

    def add_watcher(self, watcher: object, earlier_count: int | None) -> int:
        """Return its first step. It starts afresh, unless it carries on some earlier curves."""
        self.drive()
        if earlier_count is not None:
            step = earlier_count if self.watchers else self.step
        else:
            step = self.start if self._was_watched else self.step
        self.watchers.append(id(watcher))
        self._was_watched = True
        return step

    def tick(self, writer: object, occasion: Hashable) -> None:
        """Advance, unless another stage has just done so for the same occasion."""
        if occasion != self._occasion or id(writer) in self._writers:
            self.step += 1
            self._occasion, self._writers = occasion, set()
        self._writers.add(id(writer))

    def jump(self, step: int) -> None:
        self.step, self._occasion = step, None

    def resume(self, epoch: int, step: int, restart: Restart | None) -> None:
        self.resumed_epoch, self.start, self.restart = epoch, step, restart
        self.jump(step)

    def has_just_resumed(self, epoch: int) -> bool:
        return self.resumed_epoch == epoch and self.step <= self.start + 1


def step_before_epoch(runs: Iterable[Run], tag: str, epoch: int) -> int | None:
    """Return the last step logged before `epoch`, from the first run that records epochs."""
    for run in runs:
        tags = [tag] if tag in run.scalars else [t for t in run.scalars if t.endswith(EPOCH_TAG)]
        if tags:
            series = run.scalars[tags[0]]
            earlier = series.steps[series.values < epoch]
            return int(earlier[-1] if earlier.size else series.steps[0] - 1)
    return None


def last_step(run: Run) -> int:
    every_series = (*run.scalars.values(), *run.histograms.values())
    return max((int(series.steps[-1]) for series in every_series), default=0)
