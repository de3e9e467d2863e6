"""What is logged together at one step."""

from __future__ import annotations

import dataclasses

import numpy as np

from ..board.events import NON_FINITE, clean_tag
from ..histogram.tensor import Tensor
from ..histogram.value import Histogram
from ..notices import Notices


@dataclasses.dataclass
class Entry:
    """Values by their final tags, in the order of writing.

    With `keeps_values`, a copy of each histogram's values is kept, for a writer that isn't ours.
    """

    step: int
    prefix: str = ""
    keeps_values: bool = False
    scalars: dict[str, float] = dataclasses.field(default_factory=dict)
    histograms: dict[str, Histogram] = dataclasses.field(default_factory=dict)
    values: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    texts: dict[str, str] = dataclasses.field(default_factory=dict)
    layout: bytes | None = None

    def tag(self, name: str) -> str:
        return clean_tag(f"{self.prefix}-{name}" if self.prefix else name)

    def add_scalar(self, name: str, value: float) -> None:
        self.scalars[self.tag(name)] = value

    def add_histogram(self, name: str, histogram: Histogram, tensor: Tensor | None) -> None:
        tag = self.tag(name)
        self.histograms[tag] = histogram
        if self.keeps_values and tensor is not None:
            self.values[tag] = tensor.finite_values()

    def non_finite(self) -> dict[str, float]:
        return {NON_FINITE + t: h.non_finite for t, h in self.histograms.items() if h.non_finite}

    def warn_of_non_finite(self, notices: Notices) -> None:
        for tag, histogram in self.histograms.items():
            if histogram.non_finite:
                notices.warn(
                    NON_FINITE + tag,
                    f"{tag} has {histogram.non_finite} non-finite values (NaN or inf) at step "
                    f"{self.step}; they are counted under {NON_FINITE}{tag}",
                )
