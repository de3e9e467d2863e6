"""Rules that turn a step's statistics into findings. docs/diagnosis.md gives their reasons."""

from __future__ import annotations

import math
from statistics import median_low
from typing import Callable, Optional

from ..stats.table import StepStatistics
from .finding import Finding

DEAD_SHARE = 0.9
SATURATED_SHARE = 0.9
ENOUGH_OUTPUTS = 256
VANISHED_SIZE = 1e-6
VANISHED_SHARE = 1e-4
EXPLODED_NORM = 100.0
EXPLODED_GROWTH = 1e3
EXPLODED_OUTRIGHT = 1e10
HUGE_WEIGHT = 0.9
LARGE_RATIO = 0.5
LARGE_CHANGE = 0.3
SMALL_RATIO = 1e-8

_WEIGHTS = ("weight", "embedding")

#: Takes this step's snapshot, and that of the first update.
Rule = Callable[[StepStatistics, StepStatistics], Optional[Finding]]


def non_finite(now: StepStatistics, first: StepStatistics) -> Finding | None:
    norm = now.gradient_norm
    # A mask may hold -inf on purpose, and then it does the gradients no harm.
    is_harmless = norm is not None and math.isfinite(norm)
    for kind in ("activation", "gradient", "parameter", "histogram"):
        counts = now[kind, "non_finite"]
        if counts and not (kind == "activation" and is_harmless):
            noun = kind.replace("histogram", "tensor")
            what = f"the {noun} holds {{:,.0f}} non-finite values (NaN or inf)"
            return _finding("non_finite", now, counts, what, _CHECK_INPUTS)
    if norm is not None and math.isnan(norm):
        what = "a gradient outside node_names holds non-finite values, so the norm is {}"
        return _finding("non_finite", now, {"gradient_norm": norm}, what, _CHECK_INPUTS)
    return None


def update_too_large(now: StepStatistics, first: StepStatistics) -> Finding | None:
    # The ratio alone is near 1 for any weight that starts near zero.
    sizes = now.having("parameter", "size", *_WEIGHTS)
    ratios = {
        name: ratio
        for name, ratio in now.having("parameter", "update_ratio", *_WEIGHTS).items()
        if ratio > LARGE_RATIO and ratio * sizes.get(name, 0.0) > LARGE_CHANGE
    }
    # BatchNorm undoes any change of scale before it, so with it the last layer has to show it too.
    last = list(now.having("parameter", "update_ratio", *_WEIGHTS))[-1:]
    biases, scales = (now.having("parameter", "update_ratio", role) for role in ("bias", "scale"))
    is_plain = bool(biases) and not scales
    if not (is_plain or set(last) <= set(ratios)):
        return None
    what = "one update changed the weights by {:.0%} of their size, which is far too large"
    return _finding("update_too_large", now, ratios, what, "Lower the learning rate.")


def exploding_gradient(now: StepStatistics, first: StepStatistics) -> Finding | None:
    # Size alone proves little, since it follows the scale of the loss.
    norm, first_norm = (each.gradient_norm or 0.0 for each in (now, first))
    weights, gradients = (
        list(now.having("parameter", "size", *_WEIGHTS).values()),
        now.having("gradient", "size", *_WEIGHTS),
    )
    has_huge_weights = now is first and bool(weights) and median_low(weights) > HUGE_WEIGHT
    has_grown = 0 < first_norm * EXPLODED_GROWTH < norm
    if not (norm > EXPLODED_OUTRIGHT or (norm > EXPLODED_NORM and (has_grown or has_huge_weights))):
        return None
    largest = max(gradients, key=gradients.__getitem__, default="gradient_norm")
    what = "the gradient is the largest of a set that is exploding, to a global norm of {:.3g}"
    remedy = "Use smaller initial weights (Xavier), lower the learning rate, or clip gradients."
    return _finding("exploding_gradient", now, {largest: norm}, what, remedy)


def dead_relu(now: StepStatistics, first: StepStatistics) -> Finding | None:
    shares = _shares_from(now, "dead", DEAD_SHARE)
    what = "{:.0%} of the ReLU units are dead, zero for the whole batch"
    remedy = "Lower the learning rate, check the biases, or use LeakyReLU or BatchNorm."
    return _finding("dead_relu", now, shares, what, remedy)


def saturated(now: StepStatistics, first: StepStatistics) -> Finding | None:
    # A confident classifier saturates its output, so only layers that feed weights count.
    layers = list(now["activation", "count"])
    owners = {
        info.owner for info in now.layers.get("parameter", {}).values() if info.role in _WEIGHTS
    }
    owning = [i for i, layer in enumerate(layers) if {layer, layer[: -len("_fwd")]} & owners]
    hidden = layers[: max(owning, default=len(layers) - 1)]
    shares = _shares_from(now, "saturated", SATURATED_SHARE)
    shares = {name: share for name, share in shares.items() if name in hidden}
    what = "{:.0%} of the outputs are saturated, at the limits of the tanh or sigmoid"
    remedy = "Use smaller initial weights (Xavier), normalise the inputs, or add BatchNorm."
    return _finding("saturated", now, shares, what, remedy)


def vanishing_gradient(now: StepStatistics, first: StepStatistics) -> Finding | None:
    # Norms are compared, because a large embedding has a tiny gradient per value by nature.
    sizes, counts = now.having("gradient", "size", *_WEIGHTS), now["gradient", "count"]
    norms = {name: size * math.sqrt(counts.get(name, 1)) for name, size in sizes.items()}
    limit = VANISHED_SHARE * max(norms.values(), default=0.0)
    small = {n: size for n, size in sizes.items() if 0 < size < VANISHED_SIZE and norms[n] < limit}
    # It is a matter of depth only if it reaches the first layer, and not that layer alone.
    if len(small) < 2 or next(iter(sizes)) not in small:
        return None
    what = "the gradient is vanishing, at {:.2g} per value, far below that of later layers"
    remedy = "Use ReLU, BatchNorm or residual connections, or larger initial weights."
    return _finding("vanishing_gradient", now, small, what, remedy)


def update_too_small(now: StepStatistics, first: StepStatistics) -> Finding | None:
    # From the first update on, at one rate: not a warm-up, a decay or convergence.
    rates = now["parameter", "learning_rate"]
    ratios = {
        n: r
        for n, r in first.having("parameter", "update_ratio", *_WEIGHTS).items()
        if rates.get(n, 0.0) > 0
    }
    later = [now["parameter", "update_ratio"].get(name, math.inf) for name in ratios]
    if (
        now is first
        or rates != first["parameter", "learning_rate"]
        or not any(first.having("gradient", "size", *_WEIGHTS).values())
    ):
        return None
    if not all(ratio < SMALL_RATIO for ratio in (*ratios.values(), *later)):
        return None
    what = "updates change the weights by {:.2g} of their size, which is far too small"
    return _finding("update_too_small", first, ratios, what, "Raise the learning rate.")


_CHECK_INPUTS = "Check the input data and the loss, lower the learning rate, or clip gradients."
RULES: tuple[Rule, ...] = (
    update_too_large,
    exploding_gradient,
    dead_relu,
    saturated,
    vanishing_gradient,
    update_too_small,
)
CONSEQUENCES = ("vanishing_gradient", "update_too_small")


def _shares_from(now: StepStatistics, statistic: str, least: float) -> dict[str, float]:
    counts = now["activation", "count"]
    return {
        name: share
        for name, share in now["activation", statistic].items()
        if share >= least and counts.get(name, ENOUGH_OUTPUTS) >= ENOUGH_OUTPUTS
    }


def _finding(
    kind: str, when: StepStatistics, figures: dict[str, float], what: str, remedy: str
) -> Finding | None:
    """Name the first of the tensors in `figures`, and count the rest."""
    if not figures:
        return None
    name, value = next(iter(figures.items()))
    others = f", and likewise in {len(figures) - 1} more" if len(figures) > 1 else ""
    message = f"In `{name}` at step {when.step}, {what.format(value)}{others}. {remedy}"
    return Finding(kind, name, when.step, float(value), message)
