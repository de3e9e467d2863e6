"""The adapter for Module, BucketingModule and SequentialModule."""

from __future__ import annotations

import functools
import inspect
import os
import re
import sys
import weakref
from typing import Any, Callable, Iterator, Mapping

import mxnet as mx
import numpy as np

from ...selection import Names
from ...signals import Held
from .. import workers
from ..interface import Listener, Model, Parameter, Pass, Updater
from ..patching import Patches
from ..rates import Rates
from ..replay import Replay
from ..values import Gradient, Table, Values
from .graph import Graph
from .replay import replay_module
from .wiring import Wiring

FIT_SIGNATURE = inspect.signature(mx.mod.BaseModule.fit)


class ModulePass(Pass):
    """`data` and `labels` hold the whole batch, also when it came in slices for each device."""

    def __init__(self, module: Any, training: bool, data: list[Any], labels: list[Any]) -> None:
        self.source, self.training, self.data, self.labels = module, training, data, labels
        self.leaves = leaves(module)

    def inputs(self) -> dict[str, Values]:
        return dict(zip(self.leaves[0].data_names, map(Values, _joined(self.data))))

    def result(self) -> None:
        """Return nothing, since the layer before the loss operator is read like any other."""

    def copy(self) -> ModulePass:
        copies = ([each.copy() for each in _joined(part)] for part in (self.data, self.labels))
        return ModulePass(self.source, self.training, *copies)


class ModuleModel(Model):
    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self._wirings: weakref.WeakKeyDictionary[Any, Wiring] = weakref.WeakKeyDictionary()
        self._parameters: dict[Any, tuple[Any, list[Parameter]]] = {}
        self._updater = _Optimizers(self)
        self._begin_epoch = 0

    def name(self) -> str:
        first_output = next(iter(self.subject.output_names), "module")
        return re.sub(r"_output\d*$", "", first_output)

    def attach(self, listener: Listener) -> None:
        self._listener = listener
        self._patches.add(self.subject, "fit", self._fit)
        self._patches.add(self.subject, "forward", self._forward)
        self._patches.add(self.subject, "update", self._update)

    def parameters(self) -> list[Parameter]:
        found: dict[str, Parameter] = {}
        for leaf in leaves(self.subject, with_default_bucket=True):
            if self._parameters.get(leaf, (None,))[0] is not leaf._exec_group:
                self._parameters[leaf] = leaf._exec_group, self.wiring(leaf).parameters(leaf)
            for parameter in self._parameters[leaf][1]:
                found.setdefault(parameter.names.name, parameter)
        return list(found.values())

    def parameter_names(self) -> list[str]:
        module = self.subject
        if isinstance(module, mx.mod.Module):
            return module._param_names + module._aux_names
        return super().parameter_names()

    def layer_names(self) -> list[Names]:
        wirings = map(self.wiring, leaves(self.subject, with_default_bucket=True))
        return [site.layers[0].names for wiring in wirings for site in wiring.sites.values()]

    def value(self, parameter: Parameter) -> Values | None:
        leaf, place = parameter.source
        trained, statistics = leaf._exec_group.param_arrays, leaf._exec_group.aux_arrays
        array = (trained[place] if place < len(trained) else statistics[place - len(trained)])[0]
        if leaf._update_on_kvstore and array.stype == "row_sparse":
            pull, name = leaf._kvstore.row_sparse_pull, parameter.names.name
            return Table(array, lambda out, rows: pull(name, out, row_ids=rows))
        return Values(array)

    def is_frozen(self, parameter: Parameter) -> bool:
        leaf, place = parameter.source
        gradients = leaf._exec_group.grad_arrays or []
        return place >= len(gradients) or gradients[place][0] is None

    def updaters(self) -> list[Updater]:
        return [self._updater]

    def accumulates(self, parameter: Parameter) -> bool:
        return parameter.source[0]._exec_group.grad_req.get(parameter.names.name) == "add"

    def stored_gradient(self, parameter: Parameter) -> Values | None:
        leaf, place = parameter.source
        array = leaf._exec_group.grad_arrays[place][0]
        return Values(array) if array.stype == "default" else None

    def settings(self) -> dict[str, dict[str, float]]:
        found: dict[str, dict[str, float]] = {}
        for leaf in leaves(self.subject):
            for statistic, figures in self.wiring(leaf).graph.settings.items():
                found.setdefault(statistic, {}).update(figures)
        return found

    def replay(self, forward: Any) -> Replay:
        graphs = [(leaf, self.wiring(leaf).graph) for leaf in forward.leaves]
        return replay_module(graphs, forward.data, forward.labels)

    def save(self, folder: str, forward: Any) -> None:
        saved = {}
        for parameter in self.parameters():
            group = "aux" if parameter.role == "statistic" else "arg"
            saved[f"{group}:{parameter.names.name}"] = getattr(self.value(parameter), "array", None)
        mx.nd.save(os.path.join(folder, "parameters.params"), saved)
        if forward is not None:
            first, last = forward.leaves[0], forward.leaves[-1]
            inputs = [*zip(first.data_names, forward.data), *zip(last.label_names, forward.labels)]
            mx.nd.save(os.path.join(folder, "inputs.nd"), dict(inputs))
            if first is last:
                first.symbol.save(os.path.join(folder, "symbol.json"))

    def wiring(self, leaf: Any) -> Wiring:
        if leaf not in self._wirings:
            self._wirings[leaf] = Wiring(leaf)
        return self._wirings[leaf]

    def _fit(self, fit: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        # The listener hears of it at the first pass, when the kvstore exists and the rank is known.
        by_position = dict(zip(list(FIT_SIGNATURE.parameters)[1:], args))
        self._begin_epoch = {**by_position, **kwargs}.get("begin_epoch", 0)
        return fit(*args, **kwargs)

    def _forward(
        self, forward: Callable[..., Any], data_batch: Any, is_train: Any = None, **more: Any
    ) -> Any:
        module, listener = self.subject, self._listener
        run = functools.partial(forward, data_batch, is_train=is_train, **more)
        if not (module.binded and module.params_initialized):
            return run()  # For MXNet to give its own error.
        if isinstance(module, mx.mod.BucketingModule):
            shapes = (data_batch.provide_data, data_batch.provide_label)
            module.switch_bucket(data_batch.bucket_key, *shapes)  # As `forward` is about to.
        parts = leaves(module)
        training = any(leaf.for_training for leaf in parts) if is_train is None else bool(is_train)
        if training and self._begin_epoch:
            epoch, self._begin_epoch = self._begin_epoch, 0
            listener.resume(epoch)

        this = ModulePass(module, training, *_arrays_in(data_batch))
        result = self._read(this, run) if listener.begin_pass(this) else run()
        if this.kept is not None:
            groups = parts[-1]._exec_group.execs
            this.kept.outputs = [output.copy() for each in groups for output in each.outputs]
        listener.end_pass(this)
        return result

    def _read(self, this: ModulePass, run: Callable[[], Any]) -> Any:
        """The executors are read one level down, since `forward` replaces them for a new shape."""
        patches = Patches()
        with Held():
            try:
                if any(len(leaf._exec_group.execs) > 1 for leaf in this.leaves):
                    self.backlog.begin_pass("all", 1)
                for leaf in this.leaves:
                    read = functools.partial(self._read_group, leaf, leaf is this.leaves[0])
                    patches.add(leaf._exec_group, "forward", read)
                return run()
            finally:
                patches.remove()
                self.backlog.release()  # One call has queued the passes of all devices.

    def _read_group(self, leaf: Any, is_first: bool, forward: Callable[..., None], *a: Any) -> None:
        wiring, run = None, functools.partial(forward, *a)
        with self._listener.notices.contain("activations"):
            wiring = self.wiring(leaf)
        if wiring is None:
            run()
        else:
            wiring.read(leaf._exec_group, run, self._listener, self.backlog, is_first)

    def _update(self, update: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if not self.subject.optimizer_initialized:
            return update(*args, **kwargs)
        applied = False
        try:
            self._listener.before_update(self._updater)
            result = update(*args, **kwargs)
            applied = True
            with self._listener.notices.contain("learning rates"):
                self._updater.count_update()
        finally:
            self._listener.after_update(self._updater, applied)
        return result


class _Optimizers(Updater):
    """Buckets share an optimizer, and the members of a SequentialModule may each have one."""

    def __init__(self, model: ModuleModel) -> None:
        self._model = model
        self._rates: dict[Any, Rates] = {}

    def parameters(self) -> list[Parameter]:
        model, running = self._model, leaves(self._model.subject)
        return [p for p in model.parameters() if p.source[0] in running and not model.is_frozen(p)]

    def gradients(self) -> dict[str, Gradient]:
        scales = {leaf: _own_scale(leaf._optimizer) for leaf in leaves(self._model.subject)}
        return {
            names.name: Gradient(leaf._exec_group.grad_arrays[place], scales[leaf])
            for names, _, (leaf, place) in self.parameters()
        }

    def weight_decay(self) -> float:
        return float(workers.inner_optimizer(leaves(self._model.subject)[0]._optimizer).wd)

    def count_update(self) -> None:
        owners = {leaf._optimizer: leaf for leaf in leaves(self._model.subject)}
        self._rates = {key: self._rates.get(key) or Rates() for key in owners}
        for key, rates in self._rates.items():
            rates.count_update(owners[key])

    def learning_rates(self) -> dict[str, float]:
        rates: dict[str, float] = {}
        for leaf in leaves(self._model.subject):
            optimizer = workers.inner_optimizer(leaf._optimizer)
            indices = {name: index for index, name in reversed(list(optimizer.idx2name.items()))}
            names = leaf._exec_group.param_names
            keys = [
                name if name in optimizer.lr_mult else indices.get(name, name) for name in names
            ]
            rates.update(zip(names, self._rates[leaf._optimizer].of(leaf, keys)))
        return rates

    def has_kvstore(self) -> bool:
        has_own = any(leaf._kvstore is not None for leaf in leaves(self._model.subject))
        return has_own or "horovod.mxnet" in sys.modules

    def on_any_rank(self, flags: np.ndarray) -> np.ndarray:
        optimizer = leaves(self._model.subject)[0]._optimizer
        if workers.is_horovods(optimizer, "DistributedOptimizer"):
            return workers.on_any_horovod_rank(optimizer, flags)
        return flags


def named_arrays(symbol: Any, *groups: Mapping[str, Any] | None) -> Iterator[tuple[Names, Any]]:
    """Yield what an epoch-end callback is given, with the layers that use each array."""
    users = Graph(symbol).users() if isinstance(symbol, mx.sym.Symbol) else {}
    for group in groups:
        for name, array in (group or {}).items():
            yield Names(name, (), users.get(name, ())), array


def leaves(module: Any, with_default_bucket: bool = False) -> list[Any]:
    """Return the plain, bound Modules that the next or the last pass runs through."""
    if isinstance(module, mx.mod.SequentialModule):
        return [leaf for part in module._modules for leaf in leaves(part, with_default_bucket)]
    if isinstance(module, mx.mod.BucketingModule):
        default = module._buckets.get(module._default_bucket_key) if with_default_bucket else None
        return leaves(module._curr_module) + leaves(default)
    return [module] if isinstance(module, mx.mod.Module) and module.binded else []


def _own_scale(optimizer: Any) -> float:
    scale = float(workers.inner_optimizer(optimizer).rescale_grad)
    is_wrapped = workers.is_horovods(optimizer, "DistributedOptimizer")
    return scale * workers.horovods_divisor(optimizer) if is_wrapped else scale


def _arrays_in(batch: Any) -> list[list[Any]]:
    """Return the data and the labels. In a batch of slices, each array is a list of its slices."""
    fields = ("data", "label")
    if not isinstance(batch, list):
        return [list(getattr(batch, field, None) or ()) for field in fields]
    return [list(zip(*(getattr(part, field, None) or () for part in batch))) for field in fields]


def _joined(arrays: list[Any]) -> list[Any]:
    return [
        mx.nd.concat(*(part.as_in_context(each[0].context) for part in each), dim=0)
        if isinstance(each, tuple)
        else each
        for each in arrays
    ]
