"""The adapter for Module, BucketingModule and SequentialModule."""

from __future__ import annotations

import contextlib
import functools
import inspect
import re
import weakref
from typing import Any, Callable, Iterator, Mapping

import mxnet as mx
import numpy as np

from ..arrays import as_numpy, summed
from ..interface import Listener, Model, Names, Parameter, Site
from ..patching import Patches
from ..rates import Rates
from .graph import Graph
from .hooks import Reader, Twin, deliver, reading_executor


class _Wiring:
    """What is known of one symbol: its sites, and how to reach them."""

    def __init__(self, leaf: Any) -> None:
        self.graph = graph = Graph(leaf.symbol)
        self.users = graph.users()
        self.sites = {
            entry: Site((layer,), graph.outputs[entry]) for entry, layer in graph.layers().items()
        }
        self.inputs = [Site(output=name) for name in leaf.data_names]
        self.routes = graph.routes(self.sites, numbered=False)
        self._is_fused: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()

    def needs_second_pass(self, group: Any) -> bool:
        """A bind for inference fuses operators, and then their outputs exist nowhere."""
        if group not in self._is_fused:
            running = Graph(group.execs[0].get_optimized_symbol()).outputs.values()
            missing = set(self.graph.outputs.values()) - set(running)
            self._is_fused[group] = bool(missing) and not self.graph.draws_random_numbers()
        return self._is_fused[group]

    def second_pass(self, executor: Any, listener: Listener) -> None:
        twin, routes = self._unfused
        arrays = {**executor.arg_dict, **executor.aux_dict}
        with mx.autograd.pause(), twin.reading(Reader(routes, listener)):
            twin(*(arrays[name] for name in self.graph.symbol.list_inputs()))

    @functools.cached_property
    def _unfused(self) -> tuple[Twin, Any]:
        return Twin(self.graph, []), self.graph.routes(self.sites, numbered=True)


class ModuleModel(Model):
    """A parameter's source is the plain Module that holds it, and its place in that one's list."""

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self._wirings: weakref.WeakKeyDictionary[Any, _Wiring] = weakref.WeakKeyDictionary()
        self._rates: dict[Any, Rates] = {}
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
        for leaf in _leaves(self.subject, with_default_bucket=True):
            users, group = self._wiring(leaf).users, leaf._exec_group
            places = {name: i for i, name in enumerate(group.param_names + group.aux_names)}
            for name in leaf.symbol.list_inputs():
                if name in places and name not in found:
                    found[name] = Parameter(
                        Names(name, (), users.get(name, ())), (leaf, places[name])
                    )
        return list(found.values())

    def layer_names(self) -> list[Names]:
        wirings = map(self._wiring, _leaves(self.subject, with_default_bucket=True))
        return [site.layers[0].names for wiring in wirings for site in wiring.sites.values()]

    def value(self, parameter: Parameter) -> np.ndarray | None:
        leaf, place = parameter.source
        group = leaf._exec_group
        array = (group.param_arrays + group.aux_arrays)[place][0]
        if array.stype == "row_sparse" and leaf._update_on_kvstore:
            # The executor holds only the rows of its batch.
            array = mx.nd.sparse.zeros("row_sparse", array.shape, dtype=array.dtype)
            rows = mx.nd.arange(array.shape[0], dtype="int64")
            leaf._kvstore.row_sparse_pull(parameter.names.name, array, row_ids=rows)
        return as_numpy(array)

    def is_trained(self, parameter: Parameter) -> bool:
        leaf, place = parameter.source
        gradients = leaf._exec_group.grad_arrays or []
        has_gradient = place < len(gradients) and gradients[place][0] is not None
        return has_gradient and leaf in _leaves(self.subject)

    def gradient(self, parameter: Parameter) -> np.ndarray | None:
        if not self.is_trained(parameter):
            return None
        leaf, place = parameter.source
        return summed(leaf._exec_group.grad_arrays[place])

    def gradient_scale(self, parameter: Parameter) -> float:
        return float(parameter.source[0]._optimizer.rescale_grad)

    def learning_rates(self) -> dict[str, float]:
        rates: dict[str, float] = {}
        for leaf in _leaves(self.subject):
            optimizer = leaf._optimizer
            indices = {name: index for index, name in reversed(list(optimizer.idx2name.items()))}
            names = leaf._exec_group.param_names
            keys = [
                name if name in optimizer.lr_mult else indices.get(name, name) for name in names
            ]
            rates.update(zip(names, self._rates[optimizer].of(keys)))
        return rates

    def _wiring(self, leaf: Any) -> _Wiring:
        if leaf not in self._wirings:
            self._wirings[leaf] = _Wiring(leaf)
        return self._wirings[leaf]

    def _fit(self, fit: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        # The listener hears of it at the first pass, when the kvstore exists and the rank is known.
        given = inspect.signature(fit).bind_partial(*args, **kwargs).arguments
        self._begin_epoch = kwargs.get("begin_epoch", given.get("begin_epoch", 0))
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
        leaves = _leaves(module)
        training = any(leaf.for_training for leaf in leaves) if is_train is None else bool(is_train)
        if training and self._begin_epoch:
            epoch, self._begin_epoch = self._begin_epoch, 0
            listener.resume(epoch)

        # The executors are read one level down, because `forward` replaces them for a new shape.
        patches = Patches()
        try:
            if listener.begin_pass(training):
                for leaf in leaves:
                    read = functools.partial(
                        self._read_executors, leaf, leaf is leaves[0], training
                    )
                    patches.add(leaf._exec_group, "forward", read)
            result = run()
        finally:
            patches.remove()
        listener.end_pass()
        return result

    def _read_executors(
        self, leaf: Any, is_first: bool, training: bool, forward: Callable[..., None], *args: Any
    ) -> None:
        listener, group = self._listener, leaf._exec_group
        wiring, is_fused = None, False
        with contextlib.ExitStack() as stack:
            with listener.notices.contain("activations"):
                wiring = self._wiring(leaf)
                is_fused = not (training or leaf.for_training) and wiring.needs_second_pass(group)
                for executor in () if is_fused else group.execs:
                    stack.enter_context(reading_executor(executor, Reader(wiring.routes, listener)))
            forward(*args)
        if wiring is None:
            return
        for executor in group.execs:
            for site in wiring.inputs if is_first else ():
                deliver(listener, (site,), executor.arg_dict[site.output])
            if is_fused:
                with listener.notices.contain("activations"):
                    wiring.second_pass(executor, listener)

    def _update(self, update: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if not self.subject.optimizer_initialized:
            return update(*args, **kwargs)
        try:
            self._listener.before_update()
            result = update(*args, **kwargs)
        except BaseException:
            self._listener.after_update(False)
            raise
        with self._listener.notices.contain("learning rates"):
            # Buckets share an optimizer, and so may the members of a SequentialModule.
            owners = {leaf._optimizer: leaf for leaf in _leaves(self.subject)}
            self._rates = {key: self._rates.get(key) or Rates(leaf) for key, leaf in owners.items()}
            for rates in self._rates.values():
                rates.count_update()
        self._listener.after_update(True)
        return result


def named_arrays(symbol: Any, *groups: Mapping[str, Any] | None) -> Iterator[tuple[Names, Any]]:
    """Yield what an epoch-end callback is given, with the layers that use each array."""
    users = Graph(symbol).users() if isinstance(symbol, mx.sym.Symbol) else {}
    for group in groups:
        for name, array in (group or {}).items():
            yield Names(name, (), users.get(name, ())), array


def _leaves(module: Any, with_default_bucket: bool = False) -> list[Any]:
    """Return the plain, bound Modules that the next or the last pass runs through."""
    if isinstance(module, mx.mod.SequentialModule):
        return [leaf for part in module._modules for leaf in _leaves(part, with_default_bucket)]
    if isinstance(module, mx.mod.BucketingModule):
        default = module._buckets.get(module._default_bucket_key) if with_default_bucket else None
        return _leaves(module._curr_module) + _leaves(default)
    return [module] if isinstance(module, mx.mod.Module) and module.binded else []
