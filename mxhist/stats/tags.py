"""The only place where a watcher's tags are built and parsed."""

from __future__ import annotations

import functools
import re

from ..board.events import clean_tag
from .table import EVERY_STEP_NORM, FINDINGS, FROZEN, GRADIENT_NORM, HEALTH, TENSOR_KINDS, Key

EPOCH = "progress/epoch"
SPEED = "speed/samples_per_second"

#: The statistics that are logged as `<family>/<layer>`. All others serve only the rules.
FAMILIES = {
    **{(k, s): f"{k}_{s}" for k in TENSOR_KINDS for s in ("histogram", "mean", "std")},
    ("activation", "dead"): "activation_dead",
    ("activation", "saturated"): "activation_saturated",
    ("parameter", "update_ratio"): "update_ratio",
    ("parameter", "learning_rate"): "learning_rate",
    GRADIENT_NORM[:2]: "gradient_norm",
    EVERY_STEP_NORM[:2]: "every_step/gradient_norm",
    HEALTH[:2]: "health",
    FROZEN[:2]: "mxhist/frozen",
    FINDINGS[:2]: "mxhist/findings",
}
_COLUMNS = {family: column for column, family in FAMILIES.items()}
_BY_LAYER, _WHOLE = (
    "|".join(family for (kind, _), family in FAMILIES.items() if (kind == "model") is whole)
    for whole in (False, True)
)
_TAG = re.compile(rf"(?:(.*?)-)??(?:({_BY_LAYER})/(.+)|({_WHOLE}))", re.DOTALL)


def prefixed(prefix: str, name: str) -> str:
    return f"{prefix}-{name}" if prefix else name


def tag_of(prefix: str, key: Key) -> str:
    family = FAMILIES[key[:2]]
    return clean_tag(prefixed(prefix, family if key.kind == "model" else f"{family}/{key.layer}"))


@functools.lru_cache(maxsize=1 << 14)
def parse(tag: str) -> tuple[str, Key] | None:
    """Return the prefix and key of a tag that has the form of a watcher's."""
    match = _TAG.fullmatch(tag)
    if match is None:
        return None
    return match[1] or "", Key(*_COLUMNS[match[2] or match[4]], match[3] or "")
