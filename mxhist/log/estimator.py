"""What an Estimator's handler logs: a watcher for each `fit`, and the metrics of both stages."""

from __future__ import annotations

import dataclasses
from typing import Any, Callable

from ..models.symbolic.batches import Batch
from ..watch.sampler import Sampler
from .metrics import Metrics


@dataclasses.dataclass
class Fitting:
    start_sampler: Callable[[Any, Any], Sampler]
    samples_epochs: bool
    training: Metrics
    validation: Metrics
    prefix: str
    on_start: Callable[[Sampler], None] | None
    _sampler: Sampler = dataclasses.field(init=False)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_sampler"}

    def begin(self, net: Any, trainer: Any) -> None:
        self._sampler = self.start_sampler(net, trainer)
        if self.on_start is not None:
            self.on_start(self._sampler)

    def resume(self, net: Any, epoch: int, step: int | None) -> None:
        self.training.resume(epoch, net, self.prefix, step)
        self._sampler.note_resume(epoch)

    def begin_epoch(self, batches: int) -> None:
        if self.samples_epochs:
            self._sampler.schedule.sample_in(batches)

    def trained(self, batch: Batch) -> None:
        self.training.trained(batch, self.prefix)

    def validated(self, batch: Batch) -> None:
        self.validation.evaluated(batch, self.prefix)

    def end(self) -> None:
        self._sampler.detach()
