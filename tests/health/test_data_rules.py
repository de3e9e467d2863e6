"""Programs that differ in one detail of the data, which makes a fault of one."""

import contextlib

import mxhist

import mxnet as mx
import numpy as np
import pytest
from mxnet import gluon, nd
from mxnet.gluon import nn

from support import nets
from support.tasks import CROSS_ENTROPY, L2, X, Y, findings_of, mlp, trained, usual
from support.verdicts import batch, findings, learner


@pytest.mark.parametrize(("lowest", "kinds"), [(-1, []), (-2, ["ids_out_of_range"])])
def test_only_minus_one_passes_for_padding(tmp_path, lowest, kinds):
    net = nets.sequence(nn.Embedding(5, 4), nn.Dense(2))
    assert (
        trained(tmp_path, usual, net, x=np.random.RandomState(0).randint(lowest, 5, size=(1024, 8)))
        == kinds
    )


@pytest.mark.parametrize(("y", "kinds"), [(Y, ["constant_input"]), (Y * 0, [])])
def test_inputs_that_are_all_alike(tmp_path, y, kinds):
    assert trained(tmp_path, usual, x=X * 0 + 1, y=y) == kinds


@pytest.mark.parametrize(
    ("loss", "kinds"),
    [(usual, ["one_class"]), (lambda net, x, y: CROSS_ENTROPY(net(x) / 0.5, y), [])],
    ids=["plain", "contrastive"],
)
def test_labels_that_are_all_alike(tmp_path, loss, kinds):
    assert trained(tmp_path, loss, y=Y * 0, steps=100) == kinds


@pytest.mark.parametrize(("is_masked", "kinds"), [(False, ["missing_target_mark"]), (True, [])])
def test_a_mark_for_a_missing_target(tmp_path, is_masked, kinds):
    def loss(net, x, y):
        errors = gluon.loss.L1Loss()(net(x), y)
        return errors * (y > -999) if is_masked else errors

    assert trained(tmp_path, loss, mlp(outputs=1), y=np.where(Y, -999, X[:, 1])) == kinds


@pytest.mark.parametrize("guard", [False, True])
def test_nan_among_the_labels_of_a_step_that_is_not_sampled(tmp_path, guard):
    net, trainer = learner(nn.Dense(1))
    with mxhist.autolog(tmp_path, guard=guard) as log, contextlib.suppress(mxhist.NonFiniteError):
        for step in range(1, 35):
            x, y = batch(step)
            with mx.autograd.record():
                loss = L2(net(x), y * (np.nan if step == 33 else 1))
            loss.backward()
            trainer.step(32)
    assert [(each.step, each.cause) for each in findings(log, tmp_path)] == [(33, "bad_batch")]


def test_nan_among_a_modules_labels(tmp_path):
    y = np.where(np.arange(1024) == 900, np.nan, X[:, 0] + X[:, 1])
    scores = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=1)
    module = mx.mod.Module(mx.sym.LinearRegressionOutput(scores, name="softmax"))
    with mxhist.autolog(tmp_path) as log:
        module.fit(mx.io.NDArrayIter(X, y, 32), eval_metric="mse", num_epoch=1)
    assert [(each.step, each.cause) for each in findings(log, tmp_path)] == [(29, "bad_batch")]
    assert "evaluation was logged before the NaN" in mxhist.check(tmp_path).unjudged[0]


def test_a_mark_that_only_some_batches_have_is_told_once(tmp_path):
    net, trainer = learner(nn.Dense(16, "relu"), nn.Dense(2))
    with mxhist.autolog(tmp_path, every=10) as log:
        for step in range(1, 61):
            x = nd.array(X[:32])
            x[0, 0] = -9999 if step in (1, 50) else step
            with mx.autograd.record():
                loss = usual(net, x, nd.array(Y[:32]))
            loss.backward()
            trainer.step(3200)
    assert [each.kind for each in findings(log, tmp_path)].count("missing_value_mark") == 1


@pytest.mark.parametrize(("stride", "kinds"), [(1, ["repeated_batch"]), (16, []), (0, [])])
def test_a_batch_that_moves_on_too_little(tmp_path, stride, kinds):
    net, trainer = nets.ready(mlp(), "hybrid", None, "adam", {})
    with mxhist.autolog(tmp_path) as log:
        for step in range(25):
            drawn = np.random.RandomState(step).permutation(34)[:32]
            rows = np.arange(32) + step * stride if stride else drawn
            with mx.autograd.record():
                loss = usual(net, nd.array(X[rows]), nd.array(Y[rows]))
            loss.backward()
            trainer.step(32)
    assert [each.kind for each in findings(log, tmp_path)] == kinds


def test_inputs_far_from_zero_are_not_blamed_on_the_rate(tmp_path):
    net = nets.sequence(nn.Dense(32, "relu"), mlp())
    found = findings_of(tmp_path, usual, net, X / 3 + 5, steps=100, rate=0.05)
    assert {each.cause for each in found} == {"input_scale"}


def test_ids_that_were_scaled(tmp_path):
    net = nets.sequence(nn.Embedding(5, 4), mlp())
    ids = np.random.RandomState(0).randint(5, size=(1024, 8))
    (finding,) = findings_of(tmp_path, usual, net, x=ids / 5)
    assert (finding.cause, "Don't scale ids" in finding.message) == ("out_of_range", True)


def test_a_series_with_a_trend_that_is_read_and_split_in_the_order_of_time(tmp_path):
    time = np.arange(1500)
    windows = np.lib.stride_tricks.sliding_window_view(np.sin(time / 15) + time / 500, 9)
    x, y = nd.array(windows[:, :8]), nd.array(windows[:, 8])
    net, trainer = nets.ready(mlp(outputs=1), "hybrid", None, "adam", {"learning_rate": 0.01})
    with mxhist.autolog(tmp_path) as log:
        for _ in range(4):
            for start in range(0, 1200, 32):
                with mx.autograd.record():
                    loss = L2(net(x[start : start + 32]), y[start : start + 32])
                loss.backward()
                trainer.step(32)
            L2(net(x[1250:]), y[1250:])
    assert findings(log, tmp_path) == []
