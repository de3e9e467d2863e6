"""A small task that a net learns at once, unless a test changes one detail of the program."""

import mxhist

import mxnet as mx
import numpy as np
from mxnet import gluon, nd
from mxnet.gluon import nn

from . import nets
from .verdicts import findings

X = np.random.RandomState(0).normal(size=(1024, 8)).astype("float32")
Y = (X[:, 0] > 0).astype("float32")
CROSS_ENTROPY, L2 = gluon.loss.SoftmaxCELoss(), gluon.loss.L2Loss()


def mlp(*ending, outputs=2):
    return nets.sequence(nn.Dense(32, "relu"), nn.Dense(outputs), *ending)


def trained(*arguments, **options):
    return [each.kind for each in findings_of(*arguments, **options)]


def findings_of(folder, loss, net=None, x=X, y=Y, steps=3, evaluate=None, rate=0.01):
    """`evaluate(net, log)` is called after each 20th step."""
    net, trainer = nets.ready(net or mlp(), "hybrid", None, "adam", {"learning_rate": rate})
    rows = np.random.RandomState(1).randint(len(x), size=(steps, 32))
    with mxhist.autolog(folder) as log:
        for step, chosen in enumerate(rows, 1):
            with mx.autograd.record():
                value = loss(net, nd.array(x[chosen]), nd.array(y[chosen]))
            value.backward()
            trainer.step(32)
            if evaluate and step % 20 == 0:
                evaluate(net, log)
    return findings(log, folder)


def usual(net, x, y):
    return CROSS_ENTROPY(net(x), y)
