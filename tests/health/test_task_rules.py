"""Pairs of programs that differ in one detail, which makes a fault of one of them."""

import contextlib

import mxhist

import mxnet as mx
import numpy as np
import pytest
from mxnet import gluon, nd
from mxnet.gluon import nn

from support import nets
from support.verdicts import batch, findings, learner

RANDOM = np.random.RandomState(0)
X = RANDOM.normal(size=(1024, 8)).astype("float32")
Y = (X[:, 0] > 0).astype("float32")
CROSS_ENTROPY = gluon.loss.SoftmaxCELoss()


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


@pytest.mark.parametrize(
    ("loss", "y", "kinds"),
    [
        (lambda net, x, y: -usual(net, x, y), Y, ["wrong_loss"]),
        (lambda net, x, y: net(x).log_softmax().pick(y), Y, ["wrong_loss"]),
        (lambda net, x, y: -usual(net, x, y), Y * 0, []),
        (lambda net, x, y: usual(net, x, y) - 5, Y, []),
        (lambda net, x, y: net(x).log_softmax().pick(y) * (y + 1), Y, []),
    ],
    ids=["a class", "by hand", "a generator", "an offset", "rewards"],
)
def test_a_loss_with_its_sign_reversed(tmp_path, loss, y, kinds):
    assert trained(tmp_path, loss, y=y) == kinds


def test_a_loss_with_no_lower_bound_is_not_blamed_on_the_rate(tmp_path):
    net, trainer = learner(nn.Dense(16, "relu"), nn.Dense(1))
    with mxhist.autolog(tmp_path) as log:
        for number in range(100):
            x, y = batch(number)
            with mx.autograd.record():
                error = net(x).reshape(-1) - y
            error.backward()
            trainer.step(32)
    assert findings(log, tmp_path)[0].cause == "loss_choice"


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
                loss = gluon.loss.L2Loss()(net(x), y * (np.nan if step == 33 else 1))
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


@pytest.mark.parametrize(("momentum", "kinds"), [(0.1, ["batch_statistics"]), (0, []), (0.9, [])])
def test_pytorchs_momentum(tmp_path, momentum, kinds):
    assert trained(tmp_path, usual, nets.sequence(nn.BatchNorm(momentum=momentum), mlp())) == kinds


@pytest.mark.parametrize("score", ["loss", "accuracy"])
@pytest.mark.parametrize(("labels", "kinds"), [(Y[::-1], ["other_labels"]), (Y, [])])
def test_validation_labels_in_another_order(tmp_path, score, labels, kinds):
    def evaluate(net, _):
        outputs, y = net(nd.array(X[800:])), nd.array(labels[800:])
        if score == "loss":
            CROSS_ENTROPY(outputs, y)
        else:
            mx.metric.Accuracy().update(y, outputs)

    assert trained(tmp_path, usual, x=X[:800], steps=100, evaluate=evaluate) == kinds


@pytest.mark.parametrize(("accuracy", "kinds"), [(0.7, ["overfitting"]), (0.9, [])])
def test_a_gap_in_accuracy_with_no_training_metric(tmp_path, accuracy, kinds):
    def evaluate(_, log):
        log.log_metrics({"val_acc": accuracy})

    assert trained(tmp_path, usual, steps=200, evaluate=evaluate) == kinds


@pytest.mark.parametrize("rate", [0, -0.01])
def test_a_rate_that_is_not_positive(tmp_path, rate):
    assert findings_of(tmp_path, usual, steps=100, rate=rate)[0].cause == "rate_too_low"


@pytest.mark.parametrize(("is_ordered", "kinds"), [(False, ["classes_as_numbers"]), (True, [])])
def test_a_regression_on_whole_numbers(tmp_path, is_ordered, kinds):
    y = np.arange(1024) % 4
    x = X + (y[:, None] * np.eye(8)[0] * 3 if is_ordered else np.eye(8)[y] * 2.5)

    def loss(net, x, y):
        return gluon.loss.L2Loss()(net(x), y)

    assert trained(tmp_path, loss, mlp(outputs=1), x, y, steps=100) == kinds


@pytest.mark.parametrize("is_by_hand", [False, True])
def test_a_last_softmax_over_one_unit(tmp_path, is_by_hand):
    def loss(net, x, y):
        if is_by_hand:
            return (net(x).reshape(-1) - y) ** 2
        return gluon.loss.SigmoidBCELoss(from_sigmoid=True)(net(x), y)

    found = findings_of(tmp_path, loss, mlp(nn.HybridLambda("softmax"), outputs=1))
    assert [each.cause for each in found] == ["output_activation"]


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


def test_labels_that_are_only_memorized_are_told_by_the_accuracy_alone(tmp_path):
    x, y = RANDOM.normal(size=(656, 64)), RANDOM.randint(4, size=656)

    def evaluate(net, _):
        mx.metric.Accuracy().update(nd.array(y[256:]), net(nd.array(x[256:])))

    found = findings_of(tmp_path, usual, mlp(outputs=4), x[:256], y, steps=200, evaluate=evaluate)
    assert "labels" in [each.cause for each in found]
