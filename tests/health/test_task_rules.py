"""Pairs of programs that differ in one detail, which makes a fault of one of them."""

import mxhist

import mxnet as mx
import numpy as np
import pytest
from mxnet import gluon, nd
from mxnet.gluon import nn

from support import nets
from support.verdicts import findings

RANDOM = np.random.RandomState(0)
X = RANDOM.normal(size=(1024, 8)).astype("float32")
Y = (X[:, 0] > 0).astype("float32")
CROSS_ENTROPY = gluon.loss.SoftmaxCELoss()


def mlp(*ending, outputs=2):
    return nets.sequence(nn.Dense(32, "relu"), nn.Dense(outputs), *ending)


def trained(folder, loss, net=None, x=X, y=Y, steps=3, evaluate=None):
    """Return the kinds of finding. `evaluate(net, log)` is called after each 20th step."""
    net, trainer = nets.ready(net or mlp(), "hybrid", None, "adam", {"learning_rate": 0.01})
    rows = np.random.RandomState(1).randint(len(x), size=(steps, 32))
    with mxhist.autolog(folder) as log:
        for step, batch in enumerate(rows, 1):
            with mx.autograd.record():
                value = loss(net, nd.array(x[batch]), nd.array(y[batch]))
            value.backward()
            trainer.step(32)
            if evaluate and step % 20 == 0:
                evaluate(net, log)
    return [each.kind for each in findings(log, folder)]


def usual(net, x, y):
    return CROSS_ENTROPY(net(x), y)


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


@pytest.mark.parametrize(("last", "kinds"), [("softmax", ["squashed_output"]), ("identity", [])])
def test_softmax_before_a_hand_written_cross_entropy(tmp_path, last, kinds):
    net = mlp(nn.HybridLambda(last))
    assert trained(tmp_path, lambda net, x, y: -net(x).log_softmax().pick(y), net) == kinds


def test_a_hand_written_cross_entropy_without_its_logarithm(tmp_path):
    assert trained(tmp_path, lambda net, x, y: -net(x).pick(y), steps=100)[0] == "wrong_loss"


@pytest.mark.parametrize(("ending", "kinds"), [([], ["wrong_loss"]), (["sigmoid"], [])])
def test_from_sigmoid(tmp_path, ending, kinds):
    loss, net = gluon.loss.SigmoidBCELoss(True), mlp(*map(nn.Activation, ending), outputs=1)
    assert trained(tmp_path, lambda net, x, y: loss(net(x), y), net, steps=1)[:1] == kinds


def test_real_targets_for_a_loss_over_classes(tmp_path):
    assert trained(tmp_path, usual, y=np.abs(X[:, 0])) == ["wrong_loss"]


@pytest.mark.parametrize(("lowest", "kinds"), [(-1, []), (-2, ["ids_out_of_range"])])
def test_only_minus_one_passes_for_padding(tmp_path, lowest, kinds):
    net = nets.sequence(nn.Embedding(5, 4), nn.Dense(2))
    assert trained(tmp_path, usual, net, x=RANDOM.randint(lowest, 5, size=(1024, 8))) == kinds


@pytest.mark.parametrize(("bias", "kinds"), [(0, ["untrained_layer"]), (0.1, [])])
def test_a_block_in_no_trainer_has_been_trained_if_its_biases_have_moved(tmp_path, bias, kinds):
    encoder = nn.Dense(4, "tanh", bias_initializer=mx.init.Constant(bias))
    nets.ready(nn.Dense(1))  # For its seed.
    encoder.initialize(mx.init.Xavier())
    assert trained(tmp_path, lambda net, x, y: usual(net, encoder(x), y), steps=100) == kinds


@pytest.mark.parametrize(
    ("rows", "kinds"),
    [(slice(200, 400), ["shared_rows"]), (slice(300, 500), []), (slice(200), []), (slice(600), [])],
    ids=["half in training", "held out", "all in training", "all of the data"],
)
def test_validation_rows_that_were_trained_on(tmp_path, rows, kinds):
    def evaluate(net, _):
        usual(net, nd.array(X[rows]), nd.array(Y[rows]))

    assert trained(tmp_path, usual, x=X[:300], steps=60, evaluate=evaluate) == kinds
    gaps = "".join(mxhist.check(tmp_path).unjudged)
    assert ("No held-out evaluation" in gaps) == (rows.start != 300)


@pytest.mark.parametrize(
    ("losses", "kinds"),
    [([0.5, 0.3, 0.4, 0.6, 0.7], ["overfitting"]), ([0.5, 0.1, 0.01, 0.02, 0.03], [])],
)
def test_a_validation_loss_that_is_only_a_metric(tmp_path, losses, kinds):
    values = iter(losses)

    def evaluate(_, log):
        log.log_metrics({"val_loss": next(values)})

    assert trained(tmp_path, usual, steps=100, evaluate=evaluate) == kinds


def test_a_prediction_with_zeros_for_labels_is_no_validation(tmp_path):
    nets.seed()
    scores = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2)
    module = mx.mod.Module(mx.sym.SoftmaxOutput(scores, name="softmax"))
    with mxhist.autolog(tmp_path) as log:
        data = mx.io.NDArrayIter(X[:800], Y[:800], 32)
        module.fit(data, num_epoch=5, optimizer_params={"learning_rate": 1.0})
        module.predict(mx.io.NDArrayIter(X[800:], np.zeros(224), 32))
    assert findings(log, tmp_path) == []
