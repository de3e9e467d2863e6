"""The gradient norm of every step. It is read one step late, so that the loop doesn't wait."""

from __future__ import annotations

import dataclasses
import math
from typing import Callable

from ..health.spikes import StepNorm
from ..models.interface import Layer
from ..models.norms import Norms
from ..models.values import Values
from ..selection import Names
from ..stats.table import StepStatistics
from . import lateness
from .journal import Journal
from .quantities import Sample
from .schedule import Schedule


@dataclasses.dataclass
class _Step:
    norms: list[Norms]
    number: int
    inputs: list[tuple[str, Values]]
    is_sampled: bool

    def squares(self) -> dict[str, float]:
        return {name: square for each in self.norms for name, square in each.squares().items()}


class Recorder:
    """Holds no model, so that it can still catch up when the model is gone."""

    def __init__(
        self,
        journal: Journal,
        schedule: Schedule,
        new_sample: Callable[[], Sample],
        has_finite_weights: Callable[[], bool],
    ) -> None:
        self._journal, self._schedule = journal, schedule
        self._new_sample, self._has_finite_weights = new_sample, has_finite_weights
        self._norms: list[Norms] = []
        self._unread: list[_Step] = []

    def add(self, norms: Norms) -> None:
        """Take the gradients of one of the step's updaters."""
        self._norms.append(norms)

    def end_step(self, number: int, inputs: list[tuple[str, Values]], is_sampled: bool) -> None:
        if not self._norms:  # The reduction has failed, and 0 must not stand for "unknown".
            return
        self._unread.append(_Step(self._norms, number, inputs, is_sampled))
        self._norms = []
        lateness.note(self)

    def catch_up_if_alarming(self) -> None:
        """Before a pass, MXNet has nothing to do. So an ordinary step is logged after it."""
        norms = [math.sqrt(sum(step.squares().values())) for step in self._unread]
        if not all(map(self._journal.is_ordinary, norms)):
            self.catch_up()
        for step in self._unread:
            step.inputs = []  # Nothing will ask for them, and the pass needs the memory.

    def catch_up(self) -> None:
        while self._unread:
            with self._journal.notices.contain("the gradient norm"):
                lateness.forget(self)
                self._read(self._unread.pop(0))

    def _read(self, step: _Step) -> None:
        squares = step.squares()
        norm = math.sqrt(sum(squares.values()))
        is_finite = math.isfinite(norm)
        if math.isinf(norm) and not all(norms.is_exact for norms in step.norms):
            is_finite = self._has_finite_weights()  # Then only the float32 sum has overflowed.
        inputs: list[StepStatistics] = []

        def measure_inputs() -> StepStatistics:
            sample = self._new_sample()
            for name, values in step.inputs:
                sample.output("input", Layer(Names(name), "input"), values)
            inputs.append(sample.finish(step.number, ()))
            return inputs[0]

        record = StepNorm(step.number, norm, is_finite, squares, measure_inputs)
        wants_a_look = self._journal.write_norm(record)
        if wants_a_look and not step.is_sampled:
            self._schedule.sample_in(1)
            self._journal.write_inputs(inputs[0] if inputs else measure_inputs())
