"""Which steps are sampled."""

from __future__ import annotations


class Schedule:
    """The first step, every `every`th, and those that are asked for."""

    def __init__(self, every: int) -> None:
        self._every = every
        self._updates = 0  # Requests count updates, since a resume may change the steps' numbers.
        self._requested = {1}

    def is_due(self, step: int, updates_ahead: int = 1) -> bool:
        return step % self._every == 0 or self._updates + updates_ahead in self._requested

    def sample_in(self, updates: int) -> None:
        """Ask for a sample of the `updates`th update from now."""
        self._requested.add(self._updates + updates)

    def count_update(self) -> None:
        self._updates += 1
        self._requested.discard(self._updates)
