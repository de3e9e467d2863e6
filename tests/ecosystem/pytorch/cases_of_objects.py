"""What mxhist does with PyTorch's tensors and modules, and what it leaves alone."""

import copy
import sys

import mxhist
from mxhist import capture, capture_gradients, compare

import mxnet as mx
import numpy as np
import pytest
import torch
from ecosystem.pytorch import ported
from mxnet.gluon import nn as g
from torch import nn

from support import ROOT, command, python

X = ported.normal(8, 6)


def pair():
    layers = [g.Dense(4), g.BatchNorm(), g.Activation("relu"), g.Dropout(0.5), g.Dense(3)]
    modules = [nn.Linear(6, 4), nn.BatchNorm1d(4), nn.ReLU(True), nn.Dropout(), nn.Linear(4, 3)]
    return ported.sequences(layers, modules, X)


@pytest.mark.parametrize("train", [False, True])
def test_both_models_and_their_random_numbers_are_left_as_they_were(train):
    net, port = pair()
    net.hybridize()
    with mx.autograd.record():
        out = net(mx.nd.array(X))
    out.backward()
    port(torch.from_numpy(X)).sum().backward()
    port[1].eval()

    def state():
        parameters = net.collect_params().values()
        arrays = [a.asnumpy() for p in parameters for a in (*p._data, *(p._grad or ()))]
        tensors = [*port.state_dict().values(), *(p.grad for p in port.parameters())]
        modes = [(m.training, len(m._forward_hooks)) for m in port.modules()]
        return [each.tolist() for each in (*arrays, *tensors)], modes

    def draws(between):
        mx.random.seed(1), torch.manual_seed(1), np.random.seed(1)
        between()
        with mx.autograd.train_mode():
            dropped = mx.nd.Dropout(mx.nd.ones(32)).asnumpy()
        drawn = mx.nd.random.normal(shape=4).asnumpy(), torch.rand(4), np.random.rand(4)
        return [each.tolist() for each in (dropped, *drawn)]

    before, x = state(), torch.from_numpy(X.copy())
    assert draws(lambda: compare(net, port, x, train=train)) == draws(lambda: None)
    assert (state(), x.tolist(), x.requires_grad) == (before, X.tolist(), False)


def test_capture_keeps_each_call_of_a_module_that_works_in_place():
    relu = nn.ReLU(inplace=True)
    port = nn.Sequential(nn.Linear(6, 4), relu, nn.Linear(4, 4), relu)
    with torch.no_grad():
        expected = [port[:n](torch.from_numpy(X)).numpy() for n in range(1, 5)]
    for x in (X, torch.from_numpy(X), mx.nd.array(X)):
        found = capture(port, x)
        assert list(found) == ["0", "1", "2", "1_2"]
        np.testing.assert_array_equal(list(found.values()), expected)
    assert list(capture(port, X, node_names="2")) == ["2"]


def test_gradients_are_those_of_mxnet():
    net, port = pair()
    ours = capture_gradients(net, X, loss=lambda scores: scores[:, 1] ** 2)
    with torch.no_grad():
        theirs = capture_gradients(port, X, loss=lambda scores: scores[:, 1] ** 2)
    assert list(ours) == list(theirs) == ["input/0", "0", "1", "2", "3", "4"]
    for name in ours:
        np.testing.assert_allclose(theirs[name], ours[name], atol=1e-5)
    assert all(each.grad is None for each in port.parameters())


def test_add_histogram_takes_tensors_and_modules(tmp_path):
    tensor, module = torch.tensor([0.0, 1, 2, 0], requires_grad=True), nn.Linear(3, 2)
    values = {
        "leaf": tensor,
        "computed": (tensor * 1).reshape(2, 2).T,
        "bfloat16": tensor.bfloat16(),
        "integers": tensor.long(),
        "sparse": tensor.to_sparse(),
        "list": [tensor[:1], tensor[1:]],
    }
    with mxhist.SummaryWriter(tmp_path) as writer:
        for tag, value in {**values, "module": module}.items():
            writer.add_histogram(tag, value, 0)
        writer.add_scalar("loss", tensor.sum(), 0)
    run = mxhist.read(tmp_path)["."]
    for tag in values:
        (histogram,) = run.histograms[tag].values
        assert (histogram.count, histogram.mean, histogram.max) == (4, 0.75, 2), tag
    assert (run.histograms["module"].values[0].count, run.scalars["loss"].values[0]) == (8, 3)


def test_modules_that_cannot_be_read_say_why():
    net, port = pair()
    with pytest.raises(TypeError, match="TorchScript"):
        compare(net, torch.jit.script(copy.deepcopy(port)), X)
    with pytest.raises(ValueError, match="run it once"):
        capture(nn.LazyLinear(2), X)
    with pytest.raises(TypeError, match="must return a tensor"):
        capture_gradients(port, X, loss=lambda _: 1.0)
    with pytest.raises(ValueError, match="no gradient leads"):
        capture_gradients(port, X, loss=torch.Tensor.detach)


def test_neither_framework_is_imported_for_the_other():
    python("""
        import sys, mxhist, mxnet as mx
        net = mx.gluon.nn.Dense(2)
        net.initialize()
        mxhist.compare(net, net, mx.nd.ones((2, 3)), train=True)
        assert "torch" not in sys.modules
    """)
    python("""
        import sys, mxhist, torch
        net = torch.nn.Linear(3, 2)
        mxhist.compare(net, net, torch.ones(2, 3), train=True)
        assert "mxnet" not in sys.modules
    """)


def test_the_example_finds_its_two_bugs():
    printed = command(sys.executable, ROOT / "example" / "port_to_pytorch.py").stdout
    verdicts = [line.partition("compared. ")[2] for line in printed.splitlines()]
    assert list(filter(None, verdicts)) == [
        "The first to differ is 3.",
        "The first to differ is 1.running_mean.",
        "None differs.",
    ]
