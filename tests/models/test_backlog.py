"""SyncBatchNorm blocks each device until all have arrived."""

from mxhist.models.backlog import Backlog

import pytest

from support import python
from support.events import Logged

TRAINING = """
import sys, threading, mxhist, mxnet as mx
from mxnet.gluon import contrib, nn
from support import nets

how, log = sys.argv[1], mxhist.LogMetricsCallback(sys.argv[2])
if how == "module":
    net = mx.sym.Convolution(mx.sym.var("data"), kernel=(3, 3), num_filter=4)
    net = mx.sym.contrib.SyncBatchNorm(net, ndev=2, key="bn", name="1")
    net = mx.sym.SoftmaxOutput(mx.sym.FullyConnected(net, num_hidden=3), name="softmax")
    log.watch(module := mx.mod.Module(net, context=nets.TWO), every=1, guard=True)
    nets.fit(module, 1)
    sys.exit()

net = nets.sequence(nn.Conv2D(4, 3), contrib.nn.SyncBatchNorm(4, num_devices=2), nn.Dense(3))
net[2].weight.shape = (3, 64 if how == "threads" else 0)
net[0].weight.shape = (4, 3 if how == "threads" else 0, 3, 3)
net, trainer = nets.ready(net, "hybrid" if how == "hybrid" else "imperative", nets.TWO)
log.watch(net, trainer, every=1, guard=True)
observer = mxhist.ActivationObserver(net)

def run(x):
    with mx.autograd.record():
        losses.append(net(x).square().mean())

for number in range(4):
    losses, parts = [], mx.gluon.utils.split_and_load(nets.batch(number, (3, 6, 6))[0], nets.TWO)
    threads = [threading.Thread(target=run, args=(x,)) for x in parts]
    for thread in threads:
        thread.start() if how == "threads" else thread.run()
    for thread in threads if how == "threads" else ():
        thread.join()
    mx.autograd.backward(losses)
    trainer.step(8)
assert observer.histograms["1"].count == 4 * 512
"""


@pytest.mark.parametrize("how", ["imperative", "hybrid", "threads", "module"])
def test_it_trains_with_its_activations_logged(tmp_path, how):
    # CPU contexts share scratch space, which each GPU has to itself.
    python(TRAINING, how, tmp_path, env={"MXNET_CPU_TEMP_COPY": "97"}, timeout=60)
    points = Logged(tmp_path).histograms["activation_histogram/1"]
    assert [(step, each.num) for step, each in points] == [(step, 512) for step in (1, 2, 3, 4)]


def test_reading_waits_for_a_complete_round_but_not_for_ever():
    def passes_before_release(devices):
        backlog, done = Backlog(), []
        for number, device in enumerate(devices):
            backlog.begin_pass(device, 2)
            if done:
                return number
            backlog.run(lambda: done.append(1))
            backlog.end_pass()

    assert passes_before_release("abab") == 2
    assert passes_before_release("aabbaa") == 4
    assert passes_before_release("a" * 99) == 64
