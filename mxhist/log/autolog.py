"""`autolog`: a watcher, metrics and the loss for each net that trains, with no edit to the loop."""

from __future__ import annotations

import itertools
import re
import sys
import weakref
from typing import Any

from ..arguments import Path
from ..board.events import clean_tag
from ..health.finding import Finding
from ..models import adapt, builds, supported_mxnet
from ..models.importing import WhenImported
from ..notices import Notices
from ..process import shared
from ..watch.watcher import Watcher
from .callback import LogMetricsCallback
from .loss import Loss


def autolog(logging_dir: Path, **watch_options: object) -> LogMetricsCallback:
    """Watch each net that trains from now on: in a Gluon loop, an Estimator or a Module.

    The first net has no prefix, and later ones are called after their class. A net that you watch
    yourself is left alone. Closing the log that is returned puts MXNet back as it was.

    Args:
        logging_dir: A local folder, which is made if need be.
        watch_options: Those of `LogMetricsCallback.watch`, such as `every` and `guard`.

    Example:
        mxhist.autolog("logs", every=50)
        estimator.train(dataset)  # In any library.
    """
    return AutoLog(logging_dir, watch_options)


class AutoLog(LogMetricsCallback):
    """It is the first net's log. Each later net gets one of its own, to count its own steps."""

    def __init__(self, logging_dir: Path, watch_options: dict[str, Any]) -> None:
        options = dict(watch_options)
        super().__init__(logging_dir, options.pop("prefix", None))
        self._options(options)
        supported_mxnet()
        if shared.autolog is not None:  # As when a notebook's cell is run again.
            shared.autolog.close()
        self._nets = shared.autolog = _Nets(self, options)

    def __reduce__(self) -> Any:
        return LogMetricsCallback, (self._stage.root, self.prefix)

    def flush(self) -> None:
        self._nets.flush()
        super().flush()

    def close(self) -> None:
        self._nets.close()
        super().close()


def findings_of(log: AutoLog) -> list[tuple[str, Finding]] | None:
    """Return the findings with their nets' prefixes, or None if no net has trained."""
    watchers = log._nets.watchers()
    return [(prefix, each) for prefix, w in watchers for each in w.findings] if watchers else None


class _Nets:
    """Hears from a Discovery."""

    def __init__(self, first_log: LogMetricsCallback, options: dict[str, Any]) -> None:
        self.notices, self._options = Notices(), options
        self._first_log, self._discovery = first_log, None
        self._logs: list[LogMetricsCallback] = []
        self._log_of: weakref.WeakKeyDictionary[Any, LogMetricsCallback] = (
            weakref.WeakKeyDictionary()
        )
        self._samplers: weakref.WeakKeyDictionary[Any, weakref.ref] = weakref.WeakKeyDictionary()
        self._left_alone: weakref.WeakSet[Any] = weakref.WeakSet()
        self._loss = Loss()
        self._import = WhenImported(self._start)

    def _start(self) -> None:
        if problem := builds.unsupported(sys.modules["mxnet"]):
            self.notices.warn("version", problem)
            return
        from ..models.discovery import Discovery

        self._discovery = Discovery(self)  # type: ignore[assignment]

    def watchers(self) -> list[tuple[str, Watcher]]:
        return [pair for log in self._logs for pair in log._watchers.items()]

    def flush(self) -> None:
        self._loss.catch_up()
        for log in self._logs[1:]:
            log.flush()

    def close(self) -> None:
        self._import.cancel()
        if self._discovery is not None:
            self._discovery.remove()
        self._loss.catch_up()
        for log in self._logs[1:]:
            log.close()
        if shared.autolog is self:
            shared.autolog = None
            LogMetricsCallback.close(self._first_log)

    def found(self, model: Any) -> None:
        with shared.lock:
            if model not in self._left_alone and model not in self._samplers:
                if self._is_watched(model):
                    self._left_alone.add(model)
                    return
                log = self._log_for(model)
                sampler = log._start_sampler(model, "auto", log._options(self._options))
                self._samplers[model] = weakref.ref(sampler)
                self._loss.follow(sampler, log)

    def found_loose(self, block: Any) -> None:
        if self._options.get("guard"):
            log = self._log_for(block)
            options = {**self._options, "kinds": ["parameters", "gradients"]}
            log._start_sampler(block, "auto", log._options(options))

    def give_way(self, model: Any) -> None:
        """The script is about to watch `model` itself."""
        for net, reference in list(self._samplers.items()):
            if (sampler := reference()) is not None and sampler.model.covers(model):
                sampler.detach()
                del self._samplers[net]

    def callbacks_for(self, module: Any) -> dict[str, Any]:
        self.found(module)
        if module not in self._samplers:
            return {}
        log, names = self._log_of[module], self._options.get("node_names")
        nodes = log.node_histogram_visualization(node_names=names)
        return {"batch_end_callback": log, "eval_end_callback": log, "epoch_end_callback": nodes}

    def handler_for(self, net: Any, handlers: list[Any]) -> Any:
        from ..models.gluon.estimator import Handler

        self.give_way(net)
        if self._is_watched(net) or any(isinstance(each, Handler) for each in handlers):
            return None
        log = self._log_for(net)
        return log._estimator_handler(
            self._options, lambda sampler: self._loss.follow(sampler, log)
        )

    def backward(self, total: Any, count: int) -> None:
        self._loss.add(total, count)

    def _is_watched(self, model: Any) -> bool:
        samplers = list(shared.samplers)
        if any(sampler.model.covers(model) for sampler in samplers):
            return True
        # A script that watches a part of this net has made its choice too.
        ours, whole = [reference() for reference in self._samplers.values()], adapt(model)
        return any(each not in ours and whole.covers(each.model.subject) for each in samplers)

    def _log_for(self, model: Any) -> LogMetricsCallback:
        if model not in self._log_of:
            first, taken = self._first_log, {log.prefix for log in self._logs}
            name = re.sub("^(hybrid)?sequential$", "net", clean_tag(adapt(model).name()))
            name = "-".join(filter(None, [first.prefix, name]))
            numbered = (f"{name}_{number}" for number in itertools.count(2))
            prefix = next(each for each in itertools.chain([name], numbered) if each not in taken)
            is_free = not self._logs and not first._watchers
            if not (self._logs or is_free):
                self._logs.append(first)
            self._logs.append(first if is_free else LogMetricsCallback(first._stage.root, prefix))
            self._log_of[model] = self._logs[-1]
        return self._log_of[model]
