"""Follows a Gluon net's forward passes, hybridized or not."""

from __future__ import annotations

import contextlib
import functools
import threading
from typing import Any, Callable, Iterator

import mxnet as mx

from ..interface import Listener, Site
from ..patching import Patches
from ..symbolic.graph import Graph
from ..symbolic.hooks import deliver
from . import tracing
from .blocks import Tree, tensors
from .hybrid import Call, Compiled, Trace


class _State(threading.local):
    in_pass = False
    reading = False
    calls: list[Call] | None = None


class Passes:
    """Wraps every block, since a loop may call `net.encoder` and never `net` itself."""

    def __init__(self, net: Any, patches: Patches) -> None:
        self._net, self._patches = net, patches
        self.tree = Tree(net)
        self._listener: Listener | None = None
        self._state = _State()
        self._one_at_a_time = threading.RLock()  # Some loops give each device a thread.
        self._traces: dict[int, Trace] = {}
        self._compiled: dict[int, Compiled] = {}
        self._input_site = functools.lru_cache(maxsize=None)(lambda name: Site(output=name))
        self._outline: list[Any] = [...]

    def attach(self, listener: Listener | None) -> None:
        self._listener = listener
        for place in self.tree.places.values() if listener else ():
            block = place.block
            wrappers: dict[str, Callable[..., Any]] = {"forward": self._forward}
            if isinstance(block, mx.gluon.HybridBlock):
                wrappers.update(_get_graph=self._get_graph, _call_cached_op=self._call_cached_op)
            for name, wrapper in wrappers.items():
                self._patches.add(block, name, functools.partial(wrapper, block))

    def refresh(self) -> None:
        """Take in blocks that were added or replaced."""
        if not self.tree.is_current():
            self.tree = Tree(self._net)
            self._traces.clear()
            self._compiled.clear()
            self.attach(self._listener)

    def symbol_names(self) -> dict[str, Any]:
        """Return, for each name in the net's symbol, the key of a site that sees that tensor."""
        recorder = Passes(self._net, Patches())  # This one's wrappers may be gone by now.
        try:
            recorder.attach(Listener())
            with recorder._recording() as calls:
                symbol, _ = tracing.trace(self._net, self._outline)
        finally:
            recorder._patches.remove()
        graph = Graph(symbol)
        keys: dict[str, Any] = {}
        for block, inputs, outputs in Trace([], symbol, calls).located(graph):
            entries: dict[Any, Any] = {(id(block), i): entry for i, entry in enumerate(outputs)}
            if recorder.tree.places[id(block)].input_site is not None:
                entries[id(block), "input"] = inputs[0]
            for key, entry in entries.items():
                if entry in graph.outputs and not graph.is_variable(entry[0]):
                    keys.setdefault(graph.outputs[entry], key)
        return keys

    @contextlib.contextmanager
    def _recording(self) -> Iterator[list[Call]]:
        calls: list[Call] = []
        outer, self._state.calls = self._state.calls, calls
        try:
            yield calls
        finally:
            self._state.calls = outer

    def _forward(self, block: Any, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        state, listener = self._state, self._listener
        if state.calls is not None:
            out = forward(*args, **kwargs)
            state.calls.append(Call(block, *(tensors(x, mx.sym.Symbol) for x in (args, out))))
            return out
        if state.in_pass or listener is None or tensors(args, mx.sym.Symbol):
            out = forward(*args, **kwargs)
            if state.reading:
                self._read(block, args, out)
            return out

        state.in_pass = True
        try:
            if listener.begin_pass(mx.autograd.is_recording()):
                with self._one_at_a_time:
                    with listener.notices.contain("activations"):
                        self.refresh()
                    state.reading = True
                    out = self._forward(block, forward, *args, **kwargs)
            else:
                out = forward(*args, **kwargs)
        finally:
            state.in_pass = state.reading = False
        listener.end_pass()
        return out

    def _read(self, block: Any, args: Any, out: Any) -> None:
        place, listener = self.tree.places.get(id(block)), self._listener
        if place is None or listener is None:
            return
        inputs, outputs = (tensors(each, mx.nd.NDArray) for each in (args, out))
        if block is self._net and inputs:
            self._outline = tracing.outline(args)
            for name, array in zip(tracing.input_names(block, len(inputs)), inputs):
                deliver(listener, (self._input_site(name),), array)
        if place.input_site is not None and inputs:
            deliver(listener, (place.input_site,), inputs[0])
        is_compiled = getattr(block, "_active", False) or isinstance(block, mx.gluon.SymbolBlock)
        for index, array in enumerate(outputs):
            deliver(listener, (place.output_site(index, len(outputs), is_compiled),), array)

    def _get_graph(self, block: Any, get_graph: Callable[..., Any], *args: Any) -> Any:
        if block._cached_graph:
            return get_graph(*args)
        with self._recording() as calls:
            inputs, symbol = graph = get_graph(*args)
        self._traces[id(block)] = Trace(inputs, symbol, calls)
        return graph

    def _call_cached_op(self, block: Any, call: Callable[..., Any], *args: Any) -> Any:
        listener = self._listener
        if not self._state.reading or listener is None:
            return call(*args)
        if block._cached_op is None:
            block._build_cache(*args)
        with contextlib.ExitStack() as stack:
            with listener.notices.contain("activations"):
                stack.enter_context(self._compile(block, args).reading(args, listener))
            return call(*args)

    def _compile(self, block: Any, args: Any) -> Compiled:
        inputs, symbol = block._cached_graph
        known = self._compiled.get(id(block))
        if known is not None and known.symbol is symbol:
            return known
        trace = self._traces.get(id(block))
        if isinstance(block, mx.gluon.SymbolBlock):
            trace = Trace(inputs, symbol, [Call(block, inputs, [symbol])])
        elif trace is None or trace.inputs is not inputs:  # Gluon traced it before we were there.
            with tracing.untouched(block), self._recording() as calls:
                block._cached_graph = ()
                trace = Trace(inputs, type(block)._get_graph(block, *args)[1], calls)
        self._compiled[id(block)] = Compiled(block, trace, self.tree.places)
        return self._compiled[id(block)]
