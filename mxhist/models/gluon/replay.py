"""Runs a Gluon pass again: through its graph if it has one, and else block by block."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from typing import Any, Callable, Iterator

import mxnet as mx

from ..arrays import classic, dtype_name
from ..patching import Patches
from ..replay import Point, Replay, harmless_gradient
from ..symbolic.graph import Graph
from ..symbolic.replay import GraphReplay, alone
from . import tracing
from .blocks import mapped, tensors
from .passes import GluonPass, Passes, unheard


@dataclasses.dataclass
class _Call:
    block: Any
    arguments: Any
    output: Point | None = None
    inner: list[_Call] = dataclasses.field(default_factory=list)


class GluonReplay:
    def __init__(self, passes: Passes, forward: GluonPass) -> None:
        self._passes, self._tree, self._forward = passes, passes.tree, forward
        inputs = tensors(forward.arguments, mx.nd.NDArray)
        self._device = inputs[0].context
        self._batch_size = inputs[0].shape[0] if inputs[0].shape else None
        self._parameters = {each.source.name: each for each in self._tree.parameters}
        #: The arrays are kept beside their points, so that their ids stay theirs.
        self._known: dict[int, tuple[Point, Any]] = {}
        for name, values in forward.inputs().items():
            self._note(Point("input", functools.partial(str, name)), [values.array])

    def replay(self) -> Replay:
        block, arguments = self._forward.source, self._forward.arguments
        return self._through_graph(block, arguments, is_whole=True) or self._block_by_block()

    def _through_graph(self, block: Any, arguments: Any, is_whole: bool = False) -> Replay | None:
        try:
            with unheard():
                trace, names = self._passes.trace(block, tracing.outline(arguments))
        except TypeError:  # It uses arrays in ways that symbols don't have.
            return None
        graph, inputs = Graph(trace.symbol), tensors(arguments, mx.nd.NDArray)
        arrays = dict(zip(names, inputs))
        variables = {name: self._point_of(array, block) for name, array in arrays.items()}
        for name in set(graph.symbol.list_inputs()) - set(names):
            if name not in self._parameters:
                return None
            source = self._parameters[name].source
            is_dense = source._stype == "default"
            arrays[name] = source.data(self._device) if is_dense else source._reduce()
            variables[name] = self._parameter_point(name)

        def layer_of(node: int) -> str:
            for called, its_inputs, its_outputs in trace.located(graph):  # Innermost first.
                place = self._tree.places.get(id(called))
                if (
                    place
                    and not place.input_site
                    and node in graph.between(its_inputs, its_outputs)
                ):
                    own, name = graph.nodes[node]["name"], (place.layer or place).names.name
                    is_symbolic = isinstance(called, mx.gluon.SymbolBlock)
                    return ".".join(filter(None, [name, own] if is_symbolic else [name or own]))
            return graph.nodes[node]["name"]

        trained = [n for n, each in self._parameters.items() if each.source.grad_req != "null"]
        run = GraphReplay(graph, variables, arrays, layer_of, self._batch_size)
        return run.replay({*trained, *([] if is_whole else names)})

    def _block_by_block(self) -> Replay:
        root, stack = self._forward.source, [_Call(None, ())]
        patches, blocks = Patches(), tracing.blocks_in(root)

        def follow(block: Any, forward: Callable[..., Any], *args: Any) -> Any:
            call, known_before = _Call(block, args), len(self._known)
            sources = [self._point_of(a, stack[-1].block) for a in tensors(args, mx.nd.NDArray)]
            stack[-1].inner.append(call)
            stack.append(call)
            out = forward(*args)
            stack.pop()
            sources += [self._parameter_point(p.name, p) for p in block._reg_params.values()]
            sources += [point for point, _ in list(self._known.values())[known_before:]][::-1]
            inside = functools.partial(self._through_graph, block, args)
            call.output = Point(
                "forward", functools.partial(self._name, block), None, sources, inside=inside
            )
            self._note(call.output, tensors(out, mx.nd.NDArray))
            return out

        with self._undone(), mx.autograd.pause(train_mode=True):
            try:
                for block in blocks:
                    patches.add(block, "forward", functools.partial(follow, block))
                outputs = tensors(root(*self._forward.arguments), mx.nd.NDArray)
            finally:
                patches.remove()
        (whole,) = stack[0].inner
        last = whole
        while last.inner:
            last = last.inner[-1]
        # Python code may draw random numbers unseen.
        points = [self._known[id(output)][0] for output in outputs]
        is_random = any(
            getattr(block, "_rate", 0) or getattr(block, "_dropout", 0) for block in blocks
        )
        backward = functools.partial(self._backward, whole)
        return Replay(points, backward, is_random, is_random and not last.block._reg_params)

    def _backward(self, call: _Call, is_whole: bool = True) -> tuple[Point, tuple[int, ...]] | None:
        """Return the innermost, last call that spoils a harmless gradient by itself."""
        spoiled = self._gradients_of(call, is_whole)
        if call.output is None or not spoiled.faults:
            return None
        graph = call.output.inside()
        found = graph.backward() if graph else None
        for inner in () if found else reversed(call.inner):
            found = found or self._backward(inner, is_whole=False)
        outputs = [point for point, _ in self._known.values() if point.name is call.output.name]
        return found or ((outputs or [call.output])[0], spoiled.rows)

    def _gradients_of(self, call: _Call, is_whole: bool) -> Point:
        inputs = []

        def detached(array: Any) -> Any:
            copy, point = array.detach(), self._known.get(id(array), (None,))[0]
            if not is_whole and "float" in dtype_name(array) and point and point.phase != "input":
                copy.attach_grad()
                inputs.append(copy)
            return copy

        own = [p for p in call.block.collect_params().values() if p._grad is not None]
        with self._undone(own):
            for parameter in own:
                parameter.zero_grad()
            with mx.autograd.record():
                outputs = tensors(call.block(*mapped(detached, call.arguments)), mx.nd.NDArray)
            with contextlib.suppress(mx.MXNetError):  # Nothing in it has a gradient.
                mx.autograd.backward(outputs, [harmless_gradient(classic(o)) for o in outputs])
            of_inputs = Point("", str).holding([each.grad for each in inputs], self._batch_size)
            of_own = Point("", str).holding([p.grad(self._device) for p in own], None)
        return of_inputs if of_inputs.faults else of_own

    @contextlib.contextmanager
    def _undone(self, with_gradients: Any = ()) -> Iterator[None]:
        """Run blocks without hooks or CachedOps, and put back what their passes change."""
        statistics = [p.source for p in self._tree.parameters if p.role == "statistic"]
        changing = [p.data(self._device) for p in statistics if p._data is not None]
        changing += [gradient for p in with_gradients for gradient in p.list_grad()]
        saved = [(array, array.copy()) for array in changing]
        flags = [(data, data._fresh_grad) for p in with_gradients for data in p._data]
        blocks = tracing.blocks_in(self._forward.source)
        try:
            with unheard(), tracing.untouched(blocks):
                for block in blocks:
                    vars(block).update(_active=False, _callback=None)
                    if "ndev" in getattr(block, "_kwargs", ()):
                        block._kwargs = alone(block._kwargs)
                yield
        finally:
            with mx.autograd.pause():
                for array, copy in saved:
                    copy.copyto(array)
            for data, is_fresh in flags:
                data._fresh_grad = is_fresh

    def _note(self, point: Point, arrays: list[Any]) -> None:
        for array in arrays:
            if id(array) not in self._known:
                self._known[id(array)] = (point.holding([array], self._batch_size), array)

    def _point_of(self, array: Any, caller: Any) -> Point:
        """An array that no block gave was computed by the caller, from anything so far."""
        if id(array) not in self._known:
            earlier = [point for point, _ in self._known.values()][::-1]
            self._note(
                Point("forward", functools.partial(self._name, caller), None, earlier), [array]
            )
        return self._known[id(array)][0]

    def _parameter_point(self, name: str, source: Any = None) -> Point:
        parameter = self._parameters[name]
        phase = "statistic" if parameter.role == "statistic" else "parameter"
        point = Point(phase, functools.partial(str, parameter.names.name))
        return point.holding(source._data[:1], None) if source and source._data else point

    def _name(self, block: Any) -> str:
        place = self._tree.places[id(block)]
        name = (place.layer or place).names.name
        return (name.rpartition(".")[0] if place.input_site else name) or block._alias()
