"""The options of `watch`, checked."""

from __future__ import annotations

from typing import Any, NamedTuple

from .. import arguments
from ..board.events import clean_tag
from ..histogram.bins import Rule, parse_bins
from ..selection import Selection

KINDS = ("parameters", "gradients", "activations", "updates", "learning_rates")


class Options(NamedTuple):
    every: int
    prefix: str
    selection: Selection
    rule: Rule
    guard: bool
    kinds: frozenset[str]

    @classmethod
    def parse(
        cls, every: Any, prefix: str, node_names: Any, bins: Any, guard: Any, kinds: Any
    ) -> Options:
        chosen = frozenset([kinds] if isinstance(kinds, str) else kinds)
        if unknown := chosen - set(KINDS):
            raise ValueError(
                f"kinds has {sorted(map(str, unknown))}; the kinds are {', '.join(KINDS)}"
            )
        every = arguments.whole_number("every", every, 1)
        prefix = clean_tag(prefix)
        return cls(every, prefix, Selection(node_names), parse_bins(bins), bool(guard), chosen)
