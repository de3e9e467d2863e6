"""Rules that turn a step's statistics into findings. docs/diagnosis.md gives their reasons."""

from __future__ import annotations

import collections
import dataclasses
import math
import re
from statistics import median_low
from typing import Callable, Optional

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

# Biases and scales start from constants, and some have no gradient by design.
_NOT_A_WEIGHT = re.compile(r"(bias|beta|gamma|mean|var|alpha)$")


@dataclasses.dataclass(frozen=True)
class Finding:
    """Something that looks wrong: its `kind`, the layer's `name`, the `step` and the figure.

    `message` says all of that in words, with the usual remedy.

        fatal = [finding for finding in watcher.findings if finding.kind == "non_finite"]
    """

    kind: str
    name: str
    step: int
    value: float
    message: str


class Snapshot:
    """One step's statistics, as {family: {name: value}} with names in network order.

    A `_histogram` family holds the number of finite values.
    """

    def __init__(self, step: int) -> None:
        self.step = step
        self.statistics: dict[str, dict[str, float]] = collections.defaultdict(dict)

    def __getitem__(self, family: str) -> dict[str, float]:
        return self.statistics.get(family, {})

    def of_weights(self, family: str) -> dict[str, float]:
        return {name: v for name, v in self[family].items() if not _NOT_A_WEIGHT.search(name)}

    def sizes(self, kind: str) -> dict[str, float]:
        """Return the root mean square of each weight, or of its gradient."""
        means = self[f"{kind}_mean"]
        deviations = self.of_weights(f"{kind}_std").items()
        return {name: math.hypot(std, means.get(name, 0.0)) for name, std in deviations}


#: Takes this step's snapshot, and that of the first update.
Rule = Callable[[Snapshot, Snapshot], Optional[Finding]]


def non_finite(now: Snapshot, first: Snapshot) -> Finding | None:
    norm = now["gradient_norm"].get("gradient_norm")
    # A mask may hold -inf on purpose, and then it does the gradients no harm.
    is_harmless = norm is not None and math.isfinite(norm)
    for kind in ("activation", "gradient", "parameter", "tensor"):
        counts = now[f"{kind}_non_finite"]
        if counts and not (kind == "activation" and is_harmless):
            what = f"the {kind} holds {{:,.0f}} non-finite values (NaN or inf)"
            return _finding("non_finite", now, counts, what, _CHECK_INPUTS)
    if norm is not None and math.isnan(norm):
        what = "a gradient outside node_names holds non-finite values, so the norm is {}"
        return _finding("non_finite", now, now["gradient_norm"], what, _CHECK_INPUTS)
    return None


def update_too_large(now: Snapshot, first: Snapshot) -> Finding | None:
    # The ratio alone is near 1 for any weight that starts near zero.
    sizes = now.sizes("parameter")
    ratios = {
        name: ratio
        for name, ratio in now.of_weights("update_ratio").items()
        if ratio > LARGE_RATIO and ratio * sizes.get(name, 0.0) > LARGE_CHANGE
    }
    # BatchNorm undoes any change of scale before it, so with it the last layer has to show it too.
    names, last = now["update_ratio"], list(now.of_weights("update_ratio"))[-1:]
    is_plain = any(n.endswith("bias") for n in names) and not any(
        n.endswith("gamma") for n in names
    )
    if not (is_plain or set(last) <= set(ratios)):
        return None
    what = "one update changed the weights by {:.0%} of their size, which is far too large"
    return _finding("update_too_large", now, ratios, what, "Lower the learning rate.")


def exploding_gradient(now: Snapshot, first: Snapshot) -> Finding | None:
    # Size alone proves little, since it follows the scale of the loss.
    norm, first_norm = (each["gradient_norm"].get("gradient_norm", 0.0) for each in (now, first))
    weights, gradients = list(now.sizes("parameter").values()), now.sizes("gradient")
    has_huge_weights = now is first and bool(weights) and median_low(weights) > HUGE_WEIGHT
    has_grown = 0 < first_norm * EXPLODED_GROWTH < norm
    if not (norm > EXPLODED_OUTRIGHT or (norm > EXPLODED_NORM and (has_grown or has_huge_weights))):
        return None
    largest = max(gradients, key=gradients.__getitem__, default="gradient_norm")
    what = "the gradient is the largest of a set that is exploding, to a global norm of {:.3g}"
    remedy = "Use smaller initial weights (Xavier), lower the learning rate, or clip gradients."
    return _finding("exploding_gradient", now, {largest: norm}, what, remedy)


def dead_relu(now: Snapshot, first: Snapshot) -> Finding | None:
    shares = _shares_from(now, "activation_dead", DEAD_SHARE)
    what = "{:.0%} of the ReLU units are dead, zero for the whole batch"
    remedy = "Lower the learning rate, check the biases, or use LeakyReLU or BatchNorm."
    return _finding("dead_relu", now, shares, what, remedy)


def saturated(now: Snapshot, first: Snapshot) -> Finding | None:
    # A confident classifier saturates its output, so only layers that feed weights count.
    layers, weights = list(now["activation_histogram"]), now.of_weights("parameter_histogram")
    owners = {name[: match.start()] for name in weights for match in re.finditer("[._]", name)}
    owning = [i for i, layer in enumerate(layers) if re.sub("_fwd$", "", layer) in owners]
    hidden = layers[: max(owning, default=len(layers) - 1)]
    shares = _shares_from(now, "activation_saturated", SATURATED_SHARE)
    shares = {name: share for name, share in shares.items() if name in hidden}
    what = "{:.0%} of the outputs are saturated, at the limits of the tanh or sigmoid"
    remedy = "Use smaller initial weights (Xavier), normalise the inputs, or add BatchNorm."
    return _finding("saturated", now, shares, what, remedy)


def vanishing_gradient(now: Snapshot, first: Snapshot) -> Finding | None:
    # Norms are compared, because a large embedding has a tiny gradient per value by nature.
    sizes, counts = now.sizes("gradient"), now["gradient_histogram"]
    norms = {name: size * math.sqrt(counts.get(name, 1)) for name, size in sizes.items()}
    limit = VANISHED_SHARE * max(norms.values(), default=0.0)
    small = {n: size for n, size in sizes.items() if 0 < size < VANISHED_SIZE and norms[n] < limit}
    # It is a matter of depth only if it reaches the first layer, and not that layer alone.
    if len(small) < 2 or next(iter(sizes)) not in small:
        return None
    what = "the gradient is vanishing, at {:.2g} per value, far below that of later layers"
    remedy = "Use ReLU, BatchNorm or residual connections, or larger initial weights."
    return _finding("vanishing_gradient", now, small, what, remedy)


def update_too_small(now: Snapshot, first: Snapshot) -> Finding | None:
    # From the first update on, at one rate: not a warm-up, a decay or convergence.
    rates = now["learning_rate"]
    ratios = {n: r for n, r in first.of_weights("update_ratio").items() if rates.get(n, 0.0) > 0}
    later = [now["update_ratio"].get(name, math.inf) for name in ratios]
    if now is first or rates != first["learning_rate"] or not any(first.sizes("gradient").values()):
        return None
    if not all(ratio < SMALL_RATIO for ratio in (*ratios.values(), *later)):
        return None
    what = "updates change the weights by {:.2g} of their size, which is far too small"
    return _finding("update_too_small", first, ratios, what, "Raise the learning rate.")


_CHECK_INPUTS = "Check the input data and the loss, lower the learning rate, or clip gradients."
_RULES: tuple[Rule, ...] = (
    update_too_large,
    exploding_gradient,
    dead_relu,
    saturated,
    vanishing_gradient,
    update_too_small,
)
_CONSEQUENCES = ("vanishing_gradient", "update_too_small")


class Checkup:
    """Applies the rules to one model's steps, and reports each kind of fault once."""

    def __init__(self) -> None:
        self.findings: list[Finding] = []
        self._first: Snapshot | None = None

    def add(self, now: Snapshot) -> list[Finding]:
        """Return the findings that are new at this step."""
        known = len(self.findings)
        if any(finding.kind == "non_finite" for finding in self.findings):
            return []  # Nothing that follows a NaN means anything.
        if self._first is None and (now["gradient_norm"] or now["update_ratio"]):
            self._first = now
        first = self._first or now
        for rule in (non_finite,) if non_finite(now, first) else _RULES:
            kinds = [finding.kind for finding in self.findings]
            finding = rule(now, first)
            if (
                finding
                and finding.kind not in kinds
                and not (kinds and finding.kind in _CONSEQUENCES)
            ):
                self.findings.append(finding)
        return self.findings[known:]


def _shares_from(now: Snapshot, family: str, least: float) -> dict[str, float]:
    counts = now["activation_histogram"]
    return {
        name: share
        for name, share in now[family].items()
        if share >= least and counts.get(name, ENOUGH_OUTPUTS) >= ENOUGH_OUTPUTS
    }


def _finding(
    kind: str, when: Snapshot, figures: dict[str, float], what: str, remedy: str
) -> Finding | None:
    """Name the first of the tensors in `figures`, and count the rest."""
    if not figures:
        return None
    name, value = next(iter(figures.items()))
    others = f", and likewise in {len(figures) - 1} more" if len(figures) > 1 else ""
    message = f"In `{name}` at step {when.step}, {what.format(value)}{others}. {remedy}"
    return Finding(kind, name, when.step, float(value), message)
