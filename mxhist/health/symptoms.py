"""What can be seen to be wrong. docs/diagnosis.md gives each rule and its reason."""

from __future__ import annotations

import math
from typing import Callable, Mapping, NamedTuple, Optional

from ..stats.table import TENSOR_KINDS, StepStatistics
from .evidence import WEIGHTS, Evidence, middle

ENOUGH_OUTPUTS = 256
#: By this step, a net that is going to learn has begun to.
SETTLED = 50
_NO_SPREAD = 0.002


class Symptom(NamedTuple):
    """`text` follows "In `name` at step n, "."""

    kind: str
    name: str
    value: float
    text: str
    #: Healthy runs show it too, so it is reported only together with a cause.
    needs_cause: bool = False


Rule = Callable[[Evidence], Optional[Symptom]]


def non_finite(now: StepStatistics) -> Symptom | None:
    norm = now.gradient_norm
    spoiled = any(now[kind, "non_finite"] for kind in ("gradient", "parameter"))
    # A mask may hold -inf on purpose. It does no harm to the gradients, nor become NaN.
    if norm is not None:
        is_harmless = math.isfinite(norm)
    else:
        counts = now["activation", "non_finite"]
        is_wholly = any(name not in now["activation", "count"] for name in counts)
        is_harmless = not (spoiled or is_wholly or now["activation", "nan"])
    for kind in (*TENSOR_KINDS, "histogram"):
        counts = now[kind, "non_finite"]
        if counts and not (kind in ("input", "activation") and is_harmless):
            noun = kind.replace("histogram", "tensor")
            return _first(
                "non_finite", counts, f"the {noun} holds {{:,.0f}} non-finite values (NaN or inf)"
            )
    if norm is not None and math.isnan(norm):
        text = "a gradient outside node_names holds non-finite values, so the norm is {}"
        return _first("non_finite", {"gradient_norm": norm}, text)
    return None


def heavy_dropout(run: Evidence) -> Symptom | None:
    is_slow = run.step >= SETTLED and run.has_learnt_less_than(0.5)
    rates = run.now["setting", "dropout"].items()
    is_repeated = sum(rate >= 0.75 for _, rate in rates) > 1
    heavy = {
        name: rate for name, rate in rates if rate >= (0.75 if is_slow or is_repeated else 0.85)
    }
    return _first("heavy_dropout", heavy, "dropout removes {:.0%} of the values")


def identical_units(run: Evidence) -> Symptom | None:
    # One branch or head may start at zero. Its units part as soon as a gradient reaches them.
    deviations = run.initial.having("parameter", "std", "weight")
    alike = run.now["parameter", "identical_rows"]
    alike = {name: 1.0 for name in alike if name in run.ratios and deviations.get(name) == 0}
    is_everywhere = len(deviations) > 1 and not any(deviations.values())
    if not (is_everywhere or (run.samples > 1 and alike.keys() & run.reached)):
        return None
    names = alike or dict.fromkeys(deviations, 1.0)
    return _first("identical_units", names, "all units have the same weights, so they act as one")


def update_too_large(run: Evidence) -> Symptom | None:
    now, sizes = run.now, run.now["parameter", "size"]
    # The ratio alone is near 1 for any weight that starts near zero.
    ratios = {n: r for n, r in run.ratios.items() if r > 0.5 and r * sizes.get(n, 0.0) > 0.3}
    # BatchNorm undoes a change of scale before it, so with it more is needed.
    reaches_the_end = set(list(run.ratios)[-1:]) <= set(ratios)
    has_leapt = now is run.first and max(run.growth.values(), default=0) > 15
    if run.is_normalized and not (reaches_the_end or has_leapt):
        return None
    text = "one update changed the weights by {:.0%} of their size, which is far too large"
    return _first("update_too_large", ratios, text)


def exploding_gradient(run: Evidence) -> Symptom | None:
    # Size alone proves little, since it follows the scale of the loss.
    norm, first = run.now.gradient_norm or 0.0, run.first.gradient_norm or 0.0
    sizes = run.first.having("parameter", "size", "weight")
    has_huge_weights = run.now is run.first and (
        middle(run.gains) > 4 if run.gains else middle(sizes) > 0.9
    )
    has_grown = 0 < first * 1000 < norm or norm > 1e10
    moves_far = max(run.ratios.values(), default=1.0) > (0.1 if has_grown else 0.003)
    if not (norm > 100 and (has_grown or has_huge_weights) and moves_far):
        return None
    gradients = run.now.having("gradient", "size", *WEIGHTS)
    largest = max(gradients, key=gradients.__getitem__, default="gradient_norm")
    text = "the gradient is the largest of a set that is exploding, to a global norm of {:.3g}"
    return _first("exploding_gradient", {largest: norm}, text)


def dead_relu(run: Evidence) -> Symptom | None:
    # Each example of a sparse code uses few units, so the batch has to be large enough to tell.
    shares = _hidden_shares(run, "dead", hidden_only=False)
    rows = run.now["activation", "rows"]
    shares = {name: s for name, s in shares.items() if s == 1 or rows.get(name, 8) >= 8}
    return _first(
        "dead_relu", shares, "{:.0%} of the ReLU units are dead, zero for the whole batch"
    )


def saturated(run: Evidence) -> Symptom | None:
    # A confident classifier saturates its output, so only layers that feed weights count.
    shares = _hidden_shares(run, "saturated", hidden_only=True)
    is_stuck = run.step >= SETTLED and run.has_learnt_less_than(0.25)
    # A gate is meant to saturate, and may be set to do so from the start.
    others = {
        name: s for name, s in shares.items() if run.now.info("activation", name).role != "sigmoid"
    }
    if not (
        run.has_learnt_less_than(0.5, if_unknown=True)
        and (others or is_stuck or run.now is run.first)
    ):
        return None
    text = "{:.0%} of the outputs are saturated, at the limits of the tanh or sigmoid"
    symptom = _first("saturated", others or shares, text)
    return symptom._replace(needs_cause=not (others or is_stuck)) if symptom else None


def large_output(run: Evidence) -> Symptom | None:
    size = run.result("size") or 0.0
    if not (run.now is run.first and size > 15):
        return None
    return _of_result(
        run, "large_output", size, "the untrained net's outputs have a size of {:.3g}"
    )


def loss_rising(run: Evidence) -> Symptom | None:
    first, recent = run.loss or (1, 0)
    if recent < 10 * first or run.bad_batch is not None or run.ratio < 1e-3:
        return None
    return Symptom(
        "loss_rising", "loss", recent, f"the loss has risen from {first:.3g} to {recent:.3g}"
    )


def underflow(run: Evidence) -> Symptom | None:
    zeros = run.now.having("gradient", "zeros", "weight")
    stored = run.now["gradient", "stored"]
    tiny = {name: share for name, share in zeros.items() if share > 0.5 and stored[name] < 6e-5}
    is_stuck = run.samples >= 2 and run.has_learnt_less_than(0.5, if_unknown=True)
    if not (is_stuck and len(tiny) * 2 >= len(zeros)):
        return None
    return _first(
        "underflow", tiny, "{:.0%} of the gradient is zero, and the rest is too small for float16"
    )


def vanishing_gradient(run: Evidence) -> Symptom | None:
    # Norms are compared, because a large embedding has a tiny gradient per value by nature.
    sizes, counts = run.now.having("gradient", "size", *WEIGHTS), run.now["gradient", "count"]
    norms = {name: size * math.sqrt(counts[name]) for name, size in sizes.items()}
    is_late = run.step >= SETTLED and run.has_learnt_less_than(0.2, if_unknown=True)
    limit = (1e-2 if is_late and _is_constant(run) else 1e-4) * max(norms.values(), default=0.0)
    small = {n: size for n, size in sizes.items() if 0 < size < 1e-4 and norms[n] < limit}
    # It is a matter of depth only if it reaches the first layer, and not that layer alone.
    if len(small) < 2 or next(iter(sizes)) not in small:
        return None
    # A branch that starts at a small scale has such gradients too, but the signal passes it by.
    if not (_is_constant(run) or (run.result("spread") is None and is_late)):
        return None
    text = "the gradient is vanishing, at {:.2g} per value, far below that of later layers"
    return _first("vanishing_gradient", small, text)


def constant_output(run: Evidence) -> Symptom | None:
    # With no metric to show that it is stuck, a net such as a GAN's may only be slow to start.
    is_stuck = run.has_learnt_less_than(0.2, if_unknown=(run.result("spread") or 0) < _NO_SPREAD)
    if not (run.step >= SETTLED and is_stuck and _is_constant(run)):
        return None
    text = "the output varies by only {:.2g} across the batch, so the net ignores its input"
    return _of_result(run, "constant_output", run.result("spread") or 0.0, text)


def no_gradient(run: Evidence) -> Symptom | None:
    unregistered = run.now["setting", "unregistered"]
    if unregistered:
        return _first("no_gradient", unregistered, "a layer runs, but is in no `collect_params()`")
    if run.samples < 2 or run.step < 10 or not run.reached:
        return None
    layers, now = {*run.now["activation", "count"]}, run.now
    layers |= {name.rpartition("/")[0] for name in layers}
    idle = [name for name in run.ratios if name not in run.reached]
    running = [name for name in idle if now.info("parameter", name).owner in layers]
    text = "the gradient has been zero or stale at every step, though the layer runs"
    return _first("no_gradient", dict.fromkeys(running, 0.0), text)


def shrinking_weights(run: Evidence) -> Symptom | None:
    growth, decay = run.growth, run.now["model", "weight_decay"].get("", 0.0)
    # Under BatchNorm, and from weights that were too large, shrinking is harmless.
    is_severe = middle(growth) < 0.1 and run.has_learnt_less_than(
        0.5, if_unknown=not run.is_normalized
    )
    is_stuck = (
        middle(growth) < 0.7
        and decay >= 0.02
        and run.step >= 2 * SETTLED
        and run.has_learnt_less_than(0.8, if_unknown=not run.is_normalized)
    )
    if not (growth and (is_severe or is_stuck)):
        return None
    shrunk = {name: share for name, share in growth.items() if share <= middle(growth)}
    return _first(
        "shrinking_weights", shrunk, "the weights have shrunk to {:.2g} of their initial size"
    )


def rate_collapse(run: Evidence) -> Symptom | None:
    # A decay at the end of a run is meant. Here as much training again has followed it.
    gone = run.rate_gone_at
    is_unfinished = run.has_learnt_less_than(
        0.6, if_unknown=run.is_from_scratch and (gone or 0) <= 100
    )
    if gone is None or run.step < max(2 * gone, SETTLED) or not is_unfinished:
        return None
    text = f"the learning rate had fallen from {run.peak_rate:.2g} to nearly nothing by step {gone}"
    return Symptom(
        "rate_collapse", next(iter(run.now["parameter", "learning_rate"])), run.rate, text
    )


def squashed_output(run: Evidence) -> Symptom | None:
    if before_loss := run.now["setting", "squashed"]:
        return _first(
            "squashed_output",
            before_loss,
            "an activation is applied just before the loss's softmax",
        )
    chance, low, high = run.chance_loss, run.result("min"), run.result("max") or 0.0
    if chance is None or run.loss is None or low is None or low < 0 or run.step < SETTLED:
        return None
    loss, entropy, width = run.loss[1], run.result("entropy"), run.result("width") or 0
    if entropy is not None:  # With a loss that takes probabilities, the two are about equal.
        what, is_squashed = "sum to 1", loss > max(entropy + 0.25, _floor(width))
    elif high <= 1 and low > 0:
        what = "lie between 0 and 1"
        is_squashed = width > 2 and loss > _floor(width) and run.step >= 2 * SETTLED
    else:
        what = "are never negative, and some are always zero"
        is_squashed = bool(run.result("dead") and run.result("dead", run.previous))
    if not (is_squashed and loss < 1.1 * chance):
        return None
    text = f"the outputs {what}, and the loss stalls at {{:.3g}}"
    return _of_result(run, "squashed_output", loss, text)


def batch_statistics(run: Evidence) -> Symptom | None:
    now, means = run.now, run.now.having("parameter", "mean", "statistic")
    # A layer that uses its running statistics in training needs no batch.
    is_live = not run.now["setting", "global_statistics"]
    few = {
        n: rows for n, rows in now.having("activation", "rows", "batch_norm").items() if rows < 2
    }
    if few and is_live:
        return _first("batch_statistics", few, "BatchNorm gets a batch of {:.0f}")
    layers = list(now["activation", "std"])
    for before, layer in zip(layers, layers[1:]) if run.step >= 4 * SETTLED else ():
        own = [mean for name, mean in means.items() if now.info("parameter", name).owner == layer]
        variance = now["activation", "std"][before] ** 2
        is_as_it_began = len(own) == 2 and 0.7 < max(own) < 1.3 and abs(min(own)) < 0.1
        # A frozen layer is meant to stay as it is.
        is_trained = any(now.info("parameter", name).owner == layer for name in run.reached)
        if is_as_it_began and is_trained and not 0.25 < variance < 4 and run.is_from_scratch:
            text = (
                f"the running variance is still {max(own):.2g}, and the batch's is {variance:.2g}"
            )
            return Symptom("batch_statistics", layer, variance, text)
    return None


def update_too_small(run: Evidence) -> Symptom | None:
    # From the first update on, at one rate: not a warm-up, a decay or convergence.
    rates = [table["parameter", "learning_rate"] for table in (run.first, run.now)]
    if run.now is run.first or rates[0] != rates[1] or not run.reached or not run.ratios:
        return None
    is_frozen = max(run.ratios.values()) < 1e-8 and run.peak_ratio < 1e-8
    is_untrained = run.is_from_scratch or run.chance_loss is not None
    is_slow = run.step >= SETTLED and run.peak_ratio < 3e-5 and run.has_learnt_less_than(0.1, True)
    is_lagging = run.step >= 4 * SETTLED and run.peak_ratio < 1e-3 and run.has_learnt_less_than(0.1)
    if not (is_frozen or (is_untrained and (is_slow or is_lagging))):
        return None
    text = "updates change the weights by {:.2g} of their size, which is far too small"
    return _first("update_too_small", run.ratios, text)


def stalled(run: Evidence) -> Symptom | None:
    if run.step < 2 * SETTLED or not run.has_learnt_less_than(0.25) or not run.is_from_scratch:
        return None
    return Symptom(
        "stalled", "loss", run.progress or 0.0, "training has made hardly any progress", True
    )


#: Those that point to one cause come first, since the others may be their consequences.
RULES: tuple[Rule, ...] = (
    heavy_dropout,
    identical_units,
    batch_statistics,
    update_too_large,
    exploding_gradient,
    saturated,
    large_output,
    shrinking_weights,
    underflow,
    squashed_output,
    dead_relu,
    loss_rising,
    rate_collapse,
    vanishing_gradient,
    constant_output,
    no_gradient,
    update_too_small,
    stalled,
)


def _is_constant(run: Evidence) -> bool:
    spread, size = run.result("spread"), run.result("size") or 0.0
    return spread is not None and spread < max(_NO_SPREAD, min(0.03, 0.2 * size))


def _floor(classes: float) -> float:
    """Return the least cross-entropy that logits between 0 and 1 can reach."""
    return math.log(1 + (classes - 1) / math.e)


def _hidden_shares(run: Evidence, statistic: str, hidden_only: bool) -> dict[str, float]:
    now, counts = run.now, run.now["activation", "count"]
    layers = list(counts)
    owners = {now.info("parameter", name).owner for name in run.has_role("parameter", *WEIGHTS)}
    owning = [i for i, layer in enumerate(layers) if {layer, layer[: -len("_fwd")]} & owners]
    hidden = layers[: max(owning, default=len(layers) - 1)] if hidden_only else layers
    shares = now["activation", statistic]
    return {n: shares[n] for n in hidden if shares.get(n, 0) >= 0.9 and counts[n] >= ENOUGH_OUTPUTS}


def _of_result(run: Evidence, kind: str, value: float, text: str) -> Symptom:
    layers = [
        name
        for name in run.now["activation", "count"]
        if run.now.info("activation", name).role != "loss"
    ]
    return Symptom(kind, layers[-1] if layers else "output", value, text.format(value), True)


def _first(kind: str, figures: Mapping[str, float], text: str) -> Symptom | None:
    """Name the first of the tensors in `figures`, and count the rest."""
    if not figures:
        return None
    name, value = next(iter(figures.items()))
    others = f", and likewise in {len(figures) - 1} more" if len(figures) > 1 else ""
    return Symptom(kind, name, float(value), text.format(value) + others)
