"""Whatever a loop does for thousands of passes, the live objects and bytes stay steady."""

import copy
import gc

import mxhist

import mxnet as mx
import numpy as np
import pytest
from mxnet import autograd, gluon
from mxnet.gluon import nn

from support import nets
from support.events import Logged

X = mx.nd.ones((8, 4))


def step(forward, trainer=None):
    with autograd.record():
        out = forward(X)
    out.backward()
    if trainer is not None:
        trainer.step(8)


def no_update(net, trainer):
    return lambda: step(net)


def copied_teacher(net, trainer):
    teacher = copy.deepcopy(net)
    return lambda: step(lambda x: teacher(x).detach() * net(x), trainer)


def slices(net, trainer):
    return lambda: step(lambda x: net[1:](net[:1](x)), trainer)


def new_trainers(net, trainer):
    return lambda: step(net, gluon.Trainer(net.collect_params(), "sgd"))


def new_heads(net, trainer):
    def turn():
        net.register_child(head := nn.Dense(2, in_units=2), "1")
        head.initialize()
        step(net, gluon.Trainer(net.collect_params(), "sgd"))

    return turn


def live():
    mx.nd.waitall()
    gc.collect()
    objects = gc.get_objects()
    return np.array([len(objects), sum(a.size for a in objects if type(a) is mx.nd.NDArray)])


@pytest.mark.parametrize("loop", [no_update, copied_teacher, slices, new_trainers, new_heads])
def test_objects_and_values_stay_steady(tmp_path, monkeypatch, loop):
    monkeypatch.setattr("mxhist.watch.step._MOST_HEADS", 100)
    net = nets.sequence(nn.Dense(2, in_units=4), nn.Dense(2, in_units=2))
    turn, readings = loop(*nets.ready(net, settings={"learning_rate": 1e-6})), []
    with mxhist.autolog(tmp_path, bins=30):
        for passes in (1050, 500):
            for _ in range(passes):
                turn()
            readings.append(live())
    assert (readings[1] - readings[0]).max() < 100, readings


def test_a_loop_that_calls_forward_has_activations_at_once(tmp_path, warned):
    net, trainer = nets.ready(nets.mlp(), "hybrid")
    forward = net.forward
    with mxhist.autolog(tmp_path):
        step(forward, trainer)
    assert (Logged(tmp_path).names("activation_histogram"), warned()) == (list("0123"), [])
