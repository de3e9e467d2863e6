"""What learns of a step one step late catches up at exit, even if nobody closes its log."""

from __future__ import annotations

import atexit
from typing import Protocol

from ..process import shared


class Late(Protocol):
    def catch_up(self) -> None: ...


def note(late: Late) -> None:
    if shared.late is None:
        shared.late = set()
        atexit.register(_catch_up)  # Only now, so that it runs before MXNet's own shutdown.
    shared.late.add(late)


def forget(late: Late) -> None:
    if shared.late is not None:
        shared.late.discard(late)


def _catch_up() -> None:
    for late in list(shared.late or ()):
        late.catch_up()
