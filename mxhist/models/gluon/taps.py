"""Wrappers on the parts of MXNet that belong to no net: losses, `backward` and clipping.

All watched nets share one set, which tells each of them what concerns it.
"""

from __future__ import annotations

import math
import sys
import threading
import weakref
from typing import Any, Callable, NamedTuple, Protocol, Sequence

import mxnet as mx

from ...process import shared
from ..introspection import nearest_caller_in
from ..patching import Patches
from .blocks import tensors
from .losses import Computed, Recorded


class BackwardCall(NamedTuple):
    heads: Sequence[Any]
    has_own_gradient: bool
    #: False for `autograd.grad`.
    writes_gradients: bool = True


class Net(Protocol):
    """What hears from the taps."""

    def gave(self, array: Any) -> bool: ...
    def loss(self, computed: Computed) -> None: ...
    def broadcast(self, left: Any, right: Any) -> None: ...
    def candidates(self) -> Sequence[Any]: ...
    def is_in_doubt(self) -> bool: ...
    def backward(self, call: BackwardCall, graph: Recorded | None) -> None: ...
    def scaling(self, array: Any) -> None: ...


class _Thread(threading.local):
    #: Differs for each `record()`.
    scope = object()
    is_in_loss = False
    #: From the end of a sampled pass until the next pass or `backward`.
    notes_broadcasts = False
    _latest: weakref.ref[Net] | None = None

    def begin_pass(self, net: Net) -> None:
        self._latest, self.notes_broadcasts = weakref.ref(net), False

    def latest(self) -> Net | None:
        return None if self._latest is None else self._latest()


thread = _Thread()


def join(net: Net) -> None:
    with shared.lock:
        shared.taps = shared.taps or _Taps()
        shared.taps.nets.add(net)


def leave(net: Net) -> None:
    """With the last net gone, MXNet is as it was."""
    with shared.lock:
        if shared.taps is not None:
            shared.taps.nets.discard(net)
            shared.taps.remove_if_idle()


class _Taps:
    def __init__(self) -> None:
        self.nets: weakref.WeakSet[Net] = weakref.WeakSet()
        self._patches = patches = Patches()
        patches.add(mx.gluon.loss.Loss, "forward", self._loss)
        patches.add(mx.gluon.Trainer, "_update", self._update)
        patches.add(mx.nd.NDArray, "backward", self._backward)
        # `record`, `backward` and `clip_global_norm` may have been imported by name already.
        patches.add(mx.autograd._RecordingStateScope, "__init__", self._new_scope)
        patches.add(mx.autograd, "_parse_head", self._parse_heads)
        for kind in (mx.nd.NDArray, mx.np.ndarray, mx.nd.sparse.RowSparseNDArray):
            patches.add(kind, "__imul__", self._multiply_in_place)
        for module in ("mxnet.ndarray.ndarray", "mxnet.ndarray.numpy._op"):
            patches.add(sys.modules[module], "_ufunc_helper", self._arithmetic)

    def remove_if_idle(self) -> None:
        if not self.nets:
            self._patches.remove()
            shared.taps = None

    def _all(self) -> list[Net]:
        with shared.lock:
            return list(self.nets)

    def _new_scope(
        self, init: Callable[..., None], scope: Any, is_record: Any, train_mode: Any
    ) -> None:
        if is_record:
            thread.scope = object()
        init(scope, is_record, train_mode)

    def _update(self, update: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        shared.updates += 1
        return update(*args, **kwargs)

    def _loss(self, forward: Callable[..., Any], loss: Any, /, *args: Any, **kwargs: Any) -> Any:
        if thread.is_in_loss:
            return forward(loss, *args, **kwargs)
        try:
            thread.is_in_loss = True
            result = forward(loss, *args, **kwargs)
        finally:
            thread.is_in_loss = False
        if args and isinstance(args[0], mx.nd.NDArray) and isinstance(result, mx.nd.NDArray):
            owner = thread.latest()
            if owner is not None and not owner.gave(args[0]):
                owner = next((net for net in self._all() if net.gave(args[0])), owner)
            if owner is not None:
                owner.loss(Computed(loss, args, kwargs, result))
        return result

    def _arithmetic(self, helper: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        result = helper(*args, **kwargs)
        if thread.notes_broadcasts and mx.autograd.is_recording():
            operands, net = tensors(args[:2], mx.nd.NDArray), thread.latest()
            sizes = [math.prod(each.shape) for each in operands]
            if net is not None and len(operands) == 2 and math.prod(result.shape) > max(sizes):
                net.broadcast(*operands)
        return result

    def _multiply_in_place(self, multiply: Callable[..., Any], array: Any, factor: Any) -> Any:
        for net in self._all():
            net.scaling(array)
        return multiply(array, factor)

    def _backward(
        self, backward: Callable[..., None], head: Any, /, *args: Any, **kwargs: Any
    ) -> None:
        out_grad = args[0] if args else kwargs.get("out_grad")
        self._tell_of(BackwardCall([head], out_grad is not None))
        backward(head, *args, **kwargs)

    def _parse_heads(self, parse: Callable[..., Any], heads: Any, head_grads: Any) -> Any:
        is_backward = nearest_caller_in(mx.autograd) == "backward"
        arrays = tensors(heads, mx.nd.NDArray)
        self._tell_of(BackwardCall(arrays, head_grads is not None, is_backward))
        return parse(heads, head_grads)

    def _tell_of(self, call: BackwardCall) -> None:
        """Reading the graph takes time, and in the usual loop there is only one round to reach."""
        thread.notes_broadcasts = False
        nets = [(net, rounds) for net in self._all() if (rounds := net.candidates())]
        if len(nets) == 1:
            ((net, rounds),) = nets
            if len(rounds) == 1 and rounds[0].reached_at is None and not net.is_in_doubt():
                net.backward(call, None)
                return
        if not (nets and call.heads):
            return
        try:
            graph = Recorded(call.heads)
        except mx.MXNetError:  # A head was not recorded, as MXNet is about to say.
            return
        for net, _ in nets:
            net.backward(call, graph)
