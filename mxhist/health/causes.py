"""Why a symptom shows. Each cause gives its evidence and the one thing to change, or None."""

from __future__ import annotations

from ..stats import statistic as of
from ..stats.statistic import ACTIVATION, INPUT, PARAMETER
from .evidence import Evidence, finite_median
from .rule import Cause

CHECK_THE_DATA = "Check the data of that batch."


def large_inputs(
    run: Evidence, *, least_size: float = 10, wide_layer: float = 3, saturated: float = 0.5
) -> Cause | None:
    table = run.first if run.first[INPUT.size] else run.now
    name, size = max(table[INPUT.size].items(), key=lambda pair: pair[1], default=("", 0.0))
    layers = list(table[ACTIVATION.size].items())[:2]
    # Raw pixels into BatchNorm are fine, and so are the indices of an embedding.
    is_normalized = any("norm" in table.info("activation", layer).role for layer, _ in layers)
    if size < least_size or is_normalized or run.layers_with_role("parameter", "embedding"):
        return None
    is_saturated = max(table[of.SATURATED].values(), default=0) > saturated
    if layers and layers[0][1] <= wide_layer and not is_saturated:
        return None
    advice = f"The input `{name}` has a size of {size:.3g}. Scale the inputs to about 1."
    return Cause("input_scale", advice)


def small_inputs(run: Evidence, *, most_size: float = 0.02) -> Cause | None:
    name, size = max(run.now[INPUT.size].items(), key=lambda pair: pair[1], default=("", 0.0))
    if not 0 < size < most_size:
        return None
    advice = f"The input `{name}` has a size of only {size:.2g}. Scale the inputs to about 1."
    return Cause("input_scale", advice)


def large_weights(run: Evidence, *, least_gain: float = 4, least_size: float = 0.9) -> Cause | None:
    sizes, gains = run.initial.having(PARAMETER.size, "weight"), run.gains
    # An older log doesn't say how many inputs a layer has, so only the size can tell.
    large = {name: gain for name, gain in gains.items() if gain >= least_gain}
    if not gains:
        large = {name: size for name, size in sizes.items() if size > least_size}
    if not large:
        return None
    name = max(large, key=large.__getitem__)
    evidence = f"`{name}` began far too large, at a size of {sizes[name]:.2g}."
    return Cause("initialization", f"{evidence} Initialize with Xavier.")


def small_weights(run: Evidence, *, most_gain: float = 0.3, least_layers: int = 3) -> Cause | None:
    gain = finite_median(run.gains)
    if len(run.gains) < least_layers or not 0 < gain < most_gain or run.is_normalized:
        return None
    evidence = f"Each layer began by multiplying its input's size by {gain:.2g}."
    return Cause("initialization", f"{evidence} Initialize with Xavier.")


def negative_biases(run: Evidence, *, highest_mean: float = -0.5) -> Cause | None:
    means = run.initial.having(PARAMETER.mean, "bias")
    name = min(means, key=means.__getitem__, default="")
    if means.get(name, 0) > highest_mean:
        return None
    advice = f"`{name}` began at {means[name]:.2g}. Start the biases at zero."
    return Cause("initialization", advice)


def depth(run: Evidence, *, many_sigmoids: int = 3, many_layers: int = 8) -> Cause | None:
    sigmoids = len(run.layers_with_role("activation", "sigmoid"))
    layers = len(run.layers_with_role("parameter", "weight"))
    if sigmoids >= many_sigmoids:
        evidence = f"The signal fades through {sigmoids} sigmoid layers."
        return Cause("depth", f"{evidence} Use ReLU in their place.")
    if layers >= many_layers and not run.is_normalized:
        evidence = f"The signal fades through {layers} layers."
        return Cause("depth", f"{evidence} Add BatchNorm or residual connections.")
    return None


def high_rate(
    run: Evidence, *, least_growth: float = 3, least_ratio: float = 0.1, least_gain: float = 0.2
) -> Cause | None:
    growth = max(run.growth.values(), default=0.0)
    # Any update is large beside weights that begin at nearly nothing.
    began_small = run.gains and finite_median(run.gains) <= least_gain
    if growth > least_growth:
        evidence = f"The weights have grown {growth:.3g}-fold."
    elif run.peak_ratio > least_ratio and not began_small:
        evidence = f"Updates have changed the weights by {run.peak_ratio:.0%} at once."
    else:
        return None
    advice = "Lower the learning rate, and check that `rescale_grad` is 1 / batch size."
    return Cause("rate_too_high", f"{evidence} {advice}")


def runaway(run: Evidence, *, least_climb: float = 30, least_steps: int = 2) -> Cause | None:
    """The norms have climbed for several steps, where a fault of arithmetic comes at once."""
    first, recent = run.norms.first, run.norms.recent
    if first is None or sum(norm > least_climb * first for norm in recent) < least_steps:
        return None
    evidence = f"The gradient norm had climbed from {first:.3g} to {max(recent):.3g}."
    return Cause("rate_too_high", f"{evidence} Lower the learning rate.")


def low_rate(run: Evidence) -> Cause:
    advice = "Raise it, or check that the loss isn't averaged twice."
    return Cause("rate_too_low", f"The rate is {run.rate:.2g}. {advice}")


def this_batch(run: Evidence) -> Cause | None:
    unusual = run.unusual_input(run.latest)
    return Cause("bad_batch", f"{unusual} {CHECK_THE_DATA}") if unusual else None


def earlier_batch(run: Evidence) -> Cause | None:
    if run.bad_batch is None or run.bad_batch < run.previous.step:
        return None
    return Cause("bad_batch", f"The inputs of step {run.bad_batch} were unusual. {CHECK_THE_DATA}")


def float16(run: Evidence) -> Cause | None:
    advice = "float16 holds only 6e-5 to 65504 in full. Use AMP, or float32 for this part."
    return Cause("precision", advice) if run.has_float16 else None


def sudden(run: Evidence) -> Cause | None:
    """Without the norms and inputs of the steps before it, nothing shows that it came at once."""
    if run.step > 1 and not (run.norms.recent and run.now[INPUT.finite]):
        return None
    advice = "Look for log(0), 0/0 or sqrt(0); guard=True finds the place."
    return Cause("numerics", f"It came at once, from ordinary inputs. {advice}")


OF_BLOWING_UP = (large_inputs, large_weights, earlier_batch, high_rate)
OF_FADING = (small_inputs, small_weights, depth)
