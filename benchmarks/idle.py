"""What `watch` adds to a step that it doesn't sample, which is too little to see on a real net."""

import tempfile

import mxhist

import mxnet as mx

from timing import best, row

STEPS = 500


def stepper(log):
    net = mx.gluon.nn.HybridSequential()
    net.add(mx.gluon.nn.Dense(2))
    net.initialize()
    net.hybridize()
    trainer, x = mx.gluon.Trainer(net.collect_params(), "sgd"), mx.nd.ones((2, 2))
    if log:
        log.watch(net, trainer, every=10**9)

    def steps():
        for _ in range(STEPS):
            with mx.autograd.record():
                out = net(x)
            out.backward()
            trainer.step(2)
        mx.nd.waitall()

    return steps


with tempfile.TemporaryDirectory() as folder:
    both = stepper(None), stepper(mxhist.LogMetricsCallback(folder))
    rounds = [[best(steps, 1) / STEPS * 1e6 for steps in both] for _ in range(15)]
plain, watched = map(min, zip(*rounds))
print("A hybridized net of one layer")
row("added to an unsampled step", f"{watched - plain:.0f} us", "", f"the step takes {plain:.0f} us")
