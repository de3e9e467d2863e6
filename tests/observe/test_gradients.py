"""`capture_gradients`, against finite differences."""

from mxhist import capture, capture_gradients

import mxnet as mx
import numpy as np
import pytest
from mxnet import gluon
from mxnet.gluon import nn

from support import nets
from support.events import Logged
from support.modules import as_module

IMAGES, LABELS = nets.batch(0, (3, 6, 6), 2)
STEP = 1e-6


def squares(scores):
    return (scores - 1) ** 2


def assert_is_gradient(gradient, function, at):
    """Compare the slope of `function`, in float64, along a random direction."""
    direction = np.random.RandomState(0).normal(size=at.shape)
    high, low = (
        function(mx.nd.array(at + step * direction, dtype="float64")).sum().asscalar()
        for step in (STEP, -STEP)
    )
    assert gradient.any()
    assert (gradient * direction).sum() == pytest.approx((high - low) / (2 * STEP), 1e-3)


def convnet():
    return nets.sequence(
        nn.Conv2D(16, 3, padding=1),
        nn.BatchNorm(),
        nn.MaxPool2D(),
        nn.Conv2D(8, 3, padding=1, activation="relu"),
        nn.AvgPool2D(2, 1),
        nn.Dropout(0.5),
        nn.Dense(3),
    )


def recurrent():
    lstm = gluon.rnn.LSTM(5, nets.LSTM_LAYERS, "NTC", dropout=0.5, input_size=4)
    return nets.sequence(nn.Dense(4, flatten=False), lstm, nn.LayerNorm(), nn.Dense(3))


@pytest.mark.parametrize("mode", ["imperative", "static_shape"])
@pytest.mark.parametrize("make, shape", [(convnet, (3, 6, 6)), (recurrent, (3, 4))])
def test_each_layer_of_a_block_and_of_its_module(make, shape, mode):
    net, trainer = nets.ready(make(), mode)
    nets.train(net, trainer, 2, shape)
    x = nets.batch(5, shape, 2)[0]
    gradients = capture_gradients(net, x, loss=squares)
    values = {"input/0": x.asnumpy(), **capture(net, x)}
    assert list(gradients) == list(values)

    module = as_module(net, x)
    of_module = capture_gradients(module, x, loss=squares)
    np.testing.assert_allclose(of_module["input/data"], gradients["input/0"], atol=1e-5)
    np.testing.assert_allclose(of_module[f"{net[0].prefix}fwd"], gradients["0"], atol=1e-5)

    net.hybridize(False)
    net.cast("float64")
    for start, name in enumerate(gradients):
        rest = net[start:]
        assert_is_gradient(gradients[name], lambda h, rest=rest: squares(rest(h)), values[name])


#: Operators whose backward pass relies on what only training mode keeps, or that have two modes.
LAYERS = {
    "global max pool": nn.GlobalMaxPool2D,
    "lrn": lambda: nn.HybridLambda(lambda F, x: F.LRN(x, nsize=3, alpha=0.5)),
    "prelu": nn.PReLU,
    "instance norm": nn.InstanceNorm,
    "batch norm on the last axis": lambda: nn.BatchNorm(-1),
    "synchronized": lambda: gluon.contrib.nn.SyncBatchNorm(num_devices=2),
    "deconvolution": lambda: nn.Conv2DTranspose(2, 2),
    "gru": lambda: nets.sequence(
        nn.HybridLambda(lambda F, x: x.reshape((0, 0, -1))),
        gluon.rnn.GRU(3, nets.LSTM_LAYERS, dropout=0.5),
    ),
    "bidirectional lstm": lambda: nets.sequence(
        nn.HybridLambda(lambda F, x: x.reshape((0, 0, -1))), gluon.rnn.LSTM(3, bidirectional=True)
    ),
}


@pytest.mark.parametrize("name", LAYERS)
def test_the_slope_through_a_layer_is_that_of_inference(name):
    net = nets.ready(nets.sequence(nn.Conv2D(4, 1), LAYERS[name]()))[0]
    direction = mx.nd.random.normal(shape=IMAGES.shape)
    high, low = (net(IMAGES + step * direction).exp().asnumpy() for step in (1e-3, -1e-3))
    for model in (net, as_module(net, IMAGES)):
        gradient = next(iter(capture_gradients(model, IMAGES, loss=mx.nd.exp).values()))
        slope = (gradient * direction.asnumpy()).sum()
        assert slope == pytest.approx((high - low).sum() / 2e-3, 0.02), type(model)


def test_a_shortcut_and_a_block_that_runs_twice():
    class Residual(gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.dense = nn.Dense(4, "tanh")

        def hybrid_forward(self, F, x, y):
            first = self.dense(x)
            return self.dense(first) * y + first

    net, (x, y) = nets.ready(Residual(), "hybrid")[0], (nets.batch(n)[0] for n in (0, 1))
    gradients, first = capture_gradients(net, x, y), net.dense(x).asnumpy()
    assert list(gradients) == ["input/0", "input/1", "dense", "dense_2"]
    np.testing.assert_allclose(gradients["dense_2"], y.asnumpy(), atol=1e-6)
    assert list(capture_gradients(net, x, y, node_names="input/1")) == ["input/1"]
    net.cast("float64")
    y = y.astype("float64")
    assert_is_gradient(gradients["dense"], lambda h: net.dense(h) * y + h, first)


@pytest.mark.parametrize("devices", [None, nets.TWO])
def test_a_module_follows_its_own_loss_if_it_gets_the_labels(devices):
    net = nets.ready(convnet())[0]
    net(IMAGES)
    options = {"context": devices or mx.cpu()}
    module = as_module(net, IMAGES, lambda s: mx.sym.SoftmaxOutput(s, name="softmax"), **options)
    own = capture_gradients(module, IMAGES, LABELS)
    of_one_class = capture_gradients(module, IMAGES, loss=lambda shares: shares[:, 1])
    with pytest.raises(ValueError, match="needs softmax_label"):
        capture_gradients(module, IMAGES)
    net.cast("float64")
    x, labels = IMAGES.asnumpy(), LABELS.astype("float64")
    assert_is_gradient(own["input/data"], lambda x: -net(x).log_softmax().pick(labels), x)
    assert_is_gradient(of_one_class["input/data"], lambda x: net(x).softmax()[:, 1], x)


def test_an_imported_block_and_a_sequence_of_modules(tmp_path):
    net, x = nets.ready(nets.mlp(), "hybrid")[0], nets.batch()[0]
    net(x)
    net.export(str(tmp_path / "net"))
    files = [str(tmp_path / name) for name in ("net-symbol.json", "net-0000.params")]
    chain = mx.mod.SequentialModule()
    for part in (net[:2], net[2:]):
        chain.add(mx.mod.Module(part(mx.sym.var("data")), label_names=None), auto_wiring=True)
    chain.bind([("data", x.shape)])
    chain.init_params(arg_params={n: p.data() for n, p in net.collect_params().items()})
    expected = capture_gradients(net, x, loss=squares)
    for model in (gluon.SymbolBlock.imports(files[0], "data", files[1]), chain):
        found = capture_gradients(model, x, loss=squares)
        np.testing.assert_allclose(next(iter(found.values())), expected["input/0"], atol=1e-6)
        np.testing.assert_allclose(found[f"{net[1].prefix}fwd"], expected["1"], atol=1e-6)


@pytest.mark.parametrize("sparse_grad", [False, True])
def test_ids_have_no_gradient_but_their_embedding_has(sparse_grad):
    net = nets.ready(nets.sequence(nn.Embedding(5, 3, sparse_grad=sparse_grad), nn.Dense(1)))[0]
    ids = mx.nd.array([[1, 4]])
    net(ids)
    expected = net[1].weight.data().asnumpy().reshape(1, 2, 3)
    for model, name in ((net, "0"), (as_module(net, ids), f"{net[0].prefix}fwd")):
        np.testing.assert_allclose(capture_gradients(model, ids)[name], expected)
    assert list(capture_gradients(net, ids.astype("int32"))) == ["0", "1"]


@pytest.mark.parametrize("mode", ["imperative", "static_shape"])
def test_training_and_its_log_go_on_as_if_it_had_not_been_called(log, tmp_path, mode):
    def trained(stage, between):
        net, trainer = nets.ready(nets.convnet(), mode)
        log.stage(stage).watch(net, trainer, every=1)
        for number in range(2):
            x = nets.batch(number, (3, 6, 6))[0]
            with mx.autograd.record():
                loss = squares(net(x))
                between(net, x)
            loss.backward()
            between(net, x)
            trainer.step(8)
        return nets.weights(net)

    nets.assert_identical(trained("with", capture_gradients), trained("plain", lambda *_: None))
    log.close()
    assert Logged(tmp_path / "with").scalars == Logged(tmp_path / "plain").scalars != {}


def test_under_numpy_semantics(numpy_mode):
    net, x = nets.ready(nets.sequence(nn.Dense(3), nn.Dropout(0.5)), "hybrid")[0], np.ones((1, 4))
    gradients = capture_gradients(net, x, loss=lambda scores: scores[:, 2])
    np.testing.assert_allclose(gradients["input/0"], net[0].weight.data().asnumpy()[2:])


def test_a_wrong_loss_is_named():
    net, x = nets.ready(nets.mlp())[0], nets.batch()[0]
    for loss, words in [
        ("mse", "must be a function"),
        (lambda scores: scores.asnumpy(), "must return an NDArray"),
        (lambda scores: scores.detach(), "no gradient leads"),
    ]:
        with pytest.raises((TypeError, ValueError), match=words):
            capture_gradients(net, x, loss=loss)
