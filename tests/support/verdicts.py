"""A small net that learns, and the findings of a log, which its files have to give too."""

import mxhist

import mxnet as mx
import numpy as np
from mxnet import gluon
from mxnet.gluon import nn

from . import nets

_POOL = np.random.RandomState(0).normal(size=(64, 32, 8)).astype("float32")


def learner(*layers, rate=0.1, **settings):
    net = nets.sequence(*(layers or (nn.Dense(16, "tanh"), nn.Dense(2))))
    return nets.ready(net, "hybrid", settings={"learning_rate": rate, **settings})


def batch(number):
    x = _POOL[number % len(_POOL)]
    return mx.nd.array(x), mx.nd.array(x[:, 0] > 0)


def step(net, trainer, number, scale=1):
    """Return the mean loss. With no trainer, there is no update."""
    x, y = batch(number)
    with mx.autograd.record():
        loss = gluon.loss.SoftmaxCELoss()(net(x * scale), y)
    loss.backward()
    if trainer is not None:
        trainer.step(len(x))
    return loss.mean().asscalar()


def findings(log, folder):
    live = log.findings
    assert mxhist.check(folder).findings == live
    return live


def told(log, folder):
    return [(each.kind, each.step, each.until, each.cause) for each in findings(log, folder)]
