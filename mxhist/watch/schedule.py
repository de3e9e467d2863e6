"""How closely each step is looked at."""

from __future__ import annotations

import enum


class Detail(enum.IntEnum):
    NONE = 0
    NORMS = 1
    HISTOGRAMS = 2


class Schedule:
    """The first step, every `every`th, and those that are asked for get histograms."""

    def __init__(self, every: int, otherwise: Detail) -> None:
        self._every, self._otherwise = every, otherwise
        self.updates = 0  # Requests count updates, since a resume may change the steps' numbers.
        self._requested = {1}

    def detail(self, step: int, updates_ahead: int = 1) -> Detail:
        is_due = step % self._every == 0 or self.updates + updates_ahead in self._requested
        return Detail.HISTOGRAMS if is_due else self._otherwise

    def sample_in(self, updates: int) -> None:
        """Ask for histograms of the `updates`th update from now."""
        self._requested.add(self.updates + updates)

    def count_update(self) -> None:
        self.updates += 1
        self._requested.discard(self.updates)
