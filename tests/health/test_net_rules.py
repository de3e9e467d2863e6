"""Programs that differ in one detail of the net and its training, which makes a fault of one."""

import mxhist

import mxnet as mx
import numpy as np
import pytest
from mxnet import nd
from mxnet.gluon import nn

from support import nets
from support.tasks import L2, X, Y, findings_of, mlp, trained, usual
from support.verdicts import findings


@pytest.mark.parametrize(
    ("loss", "kinds"),
    [
        (lambda net, x, y: (net(x) - y).square().mean(), ["broadcast"]),
        (lambda net, x, y: (net(x) - y.reshape(-1, 1)).square().mean(), []),
        (lambda net, x, y: net(x) * (y.reshape(-1, 1) - y).mean(axis=1, keepdims=True), []),
        (lambda net, x, y: ((out := net(x)) - out.reshape(-1)).square().mean(), []),
    ],
    ids=["outputs against labels", "alike", "labels against labels", "outputs against outputs"],
)
def test_a_broadcast(tmp_path, loss, kinds):
    assert trained(tmp_path, loss, mlp(outputs=1)) == kinds


@pytest.mark.parametrize(("bias", "kinds"), [(0, ["untrained_layer"]), (0.1, [])])
def test_a_block_in_no_trainer_has_been_trained_if_its_biases_have_moved(tmp_path, bias, kinds):
    encoder = nn.Dense(4, "tanh", bias_initializer=mx.init.Constant(bias))
    nets.ready(nn.Dense(1))  # For its seed.
    encoder.initialize(mx.init.Xavier())
    assert trained(tmp_path, lambda net, x, y: usual(net, encoder(x), y), steps=100) == kinds


@pytest.mark.parametrize(("momentum", "kinds"), [(0.1, ["batch_statistics"]), (0, []), (0.9, [])])
def test_pytorchs_momentum(tmp_path, momentum, kinds):
    assert trained(tmp_path, usual, nets.sequence(nn.BatchNorm(momentum=momentum), mlp())) == kinds


@pytest.mark.parametrize("rate", [0, -0.01])
def test_a_rate_that_is_not_positive(tmp_path, rate):
    assert findings_of(tmp_path, usual, steps=100, rate=rate)[0].cause == "rate_too_low"


@pytest.mark.parametrize(("is_loaded", "kinds"), [(False, ["untrained_layer"]), (True, [])])
def test_an_embedding_that_is_in_no_trainer(tmp_path, is_loaded, kinds):
    embedding, ids = nn.Embedding(200, 8), np.random.RandomState(0).randint(200, size=1024)
    labels = ids % 2 ^ (X[:, 0] > 1)
    embedding.initialize(mx.init.Normal(1))
    if is_loaded:
        embedding.weight.set_data(embedding.weight.data() + nd.arange(200).reshape(-1, 1) % 2)

    def loss(net, x, y):
        return usual(net, embedding(x), y)

    assert trained(tmp_path, loss, x=ids, y=labels, steps=100) == kinds


@pytest.mark.parametrize(("momentum", "kinds"), [(0.999, ["batch_statistics"]), (0.9, [])])
def test_running_statistics_that_lag_at_the_end_of_a_short_run(tmp_path, momentum, kinds):
    net = nets.sequence(nn.Dense(8), nn.BatchNorm(momentum=momentum), mlp())
    assert trained(tmp_path, usual, net, X / 5, steps=100) == kinds


def test_a_layer_of_one_unit_before_many_classes(tmp_path):
    net = nets.sequence(nn.Dense(32, "relu"), nn.Dense(1), nn.Dense(8))
    found = findings_of(tmp_path, usual, net, y=X.argmax(axis=1), steps=100)
    assert [each.cause for each in found] == ["architecture"]


def test_training_in_inference_mode_is_not_blamed_on_the_rate(tmp_path):
    def loss(net, x, y):
        with mx.autograd.predict_mode():
            return usual(net, x, y)

    net = nets.sequence(nn.Dense(8), nn.BatchNorm(), mlp())
    assert findings_of(tmp_path, loss, net, X * 10, steps=20, rate=1)[0].cause == "batch_norm"


def test_a_layer_with_no_gradient_is_not_blamed_on_the_rate(tmp_path):
    net = nets.sequence(mlp(outputs=1), nn.LayerNorm())
    found = findings_of(tmp_path, lambda net, x, y: L2(net(x), y), net, steps=10)
    assert [each.cause for each in found] == ["not_trained"]


@pytest.mark.parametrize(
    ("shape", "is_ranking", "kinds"),
    [((-1,), False, ["broadcast"]), ((-1, 1), False, []), ((-1,), True, [])],
)
def test_a_broadcast_in_a_modules_own_loss(tmp_path, shape, is_ranking, kinds):
    outputs = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=1)
    labels = mx.sym.var("softmax_label", shape=(32,))
    others = outputs.reshape(shape) * labels if is_ranking else labels.reshape(shape)
    errors = mx.sym.broadcast_sub(outputs, others)
    module = mx.mod.Module(mx.sym.MakeLoss(errors.square().mean(axis=1)))
    with mxhist.autolog(tmp_path) as log:
        module.fit(mx.io.NDArrayIter(X[:64], Y[:64], 32), eval_metric="loss", num_epoch=1)
    assert [each.kind for each in findings(log, tmp_path)] == kinds


def test_a_net_that_scales_its_own_inputs_is_not_told_to(tmp_path):
    net = nets.sequence(nn.HybridLambda(lambda _, x: x / 100), mlp())
    assert findings_of(tmp_path, usual, net, X * 100, rate=5)[0].cause == "rate_too_high"


@pytest.mark.parametrize(
    ("y", "causes"),
    [(Y[::-1], ["labels"]), (np.where(X[:, 1] > -0.3, Y[::-1], Y), [])],
    ids=["shuffled", "noisy"],
)
def test_large_first_updates_under_batch_norm_are_not_blamed_for_the_labels(tmp_path, y, causes):
    net = nets.sequence(nn.Dense(32), nn.BatchNorm(), mlp())
    assert [
        each.cause for each in findings_of(tmp_path, usual, net, y=y, steps=100, rate=0.03)
    ] == causes
