"""The loss of a Gluon loop that `autolog` watches: the mean of what `backward` was called on."""

from __future__ import annotations

import collections
import functools
from typing import Any

from ..models.arrays import as_number
from ..models.interface import Updater
from ..notices import Notices
from ..watch import lateness
from ..watch.sampler import Sampler
from .callback import LogMetricsCallback

_MOST_PARTS = 10_000  # A program may call `backward` for ever with no update, as an attack does.


class Loss:
    """Each loss is read a step late, so that the loop never waits for it."""

    def __init__(self) -> None:
        self._parts: collections.deque[tuple[Any, int]] = collections.deque(maxlen=_MOST_PARTS)
        self._is_used = False
        self._unread: dict[LogMetricsCallback, tuple[int, list[tuple[Any, int]], float]] = {}
        self._notices = Notices()

    def follow(self, sampler: Sampler, log: LogMetricsCallback) -> None:
        sampler.on_step = functools.partial(self._step, log)

    def add(self, total: Any, count: int) -> None:
        if self._is_used:
            self._parts.clear()
            self._is_used = False
        self._parts.append((total, count))

    def catch_up(self) -> None:
        for log in list(self._unread):
            self._write(log)

    def _step(self, log: LogMetricsCallback, step: int, updater: Updater, applied: bool) -> None:
        # The parts stay, since one backward pass may serve the updates of several nets.
        self._is_used = True
        self._write(log)
        if applied and self._parts and (scale := updater.loss_scale()) is not None:
            self._unread[log] = (step, list(self._parts), scale)
            lateness.note(self)

    def _write(self, log: LogMetricsCallback) -> None:
        if log in self._unread:
            step, parts, scale = self._unread.pop(log)
            with self._notices.contain("the loss"):
                mean = sum(as_number(total) for total, _ in parts) / max(
                    sum(n for _, n in parts), 1
                )
                log._metrics.write(step, [("loss", mean / scale)], log._prefix(None), None)
