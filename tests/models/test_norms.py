"""The branch that queues its sums, as on a GPU, against NumPy and the branch that reads at once."""

import math

from mxhist.models import norms
from mxhist.models.norms import Gradient

import mxnet as mx
import numpy as np
import pytest

from support import nets

#: The shape, the type and the storage of each kind of gradient.
KINDS = {
    "float32": ((3, 4), "float32", "default"),
    "float16": ((3, 4), "float16", "default"),
    "float64": ((3, 4), "float64", "default"),
    "scalar": ((), "float32", "default"),
    "float16 scalar": ((), "float16", "default"),
    "sparse": ((5, 4), "float32", "row_sparse"),
    "float16 sparse": ((5, 4), "float16", "row_sparse"),
    "sparse filters": ((5, 2, 2), "float32", "row_sparse"),
    "large": ((600, 600), "float32", "default"),
    "large filters": ((200, 200, 3, 3), "float32", "default"),
}


@pytest.fixture(params=["host", "as on a GPU"])
def reduce(request, monkeypatch):
    is_host = request.param == "host"
    monkeypatch.setattr(norms, "is_on_host", lambda array: is_host)
    monkeypatch.setattr(norms, "_LARGE", 0)

    def reduced(gradients):
        found = norms.Reducer().reduce(gradients, must_wait=True, has_kvstore=False)
        assert found.is_exact == is_host
        return found.squares()

    return reduced


def on_devices(values, devices, storage="default"):
    with mx.np_shape(not values.shape or 0 in values.shape):
        arrays = [mx.nd.array(values, mx.cpu(n), values.dtype) for n in range(devices)]
    return arrays if storage == "default" else [each.tostype(storage) for each in arrays]


@pytest.mark.parametrize("devices", [1, 2])
@pytest.mark.parametrize("last", [300.0, math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_gradient(reduce, kind, last, devices):
    shape, dtype, storage = KINDS[kind]
    values = np.array(np.random.RandomState(0).normal(size=shape), dtype)
    values[(-1,) * len(shape)] = last  # The square of 300 is beyond float16.
    gradients = {
        "it": Gradient(on_devices(values, devices, storage), 0.5),
        "other": Gradient(on_devices(np.full(2, 3, "float32"), 1), 1.0),
    }
    with mx.np_shape(not shape):
        squares = reduce(gradients)
    assert squares["other"] == pytest.approx(18)
    if math.isfinite(last):
        expected = np.sum((values.astype(float) * devices * 0.5) ** 2)
        assert squares["it"] == pytest.approx(expected, rel=1e-3)
    else:
        assert not math.isfinite(squares["it"])


def test_gradients_that_hold_no_values(reduce):
    with mx.np_shape():
        gradients = {
            "empty": Gradient([mx.nd.zeros((0, 3))], 1.0),
            "no rows": Gradient([mx.nd.sparse.zeros("row_sparse", (4, 3))], 1.0),
            "other": Gradient([mx.nd.ones(2)], 1.0),
        }
        assert reduce(gradients) == {"empty": 0, "no rows": 0, "other": 2}


@pytest.mark.skipif(nets.VERSION < (1, 7), reason="bfloat16 came with MXNet 1.7")
def test_bfloat16(reduce):
    array = mx.nd.amp_cast(mx.nd.full(4, 2), np.dtype([("bfloat16", np.uint16)]))
    assert reduce({"it": Gradient([array], 1.0)}) == {"it": 16}


@pytest.mark.parametrize("storage", ["default", "row_sparse"])
def test_the_sum_of_a_large_gradient_does_not_drift(reduce, storage):
    values = np.full((4000, 2000), 0.37, "float32")
    squares = reduce({"it": Gradient(on_devices(values, 1, storage), 1.0)})
    assert squares["it"] == pytest.approx(values.size * 0.37**2, rel=1e-3)


def test_a_large_gradient_of_a_convolution(reduce):
    layer = mx.gluon.nn.Conv2D(192, 3, in_channels=192)
    layer.initialize()
    with mx.autograd.record():
        out = layer(mx.nd.random.normal(shape=(1, 192, 4, 4)))
    out.backward()
    squares = reduce({"it": Gradient(layer.weight.list_grad(), 1.0)})
    expected = np.sum(layer.weight.grad().asnumpy().astype(float) ** 2)
    assert squares["it"] == pytest.approx(expected, rel=1e-4)


def test_what_the_operator_refuses_is_read_on_the_host(monkeypatch):
    refusals = []

    def refuse(*arrays, num_arrays):
        refusals.append(num_arrays)
        raise mx.MXNetError("refused")

    monkeypatch.setattr(norms, "is_on_host", lambda array: False)
    monkeypatch.setattr(mx.nd, "multi_sum_sq", refuse)
    reducer, gradients = norms.Reducer(), {"it": Gradient([mx.nd.array([3, 4])], 1.0)}
    for _ in range(2):
        assert reducer.reduce(gradients, False, False).squares() == {"it": pytest.approx(25)}
    assert refusals == [1]
