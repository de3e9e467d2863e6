"""Postpones Python's signal handlers while mxhist works inside a training loop.

A handler runs in whatever code is running. In ours, its exception would be taken for a failure to
log. In a callback from MXNet or in an array's `__del__`, it would be dropped.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` wraps it in enums, at 30 times the cost.
import signal
import threading
from typing import Any

_NUMBERS = sorted(map(int, signal.valid_signals()))


class _Thread(threading.local):
    is_holding = False


_thread = _Thread()


class Held:
    """A `with` block at whose end the handlers run, for the signals that came during it."""

    _handlers: dict[int, Any] | None = None

    def __enter__(self) -> None:
        if _thread.is_holding or threading.current_thread() is not threading.main_thread():
            return
        current = zip(_NUMBERS, map(_signal.getsignal, _NUMBERS))
        self._handlers = {number: handler for number, handler in current if callable(handler)}
        self._caught: dict[int, Any] = {}
        try:
            for number in self._handlers:
                _signal.signal(number, self._receive)
        except BaseException:  # From a handler whose turn had not come yet.
            self.__exit__()
            raise
        _thread.is_holding = True

    def __exit__(self, *exception: object) -> None:
        if self._handlers is None:
            return
        try:
            _thread.is_holding = False
            for number, handler in self._handlers.items():
                if _signal.getsignal(number) == self._receive:
                    _signal.signal(number, handler)
        finally:
            self._deliver()

    def _receive(self, number: int, frame: Any) -> None:
        # A second Ctrl-C gets through, in case that what we wait for never comes.
        if _thread.is_holding and not (number == signal.SIGINT and number in self._caught):
            self._caught[number] = frame
        elif self._handlers is not None:
            self._handlers[number](number, frame)

    def _deliver(self) -> None:
        if self._caught and self._handlers is not None:
            number = next(iter(self._caught))
            try:
                self._handlers[number](number, self._caught.pop(number))
            finally:
                self._deliver()
