"""Each job at one and ten times its size, in a process of its own."""

import json
import logging
import os
import statistics
import sys
import tempfile

import mxhist

import mxnet as mx
import numpy as np
from mxnet.gluon import nn

from timing import elsewhere, megabytes, reset_peak, seconds, table

ROUNDS = 3


def fit(folder, begin, end):
    symbol = mx.sym.Variable("data")
    for number in range(10):
        symbol = mx.sym.FullyConnected(symbol, num_hidden=64, name=f"fc{number}")
    module = mx.mod.Module(mx.sym.SoftmaxOutput(symbol, name="softmax"))
    data = mx.io.NDArrayIter(np.random.normal(size=(160, 64)), np.arange(160) % 64, 16)
    with mxhist.LogMetricsCallback(folder) as log:
        log.watch(module, every=1)
        options = {"initializer": mx.init.Xavier(), "batch_end_callback": log}
        module.fit(data, begin_epoch=begin, num_epoch=end, **options)


def resume(folder, size):
    """A real run's log is lengthened to `size` megabytes with histograms."""
    fit(folder, 0, 1)
    writer, step = mxhist.SummaryWriter(folder), 10
    run = mxhist.read(folder)["."]
    histograms = {tag: series.values[-1] for tag, series in run.histograms.items()}
    while sum(each.stat().st_size for each in os.scandir(folder)) < size * 1e6:
        for step in range(step + 1, step + 11):  # noqa: B020
            for tag, histogram in histograms.items():
                writer.add_histogram(f"{tag}_2", histogram, step)
            writer.add_scalar("progress/epoch", (step - 1) // 10, step)
    writer.close()
    return lambda: fit(folder, step // 10 - 1, step // 10)


def restarts(folder, count):
    for number in range(count):
        with mxhist.SummaryWriter(folder, purge_step=20 * number, verbose=False) as writer:
            for step in range(20 * number, 20 * number + 30):
                writer.add_scalar(f"tag{step % 10}", 1, step)
    return lambda: mxhist.read(folder)


def step_through(blocks, trainer):
    x = mx.nd.ones((2, 2))
    with mx.autograd.record():
        for block in blocks:
            x = block(x)
    x.backward()
    trainer.step(2)
    mx.nd.waitall()


def children(folder, count):
    net, blocks = nn.Sequential(), [nn.Dense(2, in_units=2) for _ in range(count)]
    net.add(*blocks)
    net.initialize()
    trainer = mx.gluon.Trainer(net.collect_params(), "sgd")
    mxhist.LogMetricsCallback(folder).watch(net, trainer, every=1)
    step_through(blocks, trainer)
    return lambda: step_through(blocks, trainer)


def loose_blocks(folder, count):
    blocks, parameters = [nn.Dense(2, in_units=2) for _ in range(count)], mx.gluon.ParameterDict()
    for block in blocks:
        parameters.update(block.collect_params())
    parameters.initialize()
    trainer = mx.gluon.Trainer(parameters, "sgd")

    def first_step():
        with mxhist.autolog(folder):
            step_through(blocks, trainer)

    return first_step


class Unrolled(nn.HybridBlock):
    def __init__(self, length):
        super().__init__()
        self.length, self.cell, self.out = length, mx.gluon.rnn.LSTMCell(4), nn.Dense(2)

    def hybrid_forward(self, F, x):
        state = F.zeros_like(F.sum(x, axis=1))
        outputs, _ = self.cell.unroll(self.length, F.log(x), [state, state], merge_outputs=False)
        return self.out(outputs[-1])


def origin(folder, length):
    net = Unrolled(length)
    net.initialize()
    trainer = mx.gluon.Trainer(net.collect_params(), "sgd")
    mxhist.LogMetricsCallback(folder).watch(net, trainer, guard=True, kinds=())
    x = mx.nd.ones((2, length, 4))
    x[1, 0] = 0
    with mx.autograd.record():
        out = net(x)
    out.backward()
    mx.nd.waitall()

    def search():
        try:
            trainer.step(2)
        except mxhist.NonFiniteError as error:
            assert error.origin.operator == "log", error

    return search


def embeddings(folder, count):
    writer = mxhist.SummaryWriter(folder)
    return lambda: [writer.add_embedding("e", np.eye(2), global_step=n) for n in range(count)]


#: What is done, and its smaller size with the unit.
JOBS = {
    children: ("A sampled step whose loop calls the children itself", 100, "layers"),
    loose_blocks: ("`autolog`'s first step over loose blocks with one Trainer", 10, "blocks"),
    origin: ("The guard's search in an unrolled LSTM cell", 30, "time steps"),
    resume: ("Resuming, with one epoch of training", 20, "MB"),
    restarts: ("Reading a log with restarts", 200, "restarts"),
    embeddings: ("`add_embedding`", 500, "calls"),
}


def time_and_memory(job, size):
    """Each round sets the job up afresh. The first one shows the memory."""
    times, added = [], []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as folder:
            action, before = job(folder, size), megabytes()
            reset_peak()
            times.append(seconds(action))
            added.append(megabytes("VmHWM") - before)
    return statistics.median(times), added[0]


def main():
    rows = []
    for job, (what, size, unit) in JOBS.items():
        sizes = size, 10 * size
        (small, _), (large, memory) = (elsewhere(__file__, job.__name__, str(n)) for n in sizes)
        growth = f"{large / small:.1f} times ({large:.2f} s)"
        rows.append([what, f"{size:,} and {sizes[1]:,} {unit}", growth, f"{memory:.0f} MB"])
    table(["Job", "Sizes", "Time at the larger", "Memory added at the larger"], rows)


if sys.argv[1:]:
    logging.getLogger("mxhist").setLevel(logging.ERROR)  # These nets are not meant to be sound.
    print(json.dumps(time_and_memory(globals()[sys.argv[1]], int(sys.argv[2]))))
else:
    main()
