"""A model that gives only what the contract requires can be watched."""

import mxhist.log.callback
from mxhist.models.interface import Layer, Model, Parameter, Pass, Site, Updater, deliver
from mxhist.models.norms import Gradient
from mxhist.models.values import Values
from mxhist.selection import Names

import mxnet as mx
import pytest

from support.events import Logged

WEIGHT = Parameter(Names("weight"), "weight", None)
PRODUCT = Site((Layer(Names("product"), "multiply"),))


class Product(Pass):
    def __init__(self, source, x):
        self.source, self.training, self._x = source, True, x

    def inputs(self):
        return {"x": Values(self._x)}


class Descent(Updater):
    def __init__(self, gradient):
        self._gradient = gradient

    def parameters(self):
        return [WEIGHT]

    def gradients(self):
        return {"weight": Gradient([self._gradient], 1.0)}


class ByHand(Model):
    """Lowers the sum of `weight * x`, with neither Gluon nor a Module."""

    def __init__(self):
        super().__init__(self)
        self._weight = mx.nd.array([1, 2])

    def attach(self, listener):
        self._listener = listener

    def parameters(self):
        return [WEIGHT]

    def layer_names(self):
        return [PRODUCT.layers[0].names]

    def value(self, parameter):
        return Values(self._weight)

    def step(self, x):
        listener, forward, updater = self._listener, Product(self, x), Descent(x)
        if listener.begin_pass(forward):
            deliver(listener, self.backlog, [PRODUCT], self._weight * x)
        listener.end_pass(forward)
        listener.before_update(updater)
        self._weight -= 0.01 * x
        listener.after_update(updater, True)


def test_the_required_methods_are_enough_to_log_and_to_guard(log, tmp_path, monkeypatch):
    monkeypatch.setattr(mxhist.log.stage, "adapt", lambda model, trainer=None: model)
    log.watch(model := ByHand(), guard=True)
    model.step(mx.nd.array([3, 4]))
    with pytest.raises(mxhist.NonFiniteError, match="repeating a pass is not supported"):
        model.step(mx.nd.array([3, float("nan")]))
    logged = Logged(tmp_path)
    assert logged.at("gradient_norm", 1) == 5
    assert logged.at("activation_mean/product", 1) == 5.5
    assert logged.at("input_mean/x", 1) == 3.5
    with pytest.raises(NotImplementedError, match="dumps are not supported"):
        model.save(tmp_path, None)


def test_a_copy_of_a_pass_outlives_its_buffer_and_knows_its_size():
    x = mx.nd.ones((2, 3), dtype="float16")
    copy = Product(None, x).copy()
    x[:] = 0
    assert (copy.inputs()["x"].array.asnumpy().sum(), copy.size_in_bytes()) == (6, 12)
    copy.outputs = [mx.nd.ones(5)]
    assert copy.size_in_bytes() == 32
