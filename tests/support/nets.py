"""Small nets, and loops that train them the same way every time."""

import mxhist  # noqa: F401

import mxnet as mx
import numpy as np
from mxnet import autograd, gluon
from mxnet.gluon import nn

VERSION = tuple(map(int, mx.__version__.split(".")[:2]))
LSTM_LAYERS = 2 if VERSION > (1, 6) else 1  # There, two give other gradients in each run.
TWO = [mx.cpu(0), mx.cpu(1)]
MODES = {
    "imperative": None,
    "hybrid": {},
    "static_alloc": {"static_alloc": True},
    "static_shape": {"static_alloc": True, "static_shape": True},
}


def seed(number=0):
    mx.random.seed(number)
    np.random.seed(number)


def sequence(*layers, kind=nn.HybridSequential):
    net = kind()
    net.add(*layers)
    return net


def mlp():
    return sequence(nn.Dense(8, activation="relu"), nn.Dense(6), nn.Activation("tanh"), nn.Dense(3))


def convnet():
    return sequence(
        nn.Conv2D(16, 3, padding=1),
        nn.BatchNorm(),
        nn.Activation("relu"),
        nn.MaxPool2D(),
        nn.Conv2D(8, 3, padding=1, activation="relu"),
        nn.Dropout(0.3),
        nn.Dense(3),
    )


class Recurrent(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        with self.name_scope():
            self.lstm = gluon.rnn.LSTM(5, LSTM_LAYERS, layout="NTC", input_size=4)
            self.out = nn.Dense(3)

    def hybrid_forward(self, F, x):
        return self.out(self.lstm(x))


class Shared(gluon.HybridBlock):
    """One block called twice, one weight in two blocks, and dropout in parallel branches."""

    def __init__(self):
        super().__init__()
        with self.name_scope():
            self.twice = nn.Dense(4, activation="tanh")
            self.tied = nn.Dense(4, params=self.twice.params)
            self.left, self.right = nn.Dropout(0.5), nn.Dropout(0.5)
            self.out = nn.Dense(3)

    def hybrid_forward(self, F, x):
        x = self.tied(self.twice(self.twice(x)))
        return self.out(self.left(x) + 2 * self.right(x))


#: Each net, with the shape of one sample.
NETS = {"conv": (convnet, (3, 6, 6)), "lstm": (Recurrent, (3, 4)), "shared": (Shared, (4,))}


def ready(net, mode="imperative", ctx=None, optimizer="sgd", settings=None, **trainer_options):
    """Initialize the net, and return it with a trainer."""
    seed()
    net.initialize(mx.init.Xavier(), ctx=ctx)
    if MODES[mode] is not None:
        net.hybridize(**MODES[mode])
    settings = settings or {"learning_rate": 0.1}
    return net, gluon.Trainer(net.collect_params(), optimizer, settings, **trainer_options)


def batch(number=0, shape=(4,), size=8):
    generator = np.random.RandomState(number)
    x = generator.normal(size=(size, *shape)).astype("float32")
    return mx.nd.array(x), mx.nd.array(generator.randint(3, size=size))


def backward(net, x, y, ctx=None):
    loss = gluon.loss.SoftmaxCrossEntropyLoss()
    parts = zip(*(gluon.utils.split_and_load(each, ctx or [mx.cpu()]) for each in (x, y)))
    for data, label in parts:
        with autograd.record():
            value = loss(net(data), label)
        value.backward()
        # Devices share one random generator, so their order has to be fixed for runs to repeat.
        mx.nd.waitall()


def train(net, trainer, steps, shape=(4,), ctx=None, **step_options):
    for number in range(steps):
        backward(net, *batch(number, shape), ctx)
        trainer.step(8, **step_options)


def weights(net):
    mx.nd.waitall()  # BatchNorm's backward writes the running statistics, unknown to the engine.
    if isinstance(net, mx.mod.BaseModule):
        return {name: a.asnumpy() for group in net.get_params() for name, a in group.items()}
    return {name: p.list_data()[0].asnumpy() for name, p in parameters(net).items()}


def parameters(net):
    return net._collect_params_with_prefix()


def assert_identical(first, second):
    assert first.keys() == second.keys()
    assert [name for name in first if first[name].tobytes() != second[name].tobytes()] == []


def symbol():
    net = mx.sym.Convolution(mx.sym.var("data"), num_filter=16, kernel=(3, 3), name="conv")
    net = mx.sym.Activation(mx.sym.BatchNorm(net, name="bn"), act_type="relu", name="relu")
    net = mx.sym.Pooling(net, kernel=(2, 2), name="pool")
    net = mx.sym.FullyConnected(mx.sym.Dropout(net, p=0.3, name="drop"), num_hidden=3, name="fc")
    return mx.sym.SoftmaxOutput(net, name="softmax")


def iterator(batches=4, shape=(3, 6, 6)):
    return mx.io.NDArrayIter(*batch(0, shape, 8 * batches), batch_size=8)


def fit(module=None, epochs=2, data=None, **options):
    """Train for `epochs` of four batches."""
    seed()
    module = module or mx.mod.Module(symbol())
    options = {"optimizer_params": {"learning_rate": 0.1}, **options}
    module.fit(data or iterator(), num_epoch=epochs, initializer=mx.init.Xavier(), **options)
    return module
