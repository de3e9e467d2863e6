"""What an Estimator's handler logs: a watcher for each `fit`, and the metrics of both stages."""

from __future__ import annotations

import dataclasses
from typing import Any, Callable

from ..models.symbolic.batches import Batch
from ..watch.sampler import Sampler
from .metrics import Progress


@dataclasses.dataclass
class Fitting:
    start_sampler: Callable[[Any, Any], Sampler]
    samples_epochs: bool
    training: Progress
    validation: Progress
    prefix: str
    _sampler: Sampler = dataclasses.field(init=False)

    def begin(self, net: Any, trainer: Any) -> None:
        self._sampler = self.start_sampler(net, trainer)

    def begin_epoch(self, batches: int) -> None:
        if self.samples_epochs:
            self._sampler.sample_after(batches)

    def trained(self, batch: Batch) -> None:
        self.training.trained(batch, self.prefix)

    def validated(self, batch: Batch) -> None:
        self.validation.evaluated(batch, self.prefix)

    def end(self) -> None:
        self._sampler.detach()
