"""Warnings. They go to the `mxhist` logger, since `warnings.warn` can be set to end a run."""

from __future__ import annotations

import contextlib
import logging
from typing import Hashable, Iterator

logger = logging.getLogger("mxhist")

_USERS = "_mxhist_lets_through"


def mark_as_users(error: Exception) -> None:
    """Let an error of the model itself pass through `Notices.contain`."""
    setattr(error, _USERS, True)


class Notices:
    """Gives each warning once."""

    def __init__(self) -> None:
        self._given: set[Hashable] = set()

    def warn(self, key: Hashable, message: str) -> None:
        if key not in self._given:
            self._given.add(key)
            logger.warning("mxhist: %s", message)

    @contextlib.contextmanager
    def contain(self, what: str) -> Iterator[None]:
        """Turn a failure to log `what` into a warning, so that training goes on."""
        try:
            yield
        except Exception as error:
            if hasattr(error, _USERS):
                raise
            self.warn(what, f"could not log {what} ({type(error).__name__}: {error})")
