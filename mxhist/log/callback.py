"""LogMetricsCallback, the way in for everything that is logged during training."""

from __future__ import annotations

import copy
import functools
import inspect
import os
import sys
from typing import Any, Callable, Sequence

from .. import arguments as checks
from ..board.paths import inner_path, local_path
from ..models import adapt
from ..models.metrics import flattened
from ..models.symbolic.batches import read_batch
from ..runs.clock import Clock
from ..runs.record import Entry
from ..runs.stage import Destination
from ..watch.options import KINDS, Options
from ..watch.sampler import Roster, Sampler, Watcher
from .estimator import Fitting
from .metrics import Progress
from .nodes import NodeHistograms


class LogMetricsCallback:
    """Logs metrics, and makes the callbacks and watchers that log everything else.

    It stands in for `mx.contrib.tensorboard.LogMetricsCallback`. Steps count training batches, or
    epochs with `axis="epoch"`. `start_step` continues a run from that step, replacing what was
    logged after it. A `summary_writer` serves the root run, and stays yours to close.

        log = LogMetricsCallback("logs")
        module.fit(train, eval_data=val, batch_end_callback=log, eval_end_callback=log,
                   epoch_end_callback=log.node_histogram_visualization(), num_epoch=10)
    """

    def __init__(
        self,
        logging_dir: str | os.PathLike,
        prefix: str | None = None,
        *,
        axis: str = "batch",
        start_step: int | None = None,
        summary_writer: Any = None,
    ) -> None:
        if axis not in ("batch", "epoch"):
            raise ValueError(f"axis must be 'batch' or 'epoch', not {axis!r}")
        if summary_writer is not None and not hasattr(summary_writer, "add_scalar"):
            raise TypeError(f"summary_writer has no add_scalar: {summary_writer!r}")
        if start_step is not None:
            start_step = checks.whole_number("start_step", start_step, 0)
        self.prefix = prefix
        self._root = os.path.abspath(local_path(logging_dir))
        os.makedirs(self._root, exist_ok=True)
        if not os.access(self._root, os.W_OK | os.X_OK):
            raise PermissionError(f"the log folder {self._root} is not writable")
        self._clock = Clock(start_step, by_epoch=axis == "epoch")
        self._all_stages: dict[str, LogMetricsCallback] = {}
        self._become("", summary_writer)
        if start_step is not None:
            # Mark the restart now, before any other logger of this folder has written past it.
            self._destination.write(Entry(start_step))

    def _become(self, stage: str, summary_writer: Any = None) -> None:
        """Set up all that a stage doesn't share with the rest of its log."""
        self._stage, self._all_stages[stage] = stage, self
        self._destination = Destination(self._root, stage, self._clock, summary_writer)
        self._progress = Progress(self._destination, self._clock)
        self._roster = Roster()
        self._all_nodes: Callable[..., None] | None = None

    @property
    def step(self) -> int:
        """The first watcher's count of updates, or else the number of training batches."""
        return self._clock.step

    @property
    def summary_writer(self) -> Any:
        """The writer of this run, for images, text and anything else."""
        return self._destination.writer

    @summary_writer.setter
    def summary_writer(self, writer: Any) -> None:
        self._destination.given_writer = writer

    def __call__(self, param: Any, *epoch_end: Any) -> None:
        """Log a batch's or an evaluation's metrics, or at an epoch's end all node histograms."""
        if epoch_end:
            self._all_nodes = self._all_nodes or self.node_histogram_visualization()
            self._all_nodes(param, *epoch_end)
            return
        batch, prefix = read_batch(param), self._prefix(None)
        if not batch.is_evaluation:
            self._progress.trained(batch, prefix)
        elif self._progress.has_trained:
            self.stage("validation")._progress.evaluated(batch, prefix)
        else:
            self._progress.evaluated(batch, prefix)

    def node_histogram_visualization(
        self, prefix: str | None = None, node_names: Any = None, bins: Any = "auto"
    ) -> Callable[..., None]:
        """Return an epoch-end callback that logs a histogram of each selected parameter.

        It takes `(epoch, symbol, arg, aux)` or `(epoch, gluon_block)`, and its step is the epoch.

            module.fit(..., epoch_end_callback=log.node_histogram_visualization(None, "fc*"))
        """
        return NodeHistograms(self._destination, self._prefix(prefix), node_names, bins)

    def watch(
        self,
        model: Any,
        trainer: Any = None,
        *,
        every: int = 100,
        prefix: str | None = None,
        node_names: Any = None,
        bins: Any = "default",
        guard: bool = False,
        kinds: Sequence[str] = KINDS,
    ) -> Watcher:
        """Log a Module, or a Gluon net and its trainer, at step 0, step 1 and every `every` steps.

        With `guard`, any non-finite gradient raises NonFiniteError before it reaches the weights.

            log.watch(net, trainer, every=50, node_names="features.*")
        """
        options = Options.parse(every, self._prefix(prefix), node_names, bins, guard, kinds)
        return Watcher(self._start_sampler(model, trainer, options))

    def estimator_handler(self, **watch_options: Any) -> Any:
        """Return a handler that gives an Estimator `watch`, and training and validation metrics.

        It takes the options of `watch`, and `every="epoch"` for each epoch's last update.

            estimator.fit(train, val, epochs=5, event_handlers=[log.estimator_handler()])
        """
        from ..models.gluon.estimator import Handler

        given = inspect.signature(self.watch).bind(None, None, **watch_options)
        given.apply_defaults()
        by_epoch = given.kwargs["every"] == "epoch"
        every = sys.maxsize if by_epoch else given.kwargs["every"]
        prefix = self._prefix(given.kwargs["prefix"])
        options = Options.parse(**{**given.kwargs, "every": every, "prefix": prefix})
        start = functools.partial(self._replace_sampler, options=options)
        validation = self.stage("validation")._progress
        return Handler(Fitting(start, by_epoch, self._progress, validation, prefix))

    def log_metrics(self, metrics: Any, step: int | None = None) -> None:
        """Log an EvalMetric or a nested mapping of numbers, at `step` or else at `self.step`.

        With no watcher and no training batch to count, it advances the step itself.

            log.stage("validation").log_metrics({"loss": 0.3, "top": {"1": 0.9, "5": 0.99}})
        """
        numbers = list(flattened(metrics))
        step = None if step is None else checks.step_number(step)
        self._progress.log(numbers, step, self._prefix(None))

    def stage(self, name: str) -> LogMetricsCallback:
        """Return the same log in the sub-run `name`.

        Stages share one step count, and their equal tags share a chart.

            log.stage("adversarial").log_metrics({"accuracy": 0.4})
        """
        if not checks.text("a stage's name", name):
            raise ValueError("a stage's name can't be empty")
        path = "/".join(filter(None, (self._stage, inner_path(name))))
        if path not in self._all_stages:
            copy.copy(self)._become(path)
        return self._all_stages[path]

    def flush(self) -> None:
        """Needed only for a `summary_writer` of your own, as nothing else is ever queued."""
        for stage in self._family():
            stage._destination.flush()
        getattr(self._destination.given_writer, "flush", lambda: None)()

    def close(self) -> None:
        """Detach the watchers and close the files, those of stages too."""
        self.flush()
        for stage in self._family():
            for sampler in list(stage._roster.attached.values()):
                sampler.detach()
            stage._destination.close()

    def __enter__(self) -> LogMetricsCallback:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _family(self) -> list[LogMetricsCallback]:
        within = f"{self._stage}/" if self._stage else ""
        return [log for path, log in self._all_stages.items() if f"{path}/".startswith(within)]

    def _prefix(self, given: str | None) -> str:
        prefix = self.prefix if given is None else given
        return "" if prefix is None else str(prefix)

    def _start_sampler(self, model: Any, trainer: Any, options: Options) -> Sampler:
        sampler = Sampler(
            adapt(model, trainer),
            options,
            self._destination,
            self._clock,
            self._roster,
            resume=lambda epoch: self._progress.resume(epoch, model, self._prefix(None)),
        )
        self._clock.note_model(model)
        return sampler

    def _replace_sampler(self, model: Any, trainer: Any, options: Options) -> Sampler:
        """An Estimator's `fit` that ended in an exception has left its sampler behind."""
        earlier = self._roster.attached.get(options.prefix)
        if earlier is not None and earlier.model.subject is model:
            earlier.detach()
        return self._start_sampler(model, trainer, options)
