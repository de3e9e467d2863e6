"""Postpones Python's signal handlers while mxhist works inside a training loop.

A handler runs in whatever code is running. In ours, its exception would be taken for a failure to
log. In a callback from MXNet or in an array's `__del__`, it would be dropped.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` wraps it in enums, at 30 times the cost.
import signal
import sys
import threading
from typing import Any, Callable

_NUMBERS = sorted(map(int, signal.valid_signals()))


class _Thread(threading.local):
    #: While signals are held, the handlers that are to run afterwards.
    due: dict[int, Callable[..., Any]] | None = None


_thread = _Thread()


class _StandIn:
    """Takes a handler's place. If an exception leaves one there, the next block takes it away."""

    def __init__(self, handler: Callable[..., Any]) -> None:
        self.handler: Callable[..., Any] = handler.handler if type(handler) is _StandIn else handler

    def __call__(self, number: int, frame: Any) -> None:
        due = _thread.due
        # A second Ctrl-C gets through, in case that what we wait for never comes.
        if due is None or (number == signal.SIGINT and number in due):
            self.handler(number, frame)
        else:
            due[number] = self.handler


class Held:
    """A `with` block at whose end the handlers run, for the signals that came during it."""

    _stand_ins: dict[int, _StandIn] | None = None

    def __enter__(self) -> None:
        if _thread.due is not None or threading.current_thread() is not threading.main_thread():
            return
        current = zip(_NUMBERS, map(_signal.getsignal, _NUMBERS))
        self._stand_ins = {number: _StandIn(each) for number, each in current if callable(each)}
        try:
            for number, stand_in in self._stand_ins.items():
                _signal.signal(number, stand_in)
        except BaseException:  # From a handler whose turn had not come yet.
            self.__exit__()
            raise
        _thread.due = {}

    def __exit__(self, *exception: object) -> None:
        if self._stand_ins is None:
            return
        due, _thread.due = _thread.due or {}, None
        try:
            for number, stand_in in self._stand_ins.items():
                if _signal.getsignal(number) is stand_in:
                    _signal.signal(number, stand_in.handler)
        finally:
            _deliver(due)


def _deliver(due: dict[int, Callable[..., Any]]) -> None:
    if due:
        number = next(iter(due))
        try:
            due.pop(number)(number, sys._getframe())  # The interrupted frame has lost its callers.
        finally:
            _deliver(due)
