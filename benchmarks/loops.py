"""The training loops that the benchmarks watch. Run as a script, it makes a turn for each line."""

import json
import sys
import tempfile

import mxhist
from mxhist.histogram import counting

import mxnet as mx

from timing import seconds

#: After so many steps, the default `every` samples only each hundredth.
PERIOD = 100


def resnet(size=64):
    return mx.gluon.model_zoo.vision.resnet18_v1(), (32, 3, size, size)


def mlp():
    net = mx.gluon.nn.HybridSequential()
    net.add(*(mx.gluon.nn.Dense(128, "relu") for _ in range(8)), mx.gluon.nn.Dense(10))
    return net, (64, 128)


class Loop:
    """After each update it waits for its loss with "asscalar", or for all with "waitall"."""

    def __init__(self, net, shape, waits, **flags):
        mx.random.seed(0)
        net.initialize(mx.init.MSRAPrelu(slope=0))
        net.hybridize(**flags)
        self.net, self.waits, self.steps = net, waits, 0
        self.trainer = mx.gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1e-3})
        self.batches = [mx.nd.random.normal(shape=shape) for _ in range(3)]
        self.labels = mx.nd.arange(shape[0]) % 10
        self.loss_function = mx.gluon.loss.SoftmaxCrossEntropyLoss()

    def train(self, steps):
        for _ in range(steps):
            self.steps += 1
            x = self.batches[self.steps % len(self.batches)]
            with mx.autograd.record():
                loss = self.loss_function(self.net(x), self.labels).mean()
            loss.backward()
            self.trainer.step(1)
            if self.waits == "asscalar":
                loss.asscalar()
            else:
                mx.nd.waitall()
        mx.nd.waitall()


def watch(loop, folder, options):
    """`options` are those of `watch`, or "autolog", or None for neither."""
    if options == "autolog":
        return mxhist.autolog(folder)
    log = mxhist.LogMetricsCallback(folder)
    if options is not None:
        log.watch(loop.net, loop.trainer, **options)
    return log


if __name__ == "__main__":
    counting._LEVEL = min(counting._LEVEL, 1)  # AVX2, which most machines have.
    name, waits, steps, options = json.loads(sys.argv[1])
    loop = Loop(*{"mlp": mlp, "resnet": resnet}[name](), waits)
    with tempfile.TemporaryDirectory() as folder:
        log = watch(loop, folder, options)
        for _ in sys.stdin:
            print(seconds(lambda: loop.train(steps)), flush=True)
        log.close()
