"""MXNet's C callbacks for operator outputs, made safe.

MXNet hands a callback an array handle that it must free, swallows whatever it raises, and has no
way to remove it. So ours is in place for one forward pass only, and then an idle one takes over.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import re
import signal
import threading
from typing import Any, Callable, ContextManager, Iterator

import mxnet as mx
from mxnet.base import _LIB, NDArrayHandle, check_call

from ..arrays import activation_values
from ..interface import Listener, Site
from .graph import Graph, Routes


class _SelfFreeing(ctypes.c_void_p):
    # `lru_cache` is here only to make a C function bind like a method.
    __del__ = functools.lru_cache(maxsize=0)(_LIB.MXNDArrayFree)


_TEXT, _POINTER = ctypes.c_char_p, ctypes.c_void_p
_EXECUTOR_HOOK = ctypes.CFUNCTYPE(None, _TEXT, _POINTER)
_CACHED_OP_HOOK = ctypes.CFUNCTYPE(None, _TEXT, _TEXT, _POINTER)
# `slice` takes the arguments and does nothing. Any Python code here would swallow a Ctrl-C.
_IDLE_EXECUTOR_HOOK = ctypes.CFUNCTYPE(None, _TEXT, _SelfFreeing)(slice)
_IDLE_CACHED_OP_HOOK = ctypes.CFUNCTYPE(None, _TEXT, _TEXT, _SelfFreeing)(slice)

_readers: dict[int, list[Reader]] = {}


def deliver(listener: Listener, sites: tuple[Site, ...], array: Any) -> None:
    with listener.notices.contain("activations"):
        wanted = [site for site in sites if listener.wants(site)]
        if wanted:
            listener.catch_up()
            values = activation_values(array)
            for site in wanted:
                listener.activation(site, values)


class Reader:
    """Takes the reports of one forward pass to a listener."""

    def __init__(self, routes: Routes, listener: Listener) -> None:
        self._routes, self._listener = routes, listener
        self._served: set[int] = set()

    def report(self, name: bytes, handle: int) -> None:
        sites = next((s for s in self._routes.get(name, ()) if id(s) not in self._served), None)
        if sites is None:
            return
        self._served.add(id(sites))
        borrowed = mx.nd.sparse._ndarray_cls(NDArrayHandle(handle), writable=False)
        try:
            deliver(self._listener, sites, borrowed)
        finally:
            borrowed.handle = NDArrayHandle()


def reading_executor(executor: Any, reader: Reader) -> ContextManager[None]:
    """Read an executor's forward pass, and pass every report on to the user's Monitor, if any."""
    users_hook = executor._monitor_callback

    def install(hook: Any) -> None:
        hook = hook or users_hook or _IDLE_EXECUTOR_HOOK
        inputs_too = bool(users_hook and executor._monitor_all)
        check_call(_LIB.MXExecutorSetMonitorCallbackEX(executor.handle, hook, None, inputs_too))

    pass_on = (lambda name, handle: users_hook(name, handle, None)) if users_hook else _free
    return _reading(executor, reader, _EXECUTOR_HOOK, install, pass_on)


class Twin:
    """A second CachedOp over a graph, which reports every operator under a name of its own."""

    def __init__(self, graph: Graph, flags: list[tuple[str, Any]]) -> None:
        self._op = mx.nd.CachedOp(graph.numbered(), flags)
        self._users_hook: Callable[..., None] | None = None
        self._users_backward_hook = _CACHED_OP_HOOK(self._pass_on)

    def __call__(self, *arrays: Any) -> Any:
        return self._op(*arrays)

    def _register_op_hook(self, callback: Any, monitor_all: bool) -> None:
        """HybridBlock calls this for the user's hook, which `reading` serves already."""

    def reading(
        self, reader: Reader, users_hook: Any = None, inputs_too: bool = False
    ) -> ContextManager[None]:
        self._users_hook = users_hook

        def install(hook: Any) -> None:
            # Backward reports here too, perhaps after this object is gone. The idle hook lasts.
            hook = hook or (self._users_backward_hook if users_hook else _IDLE_CACHED_OP_HOOK)
            check_call(_LIB.MXCachedOpRegisterOpHook(self._op.handle, hook, bool(inputs_too)))

        return _reading(self, reader, _CACHED_OP_HOOK, install, self._pass_on)

    def _pass_on(self, name: bytes, operator: bytes, handle: int) -> None:
        if self._users_hook is None:
            _free(name, handle)
        else:
            self._users_hook(re.sub(rb"^\d+\|", b"", name), operator, handle)


@contextlib.contextmanager
def _reading(
    target: Any,
    reader: Reader,
    prototype: Any,
    install: Callable[[Any], None],
    pass_on: Callable[..., None],
) -> Iterator[None]:
    """Nested uses on one target, as by a watcher and an observer, all get each report."""
    errors: list[BaseException] = []

    def report(name: bytes, *rest: Any) -> None:
        try:
            for each in () if errors else _readers[id(target)]:
                each.report(name, rest[-1])
        except BaseException as error:
            errors.append(error)
        pass_on(name, *rest)

    hook = prototype(report)
    with _signals_held():
        readers = _readers.setdefault(id(target), [])
        readers.append(reader)
        try:
            install(hook)
            yield
        finally:
            install(None)
            readers.remove(reader)
            if not readers:
                del _readers[id(target)]
    if errors:
        raise errors[0]


@contextlib.contextmanager
def _signals_held() -> Iterator[None]:
    """Run Python's handlers afterwards, since a callback would swallow what they raise."""
    is_main = threading.current_thread() is threading.main_thread()
    current = {n: signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM) if is_main}
    handlers = {number: handler for number, handler in current.items() if callable(handler)}
    caught: list[tuple[Any, Any]] = []
    try:
        for number in handlers:
            signal.signal(number, lambda number, frame: caught.append((number, frame)))
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for number, frame in caught:
            handlers[number](number, frame)


def _free(name: bytes, handle: int) -> None:
    _LIB.MXNDArrayFree(NDArrayHandle(handle))
