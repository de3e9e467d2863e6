"""Why a symptom shows. Each cause gives its evidence and the one thing to change, or None."""

from __future__ import annotations

from typing import Callable, Optional, Tuple

from .evidence import Evidence, middle

#: The cause's name, and its sentences.
Cause = Optional[Tuple[str, str]]


def large_inputs(run: Evidence) -> Cause:
    # Raw pixels into BatchNorm are fine, and so are the indices of an embedding.
    table = run.first if run.first["input", "size"] else run.now
    name, size = max(table["input", "size"].items(), key=lambda pair: pair[1], default=("", 0.0))
    layers = list(table["activation", "size"].items())[:2]
    roles = [table.info("activation", layer).role for layer, _ in layers]
    is_wide = (
        not layers
        or layers[0][1] > 3
        or max(table["activation", "saturated"].values(), default=0) > 0.5
    )
    if (
        size < 10
        or not is_wide
        or any("norm" in role for role in roles)
        or run.has_role("parameter", "embedding")
    ):
        return None
    return (
        "input_scale",
        f"The input `{name}` has a size of {size:.3g}. Scale the inputs to about 1.",
    )


def small_inputs(run: Evidence) -> Cause:
    name, size = max(run.now["input", "size"].items(), key=lambda pair: pair[1], default=("", 0.0))
    if not 0 < size < 0.02:
        return None
    return (
        "input_scale",
        f"The input `{name}` has a size of only {size:.2g}. Scale the inputs to about 1.",
    )


def large_weights(run: Evidence) -> Cause:
    gains = run.gains or {
        n: 5 * s for n, s in run.initial.having("parameter", "size", "weight").items() if s > 0.9
    }
    name = max(gains, key=gains.__getitem__, default="")
    if gains.get(name, 0) < 4:
        return None
    size = run.initial["parameter", "size"][name]
    return (
        "initialization",
        f"`{name}` began far too large, at a size of {size:.2g}. Initialize with Xavier.",
    )


def small_weights(run: Evidence) -> Cause:
    if len(run.gains) < 3 or not 0 < middle(run.gains) < 0.3 or run.is_normalized:
        return None
    evidence = f"Each layer began by multiplying its input's size by {middle(run.gains):.2g}."
    return "initialization", f"{evidence} Initialize with Xavier."


def negative_biases(run: Evidence) -> Cause:
    means = run.initial.having("parameter", "mean", "bias")
    name = min(means, key=means.__getitem__, default="")
    if means.get(name, 0) > -0.5:
        return None
    return "initialization", f"`{name}` began at {means[name]:.2g}. Start the biases at zero."


def depth(run: Evidence) -> Cause:
    sigmoids, layers = run.has_role("activation", "sigmoid"), run.has_role("parameter", "weight")
    if len(sigmoids) >= 3:
        return (
            "depth",
            f"The signal fades through {len(sigmoids)} sigmoid layers. Use ReLU in their place.",
        )
    if len(layers) >= 8 and not run.is_normalized:
        return (
            "depth",
            f"The signal fades through {len(layers)} layers. "
            "Add BatchNorm or residual connections.",
        )
    return None


def high_rate(run: Evidence) -> Cause:
    growth = max(run.growth.values(), default=0.0)
    if growth > 3:
        evidence = f"The weights have grown {growth:.3g}-fold."
    elif run.peak_ratio > 0.1 and middle(run.gains or {"": 1}) > 0.2:
        evidence = f"Updates have changed the weights by {run.peak_ratio:.0%} at once."
    else:
        return None
    return (
        "rate_too_high",
        f"{evidence} Lower the learning rate, and check that `rescale_grad` is 1 / batch size.",
    )


def runaway(run: Evidence) -> Cause:
    """The norms have climbed for several steps, where a fault of arithmetic comes at once."""
    if run.first_norm is None or sum(norm > 30 * run.first_norm for norm in run.norms) < 2:
        return None
    evidence = f"The gradient norm had climbed from {run.first_norm:.3g} to {max(run.norms):.3g}."
    return "rate_too_high", f"{evidence} Lower the learning rate."


def low_rate(run: Evidence) -> Cause:
    return (
        "rate_too_low",
        f"The rate is {run.rate:.2g}. Raise it, or check that the loss isn't averaged twice.",
    )


def bad_batch(run: Evidence) -> Cause:
    if run.bad_batch is None or not run.previous.step <= run.bad_batch:
        return None
    return (
        "bad_batch",
        f"The inputs of step {run.bad_batch} were unusual. Check the data of that batch.",
    )


def float16(run: Evidence) -> Cause:
    if not run.has_float16:
        return None
    return (
        "precision",
        "float16 holds only 6e-5 to 65504 in full. Use AMP, or float32 for this part.",
    )


def accumulation(run: Evidence) -> Cause:
    if run.leftover is None:
        return None
    return "accumulation", 'With grad_req="add", call `zero_grad()` after each update.'


def arithmetic(run: Evidence) -> Cause:
    return "numerics", "Look for log(0), 0/0 or sqrt(0), and add a small epsilon there."


def sudden(run: Evidence) -> Cause:
    if not (run.norms and run.now["input", "count"]) and run.step > 1:
        return None
    return (
        "numerics",
        "It came at once, from ordinary inputs. "
        "Look for log(0), 0/0 or sqrt(0); guard=True finds the place.",
    )


def _always(cause: str, advice: str) -> Callable[[Evidence], Cause]:
    return lambda run: (cause, advice)


_BLOWING_UP = (accumulation, large_inputs, large_weights, bad_batch, high_rate)
_FADING = (small_inputs, small_weights, depth)
#: For each symptom, its possible causes. The first that has evidence is taken.
CAUSES: dict[str, tuple[Callable[[Evidence], Cause], ...]] = {
    "non_finite": (accumulation, large_inputs, large_weights, bad_batch, runaway, float16, sudden),
    "update_too_large": (*_BLOWING_UP, _always("rate_too_high", "Lower the learning rate.")),
    "exploding_gradient": _BLOWING_UP,
    "loss_rising": _BLOWING_UP,
    "large_output": (large_inputs, large_weights),
    "saturated": _BLOWING_UP,
    "dead_relu": (negative_biases, *_BLOWING_UP),
    "vanishing_gradient": _FADING,
    "constant_output": (high_rate, *_FADING),
    "update_too_small": (float16, small_inputs, depth, low_rate),
    "stalled": (large_inputs, small_inputs, large_weights, high_rate),
    "underflow": (_always("precision", "Scale the loss up, as AMP does."),),
    "heavy_dropout": (_always("dropout", "MXNet takes the share to drop, not to keep. Lower it."),),
    "identical_units": (
        _always("initialization", "Initialize the weights at random, as with Xavier."),
    ),
    "no_gradient": (
        _always(
            "not_trained",
            "Connect it: look for detach, BlockGrad or a plain list of blocks. "
            'To freeze it, set grad_req to "null".',
        ),
    ),
    "shrinking_weights": (_always("weight_decay", "Lower `wd`."),),
    "rate_collapse": (
        _always("schedule", "A scheduler counts updates, not epochs. Lengthen its steps."),
    ),
    "squashed_output": (
        _always(
            "output_activation", "The loss applies softmax itself. Remove the last activation."
        ),
    ),
    "batch_statistics": (
        _always(
            "batch_norm",
            "BatchNorm needs batches of several examples, and running statistics that "
            "follow them. Check the batch size, `momentum` and `use_global_stats`.",
        ),
    ),
}


def cause_of(kind: str, run: Evidence) -> Cause:
    return next(filter(None, (cause(run) for cause in CAUSES.get(kind, ()))), None)
