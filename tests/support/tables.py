"""A made-up healthy run of three layers, and a notation for changing single figures of it.

`ratio:1.weight@100=0.6` sets one statistic, for the layers that match a glob, at one step. Without
the glob it is for all that have it, and without the step for all steps. A value of `-` removes it.
`steps=0,1,100` are the samples, `loss=2.3,0.5` the first and the recent value of a metric, and
`role:1=tanh` or `dtype:1=float16` describes an activation or a parameter.
"""

import fnmatch
import re

from mxhist.health.evidence import Evidence
from mxhist.stats.curves import Curve
from mxhist.stats.table import LayerInfo, StepStatistics

LAYERS = ["0", "1", "2"]
WEIGHTS, BIASES = ([f"{layer}.{kind}" for layer in LAYERS] for kind in ("weight", "bias"))
#: For each short name, its column and healthy figures. Others are written `kind.statistic`.
HEALTHY = {
    "size": ("parameter.size", dict.fromkeys(WEIGHTS, 0.125)),
    "fan": ("parameter.fan_in", dict.fromkeys(WEIGHTS, 64)),
    "std": ("parameter.std", {**dict.fromkeys(WEIGHTS, 0.125), **dict.fromkeys(BIASES, 0)}),
    "mean": ("parameter.mean", dict.fromkeys(BIASES, 0)),
    "ratio": ("parameter.update_ratio", dict.fromkeys(WEIGHTS, 0.01)),
    "rate": ("parameter.learning_rate", dict.fromkeys(WEIGHTS + BIASES, 0.1)),
    "gradient": ("gradient.size", dict.fromkeys(WEIGHTS, 0.01)),
    "values": ("gradient.count", dict.fromkeys(WEIGHTS, 4096)),
    "norm": ("model.gradient_norm", {"": 1}),
    "input": ("input.size", {"x": 1}),
    "inputs": ("input.count", {"x": 2048}),
    "peak": ("input.max", {"x": 3}),
    "activation": ("activation.size", dict.fromkeys(LAYERS, 1)),
    "deviation": ("activation.std", dict.fromkeys(LAYERS, 1)),
    "outputs": ("activation.count", dict.fromkeys(LAYERS, 2048)),
    "rows": ("activation.rows", dict.fromkeys(LAYERS, 32)),
    "spread": ("result.spread", {"": 0.5}),
    "result": ("result.size", {"": 1}),
    "width": ("result.width", {"": 10}),
    "low": ("result.min", {"": -2}),
    "high": ("result.max", {"": 2}),
}
_AT_STEP_0 = ("size", "fan", "std", "mean")
_WORD = re.compile(r"([\w.-]+)(?::([^@=]+))?(?:@(\d+))?=(\S+)")


def made_up(text):
    """Return the tables and the metrics."""
    words = [_WORD.fullmatch(word).groups() for word in text.split()]
    last = {what: value for what, _, _, value in words}
    layers = {
        "activation": {name: LayerInfo("relu" * (name != "2")) for name in LAYERS},
        "parameter": {name: LayerInfo(name[2:], "", name[0]) for name in WEIGHTS + BIASES},
    }
    for what, name, _, value in words:
        if what in ("role", "dtype"):
            known = layers["parameter" if "." in name else "activation"]
            known[name] = known.get(name, LayerInfo(owner=name[0]))._replace(**{what: value})
    metrics = {}
    for name in filter(re.compile(r".*(loss|accuracy)$").match, last):
        if last[name] != "-":
            first, recent = map(float, last[name].split(","))
            metrics[name] = Curve()
            for step, value in enumerate([first, *[recent] * 20], int(last.get("begins", 1))):
                metrics[name].add(step, value)
    changes = [word for word in words if word[0] in HEALTHY or "." in word[0]]
    steps = map(int, last.get("steps", "0,1,100").split(","))
    return [_table(step, layers, changes) for step in steps], metrics


def evidence(text):
    tables, metrics = made_up(text)
    run = Evidence(lambda: metrics)
    for table in tables:
        run.add(table)
    return run


def _table(step, layers, changes):
    figures = {c: dict(f) for what, (c, f) in HEALTHY.items() if step or what in _AT_STEP_0}
    for what, glob, at, value in changes:
        if at is None or int(at) == step:
            column = figures.setdefault(HEALTHY.get(what, (what,))[0], {})
            may_add = step and value != "-" and "*" not in (glob or "")
            for name in fnmatch.filter(column, glob or "*") or [glob or ""] * bool(may_add):
                column.pop(name) if value == "-" else column.update({name: float(value)})
    table = StepStatistics(step, layers)
    for column, by_layer in figures.items():
        for name, value in by_layer.items():
            table.put(*column.split("."), name, value)
    return table
