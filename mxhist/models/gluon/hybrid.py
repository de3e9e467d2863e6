"""Activations inside a hybridized block, where children's `forward` no longer runs.

For a sampled pass the block's CachedOp is swapped for a twin that reports every operator. Which
operator is which layer's output is noted while Gluon traces the block.
"""

from __future__ import annotations

import contextlib
import weakref
from typing import Any, Iterator, Mapping, NamedTuple

import mxnet as mx

from ..interface import Layer, Listener, Site
from ..symbolic.graph import Entry, Graph
from ..symbolic.hooks import Reader, Twin, deliver
from .blocks import Place, tensors

_twins: weakref.WeakKeyDictionary[Any, tuple[Any, Twin]] = weakref.WeakKeyDictionary()


class Call(NamedTuple):
    """One block's run on symbols."""

    block: Any
    inputs: list[Any]
    outputs: list[Any]


class Trace(NamedTuple):
    inputs: list[Any]
    symbol: Any
    calls: list[Call]

    def located(self, graph: Graph) -> Iterator[tuple[Any, list[Entry], list[Entry]]]:
        """Yield each call's block, inputs and outputs, as entries of the traced symbol."""
        found = graph.locate([group for call in self.calls for group in call[1:]])
        return zip((call.block for call in self.calls), found[::2], found[1::2])


class Compiled:
    """The sites of one hybridized block, for as long as it keeps its graph."""

    def __init__(self, block: Any, trace: Trace, places: Mapping[int, Place]) -> None:
        self.symbol = block._cached_graph[1]
        self._block, self._graph = block, Graph(self.symbol)
        traced = self._graph if trace.symbol is self.symbol else Graph(trace.symbol)
        counterparts = traced.counterparts(self._graph)
        layers: dict[Entry, list[Layer]] = {entry: [] for entry in self._graph.outputs}
        for entry, layer in _layers(trace, traced, places, block):
            if entry in counterparts:
                layers[counterparts[entry]].append(layer)

        self.sites: dict[Entry, Site] = {}
        self._input_sites: dict[int, Site] = {}  # Of layers that return their input as it is.
        inputs = [variable.name for variable in block._cached_graph[0]]
        for entry, name in self._graph.outputs.items():
            if not self._graph.is_variable(entry[0]):
                self.sites[entry] = Site(tuple(layers[entry]), name)
            elif layers[entry] and name in inputs:
                self._input_sites[inputs.index(name)] = Site(tuple(layers[entry]))
        self._routes = self._graph.routes(self.sites, numbered=True)

    @contextlib.contextmanager
    def reading(self, arguments: Any, listener: Listener) -> Iterator[None]:
        block = self._block
        arrays = tensors(arguments, mx.nd.NDArray)
        for index, site in self._input_sites.items():
            deliver(listener, (site,), arrays[index])
        if not any(map(listener.wants, self.sites.values())):
            yield
            return
        original = block._cached_op
        twin = original if isinstance(original, Twin) else self._twin(original)
        with twin.reading(Reader(self._routes, listener), block._callback, block._monitor_all):
            block._cached_op = twin
            try:
                yield
            finally:
                block._cached_op = original

    def _twin(self, original: Any) -> Twin:
        block = self._block
        if block not in _twins or _twins[block][0] is not original:
            flags = dict(block._flags)
            # Static memory hides most operators from the hook. It also rules out inlining.
            flags.pop("static_shape", None)
            if flags.pop("static_alloc", False):
                flags["inline_limit"] = 0
            is_data = [is_argument for is_argument, _ in block._cached_op_args]
            flags["data_indices"] = [i for i, data in enumerate(is_data) if data]
            flags["param_indices"] = [i for i, data in enumerate(is_data) if not data]
            _twins[block] = (original, Twin(self._graph, list(flags.items())))
        return _twins[block][1]


def _layers(
    trace: Trace, graph: Graph, places: Mapping[int, Place], compiled_block: Any
) -> Iterator[tuple[Entry, Layer]]:
    for block, inputs, outputs in trace.located(graph):
        place = places.get(id(block))
        if place is None:
            continue
        if isinstance(block, mx.gluon.SymbolBlock):
            yield from graph.layers(graph.between(inputs, outputs), place.names).items()
        if place.layer is not None and block is not compiled_block:
            for index, entry in enumerate(outputs):
                yield entry, place.layer.output(index, len(outputs))
