"""A folder may hold several attempts at the same steps. This finds those that are the latest."""

from __future__ import annotations

import dataclasses
import math
from typing import Sequence

import numpy as np

from ..board.history import FILE_SHIFT, Cut, Points
from .metric import Metric
from .table import Layers


@dataclasses.dataclass(eq=False)
class Attempt:
    """What one watcher, or one metric, wrote from `place` in the files up to the next attempt."""

    place: int
    first_step: int = 0
    #: The id of the log that wrote it. Format 2 and earlier have none.
    log: str | None = None
    model: str = ""
    metric: Metric | None = None
    #: Each description of the layers, with its place.
    layers: list[tuple[int, Layers]] = dataclasses.field(default_factory=list)
    #: The step from which a later attempt has done it again.
    outdated_from: float = math.inf

    def layers_at(self, place: int) -> Layers:
        return next((layers for at, layers in reversed(self.layers) if at < place), {})


def follow(attempts: list[Attempt], new: Attempt) -> None:
    """Add an attempt. Those of one log never outdate each other, as with folds in forks."""
    for earlier in attempts:
        is_rerun = earlier.log is None or earlier.log != new.log
        # A metric that another log adds to late, such as an evaluation's, has not begun again.
        if is_rerun and (new.metric is None or new.first_step <= earlier.first_step):
            earlier.outdated_from = min(earlier.outdated_from, new.first_step)
    attempts.append(new)


def outdate_dependents(attempts: Sequence[Attempt]) -> None:
    """With a watcher that began again go its metrics, and the nets that autolog found after it."""
    watchers = [each for each in attempts if each.metric is None and each.outdated_from <= 0]
    models, logs = {each.model for each in watchers}, {each.log for each in watchers}
    for each in attempts:
        if each.log is not None and (each.model in models or each.log.rpartition("/")[0] in logs):
            each.outdated_from = -math.inf


def guessed_cuts(points: Points, is_histogram: bool, may_repeat: bool) -> list[Cut]:
    """Find where a tag begins again, in a log that doesn't say. Going back a little is no sign."""
    earlier, later = points.steps[:-1], points.steps[1:]
    is_at_the_start = later <= points.steps[:1]
    if is_histogram:
        begins = (later < earlier) & is_at_the_start
        begins |= (later == earlier) & (is_at_the_start | (not may_repeat))
    else:  # A loop may count its batches from 0 in each epoch.
        begins = is_at_the_start & (np.diff(points.places >> FILE_SHIFT) > 0)
    cuts = []
    for index in np.flatnonzero(begins).tolist():
        cuts.append(Cut(int(points.places[index + 1]), int(later[index])))
    return cuts
