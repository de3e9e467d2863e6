from mxhist import SummaryWriter

import mxnet as mx
import pytest
from mxnet import gluon
from tensorboard.compat.proto.graph_pb2 import GraphDef

from support import nets
from support.events import raw_events


@pytest.fixture
def graph(tmp_path):
    def log(net):
        SummaryWriter(tmp_path).add_graph(net)
        nodes = GraphDef.FromString(raw_events(tmp_path)[-1].graph_def).node
        by_name = {node.name: node for node in nodes}
        assert len(by_name) == len(nodes)
        assert {source for node in nodes for source in node.input} <= set(by_name)
        assert not set(by_name) & {name.split("/")[0] for name in by_name if "/" in name}
        return by_name

    return log


def test_repeated_names_several_inputs_and_grouped_outputs(graph):
    left, right = (
        mx.sym.FullyConnected(mx.sym.var(n), num_hidden=2, name="fc") for n in ("fc", "b")
    )
    nodes = graph(mx.sym.Group([left, mx.sym.relu(right + mx.sym.var("c:0"), name="fc")]))
    assert len(nodes) == 11
    assert {name for name in nodes if "/" not in name} == {"fc", "b", "c_0"}


class TwoInputs(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.weight = self.params.get("weight", shape=(1,))

    def hybrid_forward(self, F, x, y, weight, mask=None):
        return F.broadcast_mul(x, weight) + y


@pytest.mark.parametrize(
    ("make", "inputs"),
    [
        (nets.convnet, {"data"}),
        (nets.Recurrent, {"data"}),
        (TwoInputs, {"data0", "data1"}),
        (lambda: gluon.rnn.LSTMCell(3), {"data0", "data1", "data2"}),
        (lambda: gluon.rnn.GRU(3, input_size=2), {"data"}),
        (lambda: mx.mod.Module(nets.symbol()), {"data"}),
    ],
)
def test_a_net_that_never_ran(graph, make, inputs):
    assert {name for name in graph(make()) if "/" not in name} == inputs


def test_the_block_is_left_as_it_was(graph):
    def result(logged):
        net, calls = nets.convnet(), []
        net.register_forward_hook(lambda *_: calls.append(1))
        if logged:
            graph(net)
        assert (calls, net._active, net._cached_graph) == ([], False, ())
        net.cast("float64")
        net, _ = nets.ready(net)
        return net(nets.batch(0, (3, 6, 6))[0].astype("float64")).asnumpy().tobytes()

    assert result(logged=True) == result(logged=False)
