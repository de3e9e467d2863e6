"""Finds a graph of a Gluon net to examine, without running any code that could have an effect."""

from __future__ import annotations

import builtins
import contextlib
import dis
import inspect
import types
from typing import Any

import mxnet as mx

from ..arrays import classic
from ..events import Structure
from ..symbolic.experiments import experiment, structure_of
from ..symbolic.graph import Graph
from . import tracing
from .blocks import tensors
from .passes import GluonPass, listeners_muted

_STORES = {"STORE_ATTR", "STORE_GLOBAL", "STORE_SUBSCR"}
_NAMES_WITH_AN_EFFECT = {"append", "extend", "insert", "add", "update", "pop", "write", "print"}
_CONSTANTS = (bool, int, float, str, tuple, type(None))


def examined(forward: GluonPass) -> Structure | None:
    """Examine the net of a pass that has just ended, and so still has its recorded graph."""
    net, inputs = forward.source, tensors(forward.arguments, mx.nd.NDArray)
    if not (inputs and forward.outputs):
        return None
    if (found := _graph_of(net, forward)) is not None:
        symbol, names = found
        device, parameters = inputs[0].context, net.collect_params().values()
        arrays = {p.name: p.data(device) for p in parameters if p._data and p._stype == "default"}
        graph = Graph(symbol)
        arrays.update(zip(names, inputs))
        # Code that was written for arrays may mean something else on symbols, and then fail.
        with contextlib.suppress(mx.MXNetError):
            return experiment(graph, _first_output(graph), arrays, names)
    why = "it isn't hybridized, and its `forward` can't be run on symbols without an effect"
    with contextlib.suppress(mx.MXNetError):  # No recorded operator has made the output.
        graph = Graph(mx.autograd.get_symbol(classic(forward.outputs[0])))
        return structure_of(graph, _first_output(graph))._replace(no_experiment=why)
    return Structure(no_experiment=why)


def _graph_of(net: Any, forward: GluonPass) -> tuple[Any, list[str]] | None:
    if getattr(net, "_cached_graph", None):
        variables, symbol = net._cached_graph
        return symbol, [each.name for each in variables]
    if forward.keywords or not all(map(_has_a_pure_forward, tracing.blocks_in(net))):
        return None
    with contextlib.suppress(TypeError), listeners_muted(), mx.autograd.pause():
        return tracing.trace(net, tracing.outline(forward.arguments), is_pure=True)
    return None


def _first_output(graph: Graph) -> tuple[int, int]:
    return graph.locate([[graph.symbol]])[0][0]


def _has_a_pure_forward(block: Any) -> bool:
    if block._forward_hooks or block._forward_pre_hooks:  # Other threads' passes need them.
        return False
    kind = type(block)
    names = ("__call__", "forward", "hybrid_forward")
    methods = [getattr(kind, name) for name in names if hasattr(kind, name)]
    if isinstance(block, (mx.gluon.nn.Lambda, mx.gluon.nn.HybridLambda)):
        methods.append(getattr(block, "_func_impl", None) or block._func)
    return all(_is_pure(inspect.unwrap(method), block, set()) for method in methods)


def _is_pure(function: Any, block: Any, seen: set[Any]) -> bool:
    """Whether it uses only its arguments, constants, and functions of the block that do so too."""
    if not isinstance(function, types.FunctionType):
        return False
    if function in seen or function.__module__.startswith("mxnet.gluon."):
        return True
    seen.add(function)
    codes, outer = [function.__code__], {**vars(builtins), **function.__globals__}
    closure = inspect.getclosurevars(function).nonlocals
    for code in codes:
        codes += [each for each in code.co_consts if isinstance(each, types.CodeType)]
        for step in dis.get_instructions(code):
            name = step.argval
            if step.opname in _STORES or (step.opname == "STORE_DEREF" and name in closure):
                return False
            is_constant = (
                isinstance(outer.get(name), _CONSTANTS) if step.opname == "LOAD_GLOBAL" else True
            )
            if not (is_constant or name in vars(builtins)):
                return False
        if _NAMES_WITH_AN_EFFECT.intersection(code.co_names):
            return False
        used = (inspect.getattr_static(block, name, None) for name in code.co_names)
        own = [each for each in used if callable(each) and not isinstance(each, mx.gluon.Block)]
        if not all(_is_pure(each, block, seen) for each in own):
            return False
    return all(isinstance(v, _CONSTANTS) or n == "__class__" for n, v in closure.items())
