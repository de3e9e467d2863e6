"""What `watch` adds to training: a hybridized ResNet-18, and a small MLP where fixed costs show.

One net for each setting takes its turn, in shuffled order, so that all meet the same noise.
"""

import contextlib
import random
import statistics
import sys
import tempfile
from operator import truediv

import mxhist
from mxhist.histogram import counting

import mxnet as mx

from timing import row, seconds

PERIOD = 100  # The default `every`.
#: The options of `watch`, and the most that they should add to ResNet-18 and to the MLP.
SETTINGS = {
    "plain": (None, "", ""),
    "plain again (the noise)": (None, "", ""),
    "defaults": ({}, "1.5%", "25%"),
    "recorder=False": ({"recorder": False}, "0.5%", "5%"),
    "guard=True": ({"guard": True}, "", "40%"),
    "parameters and gradients, every step": (
        {"every": 1, "kinds": ["parameters", "gradients"]},
        "4%",
        "",
    ),
    "all kinds, every step": ({"every": 1}, "18%", "250%"),
}


def resnet():
    return mx.gluon.model_zoo.vision.resnet18_v1(), (32, 3, 64, 64)


def mlp():
    net = mx.gluon.nn.HybridSequential()
    net.add(*(mx.gluon.nn.Dense(128, "relu") for _ in range(8)), mx.gluon.nn.Dense(10))
    return net, (64, 128)


def stepper(make, options, steps):
    mx.random.seed(0)
    net, shape = make()
    net.initialize(mx.init.Xavier())
    net.hybridize()
    trainer = mx.gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1e-4})
    x, y = mx.nd.random.normal(shape=shape), mx.nd.arange(shape[0]) % 10
    loss_function = mx.gluon.loss.SoftmaxCrossEntropyLoss()

    def turn():
        for _ in range(steps):
            with mx.autograd.record():
                loss = loss_function(net(x), y)
            loss.backward()
            trainer.step(len(x))
            mx.nd.waitall()

    turn()  # MXNet's own warm-up is not the subject, and nor is the first sample.
    if options is not None:
        log = logs.enter_context(mxhist.LogMetricsCallback(tempfile.mkdtemp(dir=folder)))
        log.watch(net, trainer, **options)
    turn()
    return turn


def measure(name, make, steps, turns, column):
    """A setting's cost is its median ratio to the plain net in the same round.

    Where the turns hold no sampled step, one in `PERIOD` is added at the cost of "all kinds".
    """
    actions = {setting: stepper(make, each[0], steps) for setting, each in SETTINGS.items()}
    times = {setting: [] for setting in actions}
    for _ in range(turns):
        for setting in random.sample(list(actions), len(actions)):
            times[setting].append(seconds(actions[setting]))
    plain = times.pop("plain")
    print(f"{name}, {statistics.median(plain) / steps * 1e3:.1f} ms a step: time added")
    costs = {s: statistics.median(map(truediv, own, plain)) - 1 for s, own in times.items()}
    for setting, own in times.items():
        added, options = costs[setting], SETTINGS[setting][0]
        if steps < PERIOD and options is not None and "every" not in options:
            added += (costs["all kinds, every step"] - added) / PERIOD
        target = SETTINGS[setting][column]
        row(
            setting,
            f"{added:+.1%}",
            target and f"<= {target}",
            f"in all {sum(own) / sum(plain) - 1:+.1%}",
        )


counting._LEVEL = min(counting._LEVEL, 1)  # AVX2, which most machines have.
with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as logs:
    if "resnet" not in sys.argv:
        measure("A nine-layer MLP", mlp, PERIOD, 21, 2)
    if "mlp" not in sys.argv:
        measure("ResNet-18", resnet, 1, 21, 1)
