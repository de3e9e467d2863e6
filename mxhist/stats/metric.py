"""What a log says of a tag that no watcher wrote: a metric, or a node's histogram."""

from __future__ import annotations

from typing import NamedTuple


class Metric(NamedTuple):
    tag: str
    #: As it was typed, and without the log's prefix.
    name: str
    #: "loss" or "accuracy" where an EvalMetric's class tells, or "tensor" for a histogram.
    measures: str = ""
    is_evaluation: bool = False
    #: The id of the watched model that it describes, or else that of its log.
    model: str = ""
