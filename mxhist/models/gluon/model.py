"""The adapter for a Gluon block and its Trainer."""

from __future__ import annotations

import re
from typing import Any, Callable, Iterable

import mxnet as mx
import numpy as np

from ..arrays import as_numpy, summed
from ..interface import Listener, Model, Names, Parameter, Site
from ..rates import Rates
from .passes import Passes


class GluonModel(Model):
    """A parameter's source is the Gluon Parameter."""

    def __init__(self, net: Any, trainer: Any) -> None:
        super().__init__(net)
        if trainer is not None and not isinstance(trainer, mx.gluon.Trainer):
            raise TypeError(f"trainer must be a gluon.Trainer, not {type(trainer).__name__}")
        self._trainer: Any = trainer
        self.has_optimizer = trainer is not None
        self._passes = Passes(net, self._patches)
        self._rates = Rates(trainer)
        self._indices = {id(p): i for i, p in enumerate(trainer._params)} if trainer else {}
        if trainer and not any(id(each.source) in self._indices for each in self.parameters()):
            raise ValueError("the trainer holds none of this net's parameters")
        self._reducing_only = False  # Inside `allreduce_grads()`, which `update()` will follow.
        self._reduced = False  # Each device holds the sum over all of them.
        self._announced = False

    def name(self) -> str:
        name, kind = self.subject.name, self.subject._alias()
        return kind if re.fullmatch(rf"({re.escape(kind)}\d+)?", name) else name

    def attach(self, listener: Listener) -> None:
        self._listener = listener
        self._passes.attach(listener)
        if self._trainer is not None:
            self._patches.add(self._trainer, "allreduce_grads", self._reduce_only)
            self._patches.add(self._trainer, "_allreduce_grads", self._reduce)
            self._patches.add(self._trainer, "_update", self._update)

    def detach(self) -> None:
        self._passes.attach(None)
        super().detach()

    def parameters(self) -> list[Parameter]:
        self._passes.refresh()
        return self._passes.tree.parameters

    def layer_names(self) -> list[Names]:
        return self._passes.tree.layer_names()

    def value(self, parameter: Parameter) -> np.ndarray | None:
        source = parameter.source
        if source._data is None:
            return None
        if source._stype == "default" or source._trainer is None:
            return as_numpy(source._data[0])
        # A sparse weight lives in the kvstore. `row_sparse_data` would overwrite the local rows.
        with mx.autograd.pause():
            return as_numpy(source._reduce())

    def when_initialized(self, parameter: Parameter, action: Callable[[], None]) -> None:
        pending = [action]

        def initialize(finish: Callable[[], None]) -> None:
            finish()
            if pending:
                pending.pop()()

        if parameter.source._deferred_init:
            self._patches.add(parameter.source, "_finish_deferred_init", initialize)
        else:
            action()

    def is_trained(self, parameter: Parameter) -> bool:
        return id(parameter.source) in self._indices and parameter.source._grad is not None

    def gradient(self, parameter: Parameter) -> np.ndarray | None:
        source = parameter.source
        if not self.is_trained(parameter) or not any(data._fresh_grad for data in source._data):
            return None
        return summed(source._grad[:1] if self._reduced else source._grad)

    def gradient_scale(self, parameter: Parameter) -> float:
        return float(self._trainer._optimizer.rescale_grad)

    def forgives_overflow(self) -> bool:
        # Once the scale is down to 1, scaling is not the cause.
        scaler = getattr(self._trainer, "_amp_loss_scaler", None)
        return scaler is not None and scaler.loss_scale > 1

    def learning_rates(self) -> dict[str, float]:
        trained = list(filter(self.is_trained, self.parameters()))
        rates = self._rates.of([self._indices[id(each.source)] for each in trained])
        return {each.names.name: rate for each, rate in zip(trained, rates)}

    def output_names(self, sites: Iterable[Site]) -> dict[str, list[Site]]:
        sites = list(sites)
        groups = super().output_names(sites)
        by_key = {site.key: site for site in sites if site.key is not None}
        if by_key:
            for name, key in self._passes.symbol_names().items():
                if key in by_key:
                    groups.setdefault(name, []).append(by_key[key])
        return groups

    def _reduce_only(self, allreduce_grads: Callable[[], None]) -> None:
        self._reducing_only = True
        try:
            allreduce_grads()
        finally:
            self._reducing_only = False
        self._reduced = self._trainer._kvstore is not None

    def _reduce(self, reduce: Callable[[], None]) -> None:
        """In `step()`, this is the last moment at which a kvstore has touched nothing."""
        self._reduced = self._announced = False
        if self._reducing_only:
            reduce()
            return
        try:
            self._listener.before_update()
            reduce()
        except BaseException:
            self._listener.after_update(False)
            raise
        self._announced = True

    def _update(self, update: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        applied = False
        try:
            if not self._announced:
                self._listener.before_update()
            update(*args, **kwargs)
            with self._listener.notices.contain("learning rates"):
                self._rates.count_update()
            scaler = self._trainer._amp_loss_scaler if self.forgives_overflow() else None
            applied = scaler is None or scaler._next_loss_scale >= scaler.loss_scale
        finally:
            self._reduced = self._announced = False
            self._listener.after_update(applied)
