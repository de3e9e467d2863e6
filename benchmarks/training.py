"""What `watch` adds to training a hybridized ResNet-18 on batches of 32 images of 64 by 64.

One net for each setting takes a step in turn, in shuffled order, so that all meet the same noise.
"""

import random
import statistics
import tempfile

import mxhist

import mxnet as mx

from timing import row, seconds

STEPS = 101  # The first, and then one whole period of the default `every`.
SETTINGS = {
    "plain": (None, ""),
    "plain again (the noise)": (None, ""),
    "defaults": ({}, "<= 1%"),
    "defaults, guard=True": ({"guard": True}, "<= 3%"),
    "parameters and gradients, every step": (
        {"every": 1, "kinds": ["parameters", "gradients"]},
        "<= 15%",
    ),
    "all five kinds, every step": ({"every": 1}, ""),
}


def stepper(folder, options):
    mx.random.seed(0)
    net = mx.gluon.model_zoo.vision.resnet18_v1()
    net.initialize(mx.init.Xavier())
    net.hybridize()
    trainer = mx.gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1e-4})
    x, y = mx.nd.random.normal(shape=(32, 3, 64, 64)), mx.nd.arange(32)

    def step():
        with mx.autograd.record():
            loss = mx.gluon.loss.SoftmaxCrossEntropyLoss()(net(x), y)
        loss.backward()
        trainer.step(32)
        mx.nd.waitall()

    for _ in range(5):  # MXNet's own warm-up is not the subject.
        step()
    if options is not None:
        mxhist.LogMetricsCallback(tempfile.mkdtemp(dir=folder)).watch(net, trainer, **options)
    return step


with tempfile.TemporaryDirectory() as folder:
    steps = {name: stepper(folder, options) for name, (options, _) in SETTINGS.items()}
    times = {name: [] for name in steps}
    for _ in range(STEPS):
        for name in random.sample(list(steps), len(steps)):
            times[name].append(seconds(steps[name]))

first, *plain = times.pop("plain")
print(f"ResNet-18, {len(plain)} steps of {statistics.median(plain) * 1e3:.0f} ms: time added")
for name, (own_first, *own) in times.items():
    median = statistics.median(mine / base for mine, base in zip(own, plain)) - 1
    detail = f"median step {median:+.1%}; once, at step 1: {(own_first - first) * 1e3:+.0f} ms"
    row(name, f"{sum(own) / sum(plain) - 1:+.1%}", SETTINGS[name][1], detail)
