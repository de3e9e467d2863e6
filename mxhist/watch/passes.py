"""Copies of a step's inputs, for when that step turns out to be worth a look."""

from __future__ import annotations

from ..models.interface import Pass
from ..models.values import Values

_MOST_PASSES = 256
#: Each device's first pass is kept whatever its size, and later ones while they fit in this.
_MOST_BYTES = 32 << 20


class KeptPasses:
    """With `keeps_all`, also the passes through parts of the net, and every pass's outputs."""

    def __init__(self, keeps_all: bool) -> None:
        self._keeps_all = keeps_all
        self.passes: list[Pass] = []
        self.is_complete = True
        #: The last pass of the last step that was applied.
        self.last_sound: Pass | None = None

    def begin(self, forward: Pass) -> None:
        if self._keeps_all or not self.passes or forward.source is self.passes[0].source:
            if self._has_room_for(forward):
                self.passes.append(forward.keep(with_outputs=self._keeps_all))
            else:
                self.is_complete = False

    def _has_room_for(self, forward: Pass) -> bool:
        if len(self.passes) >= _MOST_PASSES:
            return False
        if all(each.device != forward.device for each in self.passes):
            return True
        return self.is_complete and sum(each.size_in_bytes() for each in self.passes) < _MOST_BYTES

    def inputs(self) -> list[tuple[str, Values]]:
        """Return the model's data, and not what a loop hands from one of its parts to the next."""
        entries = (each for each in self.passes if each.source is self.passes[0].source)
        return [pair for each in entries for pair in each.inputs().items()]

    def end_step(self, applied: bool) -> None:
        if applied and self._keeps_all and self.passes:
            self.last_sound = self.passes[-1]
        self.passes, self.is_complete = [], True
