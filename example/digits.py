"""What the examples share: the data, the net and the command line.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits" (E. Alpaydin and
C. Kaynak, UCI Machine Learning Repository): 1,797 images of 8 by 8 pixels.
"""

import argparse
import shlex
import sys
from pathlib import Path

import mxhist  # noqa: F401  On Python 3.12 it has to come before MXNet.

import mxnet as mx
import numpy as np
from mxnet.gluon import nn
from sklearn.datasets import load_digits

BATCH = 32


def load():
    """Return (images, labels) for training and for validation, and seed MXNet."""
    np.random.seed(0)
    mx.random.seed(0)
    digits = load_digits()
    order = np.random.permutation(len(digits.target))
    images = (digits.images[order, np.newaxis] / 16).astype("float32")
    labels = digits.target[order].astype("float32")
    return (images[352:], labels[352:]), (images[:352], labels[:352])


def batches(images, labels, shuffle=False):
    dataset = mx.gluon.data.ArrayDataset(images, labels)
    return mx.gluon.data.DataLoader(dataset, BATCH, shuffle, last_batch="discard")


def gluon_net():
    net = nn.HybridSequential(prefix="digits_")
    with net.name_scope():
        for channels in (16, 32):
            net.add(nn.Conv2D(channels, 3, padding=1, use_bias=False), nn.BatchNorm())
            net.add(nn.Activation("relu"), nn.MaxPool2D())
        net.add(nn.Dense(64, activation="relu"), nn.Dense(10))
    net.initialize(mx.init.Xavier(rnd_type="gaussian"))
    net.hybridize()
    return net, mx.gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.003})


def train_step(net, trainer, images, labels):
    """Make one update, and return the mean loss."""
    with mx.autograd.record():
        outputs = net(images)
        loss = mx.gluon.loss.SoftmaxCrossEntropyLoss()(outputs, labels)
    loss.backward()
    trainer.step(len(images))
    return loss.mean()


def accuracy(net, images, labels):
    return float(np.mean(net(mx.nd.array(images)).asnumpy().argmax(axis=1) == labels))


def logdir(description, default):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--logdir", default=default, help=f"where to write (default: {default})")
    return parser.parse_args().logdir


def print_how_to_look(folder):
    beside_python = Path(sys.executable).with_name("tensorboard")
    program = str(beside_python) if beside_python.exists() else "tensorboard"
    print("\nTo look at it:\n  " + shlex.join([program, "--logdir", folder, "--host", "127.0.0.1"]))
