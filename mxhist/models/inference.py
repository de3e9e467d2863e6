"""One inference pass of any kind of model, with every layer's output kept."""

from __future__ import annotations

import contextlib
import re
from typing import Any, Mapping, NamedTuple, Sequence

import mxnet as mx
import numpy as np

from ..notices import Notices, listed
from ..selection import Names, Selection
from . import adapt
from .arrays import as_numpy, classic, is_ndarray
from .gluon import tracing
from .gluon.model import GluonModel
from .gluon.passes import unheard
from .interface import Listener, Pass, Site
from .symbolic.graph import Graph, forward_only
from .symbolic.module import leaves
from .symbolic.quantized import fed_with, is_quantized, real_values
from .values import Values


class Captured(NamedTuple):
    names: Names
    values: np.ndarray
    #: The names of the operators that give this tensor, by which exports and int8 models know it.
    operators: tuple[str, ...] = ()


def run_once(
    model: Any, inputs: Sequence[Any], selection: Selection, notices: Notices
) -> tuple[list[Captured], list[Names]]:
    """Return the outputs that are selected, and the names of all layers."""
    if isinstance(model, (tuple, list)) and len(model) == 3 and isinstance(model[0], mx.sym.Symbol):
        return _of_symbol(model[0], {**model[1], **model[2]}, None, inputs, selection)[:2]
    adapter = adapt(model)
    if isinstance(adapter, GluonModel):
        return _of_block(adapter, inputs, selection, notices)
    if not (model.binded and model.params_initialized):
        raise ValueError("the Module has no parameters yet: call bind and init_params first")
    found: list[Captured] = []
    known: list[Names] = []
    for leaf in leaves(model):
        symbol, arrays, data_names = _of_module(leaf)
        outputs, names, inputs = _of_symbol(symbol, arrays, data_names, inputs, selection)
        found, known = found + outputs, known + names
    return found, known


def _of_symbol(
    symbol: Any,
    parameters: Mapping[str, Any],
    data_names: Any,
    inputs: Sequence[Any],
    selection: Selection,
) -> tuple[list[Captured], list[Names], list[Any]]:
    graph = Graph(symbol)
    arrays = _variables(graph, parameters, data_names, inputs)
    layers, heads = graph.layers(), graph.locate([[symbol]])[0]
    inner = mx.sym.Group([graph.inner(entry) for entry in layers])
    with mx.autograd.pause():
        outputs = forward_only(inner)(arrays)
    values = {entry: arrays.get(name) for entry, name in graph.outputs.items()}
    values.update(zip(layers, outputs))
    found = [
        Captured(Names(name), array, operators)
        for name, array, operators in real_values(graph, layers, values, selection)
    ]
    return found, [layer.names for layer in layers.values()], [values[head] for head in heads]


def without_earlier_errors(
    reference: Any, other: Any, inputs: Sequence[Any], given: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """If `other` is int8, return what the reference's operators make of its `given` tensors."""
    theirs = _as_checkpoint(other, inputs)
    ours = _as_checkpoint(reference, inputs) if theirs and is_quantized(Graph(theirs[0])) else None
    if ours is None or is_quantized(graph := Graph(ours[0])):
        return {}
    return fed_with(graph, _variables(graph, ours[1], ours[2], inputs), given)


def _as_checkpoint(model: Any, inputs: Sequence[Any]) -> tuple[Any, dict[str, Any], Any] | None:
    """Return the symbol, the parameters and perhaps the inputs' names, if there is one graph."""
    if isinstance(model, (tuple, list)):
        return model[0], {**model[1], **model[2]}, None
    if isinstance(model, mx.mod.Module):
        return _of_module(model)
    if isinstance(model, mx.gluon.HybridBlock):
        with contextlib.suppress(TypeError), unheard():
            symbol, names = tracing.trace(model, [...] * len(inputs))
            return symbol, {n: p._data[0] for n, p in model.collect_params().items()}, names
    return None


def _of_module(leaf: Any) -> tuple[Any, dict[str, Any], list[str]]:
    executor = leaf._exec_group.execs[0]
    arrays = {name: executor.arg_dict[name] for name in leaf._param_names}
    return leaf.symbol, {**arrays, **executor.aux_dict}, leaf.data_names


def _variables(
    graph: Graph, parameters: Mapping[str, Any], data_names: Any, inputs: Sequence[Any]
) -> dict[str, Any]:
    symbol = graph.symbol
    arrays = {re.sub("^(arg|aux):", "", name): classic(each) for name, each in parameters.items()}
    device = next((each.context for each in arrays.values()), mx.cpu())
    free = [name for name in symbol.list_inputs() if name not in arrays]
    if not data_names:
        data_names = (
            free if len(free) == len(inputs) else [n for n in free if n not in graph.labels()]
        )
        if all(re.fullmatch(r"data\d+", name) for name in data_names):  # As Gluon exports them.
            data_names = sorted(data_names, key=lambda name: int(name[4:]))
    if len(data_names) != len(inputs):
        raise ValueError(f"the model takes {listed(data_names)}, and got {len(inputs)} inputs")
    arrays.update(zip(data_names, (classic(_on(device, each)) for each in inputs)))
    for name in set(free) - set(data_names):  # Labels and states, which inference doesn't need.
        shapes = symbol.infer_shape_partial(**{n: arrays[n].shape for n in data_names})[0]
        shape = shapes[symbol.list_arguments().index(name)]
        arrays[name] = mx.nd.zeros(shape or arrays[data_names[0]].shape[:1], device)
    return arrays


class _Keeper(Listener):
    def __init__(self, selection: Selection, notices: Notices) -> None:
        self._selection, self.notices = selection, notices
        self.found: list[tuple[Site, Names, np.ndarray]] = []

    def begin_pass(self, forward: Pass) -> bool:
        return True

    def wants(self, site: Site) -> bool:
        return any(layer.names in self._selection for layer in site.layers)

    def activation(self, site: Site, values: Values) -> None:
        (array,) = values.tensor().parts
        self.found += [
            (site, each.names, array.copy())
            for each in site.layers
            if each.names in self._selection
        ]


def _of_block(
    adapter: GluonModel, inputs: Sequence[Any], selection: Selection, notices: Notices
) -> tuple[list[Captured], list[Names]]:
    net, sources = adapter.subject, [parameter.source for parameter in adapter.parameters()]
    # Where only the shapes are missing, this pass completes the initialization, as any would.
    if any(source._data is None and not source._deferred_init for source in sources):
        raise ValueError("the net has parameters with no value yet: initialize it first")
    device = sources[0].list_ctx()[0] if sources else mx.cpu()
    given = [_on(device, each) for each in inputs]
    blocks = tracing.blocks_in(net)
    # Block by block, so that the order and the names are the same whether it is hybridized or not,
    # and so that no CachedOp of the user's is touched.
    with unheard(), mx.autograd.pause(), tracing.untouched(blocks):
        for block in blocks:
            is_symbolic = isinstance(block, mx.gluon.SymbolBlock)
            vars(block).update(_active=False, _callback=None)
            vars(block).update(
                {"_cached_op": None, "_cached_op_args": [], "_flags": []} if is_symbolic else {}
            )
        adapter, keeper = GluonModel(net, None), _Keeper(selection, notices)
        try:
            adapter.attach(keeper)
            net(*given)
        finally:
            adapter.detach()
        operators: dict[Site, list[str]] = {}
        with contextlib.suppress(TypeError):  # It has no graph.
            for name, sites in adapter.output_names(site for site, _, _ in keeper.found).items():
                for site in sites:
                    operators.setdefault(site, []).append(re.sub(r"_output$", "", name))
    found = [
        Captured(names, array, tuple(operators.get(site, ())))
        for site, names, array in keeper.found
    ]
    return found, adapter.layer_names()


def _on(device: Any, value: Any) -> Any:
    if is_ndarray(value):
        return value.as_in_context(device)
    if value is None or (isinstance(value, (list, tuple)) and value and is_ndarray(value[0])):
        return value and [_on(device, each) for each in value]
    array = as_numpy(value)
    dtype = (
        np.float32
        if array.dtype == np.float64 or not isinstance(value, np.ndarray)
        else array.dtype
    )
    return (mx.np if mx.npx.is_np_array() else mx.nd).array(array, ctx=device, dtype=dtype)
