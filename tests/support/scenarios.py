"""Healthy and broken training runs on the digits, for the health rules."""

import functools

import mxhist

import mxnet as mx
import numpy as np
from mxnet import gluon
from mxnet.gluon import nn
from sklearn.datasets import load_digits

from .nets import seed, sequence

DIGITS = load_digits()
IMAGES = (DIGITS.images[:, np.newaxis] / 16).astype("float32")


def run(folder, number, make, optimizer="sgd", rate=0.1, data=IMAGES, **options):
    """Train the net that `make()` returns, and give the watcher's findings."""
    options = {"steps": 200, "every": 10, "batch": 32, "init": mx.init.Xavier(), **options}
    seed(number)
    net = make()
    if options["init"]:
        net.initialize(options["init"])
    net.hybridize()
    trainer = gluon.Trainer(net.collect_params(), optimizer, {"learning_rate": rate})
    loss = gluon.loss.SoftmaxCrossEntropyLoss()
    with mxhist.LogMetricsCallback(folder) as log:
        watcher = log.watch(net, trainer, every=options["every"])
        for step in range(1, options["steps"] + 1):
            chosen = np.random.randint(len(data), size=options["batch"])
            x = mx.nd.array(data[chosen])
            if "size" in options:
                x = mx.nd.contrib.BilinearResize2D(x, height=options["size"], width=options["size"])
                x = x.repeat(3, axis=1)
            if step == options.get("nan_at"):
                x[0, 0, 4, 4] = np.nan
            with mx.autograd.record():
                value = loss(net(x), mx.nd.array(DIGITS.target[chosen]))
            value.backward()
            trainer.step(len(x))
    return watcher.findings


def mlp(activation="relu", depth=2):
    return sequence(*(nn.Dense(64, activation) for _ in range(depth)), nn.Dense(10))


def convolutional():
    body = sequence()
    for channels in (16, 32):
        body.add(nn.Conv2D(channels, 3, padding=1), nn.BatchNorm())
        body.add(nn.Activation("relu"), nn.MaxPool2D())
    return sequence(body, nn.Dropout(0.2), nn.Dense(64, "relu"), nn.Dense(10))


def pretrained_with_a_frozen_body():
    net = convolutional()
    net.initialize(mx.init.Xavier())
    trainer = gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.01})
    for chosen in np.random.randint(len(IMAGES), size=(30, 32)):
        with mx.autograd.record():
            scores = net(mx.nd.array(IMAGES[chosen]))
            loss = gluon.loss.SoftmaxCELoss()(scores, mx.nd.array(DIGITS.target[chosen]))
        loss.backward()
        trainer.step(32)
    net[0].collect_params().setattr("grad_req", "null")
    return net


def lstm():
    return sequence(gluon.rnn.LSTM(32, 2, "NTC", input_size=8), nn.Dense(10))


def embedding():
    return sequence(nn.Embedding(20_000, 8, sparse_grad=True), nn.Dense(32, "tanh"), nn.Dense(10))


def zoo(name, size=32, rate=0.01):
    make = functools.partial(gluon.model_zoo.vision.get_model, name, classes=10)
    init = mx.init.Xavier("gaussian", "in", 2)
    return {
        "make": make,
        "rate": rate,
        "size": size,
        "steps": 20,
        "every": 4,
        "batch": 16,
        "init": init,
    }


HEALTHY = {
    "MLP": {"make": mlp, "steps": 1000, "every": 25},
    "MLP, Adam, tiny initial weights": {
        "make": mlp,
        "optimizer": "adam",
        "rate": 0.01,
        "init": mx.init.Uniform(0.01),
    },
    "MLP, batch of 1": {"make": mlp, "rate": 0.02, "batch": 1, "steps": 1000},
    "tanh MLP, raw pixels": {"make": lambda: mlp("tanh"), "data": IMAGES * 16},
    "convolutional net": {"make": convolutional},
    "fine-tuning with frozen layers": {
        "make": pretrained_with_a_frozen_body,
        "rate": 1e-3,
        "init": None,
    },
    "LSTM": {"make": lstm, "optimizer": "adam", "rate": 0.01, "data": IMAGES[:, 0]},
    "sparse embedding": {
        "make": embedding,
        "optimizer": "adam",
        "rate": 0.003,
        "data": DIGITS.data + 17 * np.arange(64),
    },
}
ZOO = {
    "resnet18_v1": zoo("resnet18_v1"),
    "mobilenetv2_0.25": zoo("mobilenetv2_0.25"),
    "resnet50_v2": zoo("resnet50_v2"),
    "mobilenet0.25": zoo("mobilenet0.25"),
    "mobilenet0.25, batch of 8, rate 0.1": {**zoo("mobilenet0.25", rate=0.1), "batch": 8},
    "vgg11": zoo("vgg11"),
    "alexnet": zoo("alexnet", 64, 0.001),
    "squeezenet1.1": {**zoo("squeezenet1.1", 224, 0.001), "batch": 8},
}


def with_huge_middle():
    net = mlp("tanh", depth=3)
    net[1].weight.init = mx.init.Normal(20)
    return net


#: Each fault's options, the kind of finding that it must give, and where that may be.
FAULTS = {
    "a rate of 1000": ({"make": mlp, "rate": 1000}, "update_too_large", ["0.weight"]),
    "a rate that kills the ReLUs": (
        {"make": mlp, "optimizer": "adam", "rate": 0.2},
        "dead_relu",
        ["0", "1"],
    ),
    "ten sigmoid layers": (
        {"make": lambda: mlp("sigmoid", 10)},
        "vanishing_gradient",
        ["0.weight"],
    ),
    "huge initial weights, ReLU": (
        {"make": mlp, "init": mx.init.Normal(10), "rate": 0.001},
        "exploding_gradient",
        ["0.weight", "1.weight", "2.weight"],
    ),
    "huge initial weights in one tanh layer": ({"make": with_huge_middle}, "saturated", ["1"]),
    "a NaN in the input": ({"make": lambda: mlp("tanh"), "nan_at": 30}, "non_finite", ["0"]),
    "a rate of 1e-10": ({"make": mlp, "rate": 1e-10}, "update_too_small", ["0.weight"]),
}
