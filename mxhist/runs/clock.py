"""The step count that a log shares with its stages."""

from __future__ import annotations

from typing import Any, Hashable

from ..process import shared
from .resume import Resume


class Clock:
    """Follows the first watcher that is attached, or the training batches, or `log_metrics`."""

    def __init__(self, by_epoch: bool, resume: Resume | None) -> None:
        self.by_epoch, self.resume = by_epoch, resume
        self.step = self.start
        #: The axes of the watchers that are attached, in the order of their coming.
        self.watchers: list[Any] = []
        #: What training has been seen: None, "batches" or "watchers".
        self.training: str | None = None
        self._last_tick: tuple[Hashable, set[object]] = (None, set())

    @classmethod
    def starting_at(cls, start_step: int | None, by_epoch: bool) -> Clock:
        if start_step is None:
            return cls(by_epoch, None)
        first_replaced = start_step + 1 if start_step and not by_epoch else start_step
        return cls(by_epoch, Resume(None, start_step, first_replaced))

    def __reduce__(self) -> Any:
        """A copy counts on by itself, and replaces nothing that the original has logged."""
        is_unused = self.step == self.start
        return Clock, (self.by_epoch, self.resume if is_unused else Resume(None, self.step, None))

    @property
    def start(self) -> int:
        return self.resume.step if self.resume else 0

    def note_model(self, model: Any) -> None:
        if model is not None and self not in (clocks := shared.clocks.setdefault(model, [])):
            clocks.append(self)

    def clock_for(self, model: Any) -> Clock | None:
        """Return the clock that counts `model`'s training: this one, or another log's."""
        clocks = [] if model is None else shared.clocks.get(model, [])
        return self if self in clocks else clocks[-1] if clocks else None

    def begin_training(self) -> None:
        """Steps that `log_metrics` has counted by itself no longer hold."""
        if self.training is None:
            self.training, self.step = "batches", self.start

    def add_watcher(self, axis: Any, is_new: bool) -> None:
        """Set the axis's first step. It starts afresh, unless it carries on some earlier curves."""
        self.begin_training()
        if is_new and self.training == "watchers":
            axis.step = self.start
        elif not self.watchers:
            axis.step = self.step
        self.training = "watchers"
        self.watchers.append(axis)

    def is_driven_by(self, axis: Any) -> bool:
        return self.watchers[:1] == [axis]

    def tick(self, stage: object, occasion: Hashable) -> None:
        """Advance, unless another stage has just done so for the same occasion."""
        if occasion != self._last_tick[0] or stage in self._last_tick[1]:
            self.step += 1
            self._last_tick = (occasion, set())
        self._last_tick[1].add(stage)

    def jump(self, step: int) -> None:
        self.step, self._last_tick = step, (None, set())

    def go_back(self, resume: Resume) -> None:
        self.resume = resume
        self.jump(resume.step)

    def has_just_resumed(self, epoch: int) -> bool:
        return (
            self.resume is not None and self.resume.epoch == epoch and self.step <= self.start + 1
        )
