"""Names and numbers from MXNet's metrics, and from mappings of them."""

from __future__ import annotations

import math
from typing import Any, Iterator, Mapping

from .arrays import as_number


def flattened(metrics: Any, path: str = "") -> Iterator[tuple[str, float]]:
    """Yield each number, with nested keys joined by `/`."""
    if hasattr(metrics, "get_name_value"):
        metrics = metric_values(metrics)
    elif isinstance(metrics, Mapping):
        metrics = list(metrics.items())
    # Pairs, as `Module.score` returns them. Two metrics may have one name.
    if isinstance(metrics, list) and all(isinstance(pair, tuple) for pair in metrics):
        for name, value in metrics:
            yield from flattened(value, f"{path}/{name}" if path else str(name))
    elif not path:
        raise TypeError(f"expected an EvalMetric or a mapping, not {type(metrics).__name__}")
    else:
        try:
            yield path, as_number(metrics)
        except (TypeError, ValueError) as error:
            raise type(error)(f"the metric {path!r}: {error}") from None


def metric_values(metric: Any) -> list[tuple[str, Any]]:
    """Return a metric's names and values, without the NaN that only says that it is empty."""
    pairs = list(metric.get_name_value())
    if not any(_is_nan(value) for _, value in pairs):
        return pairs
    if isinstance(getattr(metric, "metrics", None), list):
        return [pair for child in metric.metrics for pair in metric_values(child)]
    if getattr(metric, "num_inst", 1):
        return pairs
    # A Speedometer has just reset it, and what is left is the figure for the epoch so far.
    if getattr(metric, "_has_global_stats", False) and getattr(metric, "global_num_inst", 0):
        return list(metric.get_global_name_value())
    return [(name, value) for name, value in pairs if not _is_nan(value)]


def _is_nan(value: Any) -> bool:
    return isinstance(value, float) and math.isnan(value)
