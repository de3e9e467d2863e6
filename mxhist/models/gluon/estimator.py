"""An event handler for `gluon.contrib.estimator`."""

from __future__ import annotations

import functools
import re
from typing import Any, Callable, Protocol

from mxnet.gluon.contrib import estimator as api

from ..introspection import locals_of_caller_with
from ..metrics import Reading, readings_of
from ..patching import Patches
from ..symbolic.batches import Batch


class FitListener(Protocol):
    """What hears of an estimator's progress."""

    def begin(self, net: Any, trainer: Any) -> None: ...
    def resume(self, net: Any, epoch: int, step: int | None) -> None: ...
    def begin_epoch(self, batches: int) -> None: ...
    def trained(self, batch: Batch) -> None: ...
    def validated(self, batch: Batch) -> None: ...
    def end(self) -> None: ...


class Handler(api.TrainBegin, api.EpochBegin, api.BatchEnd, api.EpochEnd, api.TrainEnd):
    """Runs after the update (priority -2000), and after metrics and validation (-1000)."""

    priority = 0

    def __init__(self, fitting: FitListener) -> None:
        self._fitting = fitting
        self._patches = Patches()
        self._epoch, self._validated = -1, False

    def __reduce__(self) -> Any:
        return Handler, (self._fitting,)

    def train_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        self._patches.remove()
        self._epoch, self._validated = -1, False
        self._fitting.begin(estimator.net, estimator.trainer)
        self._patches.add(estimator.batch_processor, "evaluate_batch", self._note_validation)

    def epoch_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        # `fit` tells its handlers nothing of the data or each other, so look in its frame.
        scope = locals_of_caller_with("train_data")
        for other in scope.get("event_handlers", ()) if self._epoch < 0 else ():
            if getattr(other, "resume_from_checkpoint", False) and other.trained_epoch >= 0:
                self._epoch = other.trained_epoch
                step = other.trained_batch + 1 if estimator.max_batch else None
                self._fitting.resume(estimator.net, self._epoch + 1, step)
        self._epoch += 1
        try:
            batches = len(scope.get("train_data", [None]))
        except TypeError:  # A sampler of unknown length: the epoch's first update will do.
            batches = 1
        self._fitting.begin_epoch(batches)

    def batch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        losses = kwargs["loss"] if isinstance(kwargs["loss"], list) else [kwargs["loss"]]
        samples = sum(loss.shape[0] for loss in losses if loss.shape)
        readings = functools.partial(_unprefixed, estimator.train_metrics)
        self._fitting.trained(Batch(self._epoch, readings, size=samples))
        self.epoch_end(estimator)

    def epoch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        if self._validated:
            self._validated = False
            readings = functools.partial(_unprefixed, estimator.val_metrics)
            self._fitting.validated(Batch(self._epoch, readings, model=estimator.net))

    def train_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        self._patches.remove()
        self._fitting.end()

    def _note_validation(self, evaluate: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self._validated = True
        return evaluate(*args, **kwargs)


def _unprefixed(metrics: list[Any]) -> list[Reading]:
    """Return the estimator's metrics without its prefixes, so that both stages share a chart."""
    readings = (reading for metric in metrics for reading in readings_of(metric))
    return [r._replace(name=re.sub("^(training|validation) ", "", r.name)) for r in readings]
