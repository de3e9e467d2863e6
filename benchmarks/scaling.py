"""Each job at one and ten times its size, in a process of its own."""

import contextlib
import io
import json
import os
import sys
import tempfile

import mxhist
from mxhist import cli

import mxnet as mx
import numpy as np

from timing import elsewhere, megabytes, reset_peak, row, seconds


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


def grow(folder, size):
    """Lengthen a real run's log to `size` bytes with histograms. Return its number of epochs."""
    fit(folder, 0, 1)
    writer, step = mxhist.SummaryWriter(folder), 10
    run = mxhist.read(folder)["."]
    histograms = {tag: series.values[-1] for tag, series in run.histograms.items()}
    while sum(each.stat().st_size for each in os.scandir(folder)) < size:
        for step in range(step + 1, step + 11):  # noqa: B020
            for tag, histogram in histograms.items():
                writer.add_histogram(f"{tag}_2", histogram, step)
            writer.add_scalar("gradient_norm_2", 1, step)
            writer.add_scalar("progress/epoch", (step - 1) // 10, step)
    writer.close()
    return step // 10


def on_a_log(job, folder, epochs):
    fit(tempfile.mkdtemp(dir=os.path.dirname(folder)), 0, 1)  # MXNet's own start is no part of it.
    return {
        "read": lambda: mxhist.read(folder),
        "read one tag": lambda: mxhist.read(folder, tags="gradient_norm"),
        "check": lambda: cli.main(["check", folder]),
        "resume": lambda: fit(folder, int(epochs) - 1, int(epochs)),
    }[job]


def restarts(folder, count):
    for number in range(int(count)):
        with mxhist.SummaryWriter(folder, purge_step=20 * number, verbose=False) as writer:
            for step in range(20 * number, 20 * number + 30):
                writer.add_scalar(f"tag{step % 10}", 1, step)
    return lambda: mxhist.read(folder)


def children(folder, count):
    net = mx.gluon.nn.Sequential()
    net.add(*(mx.gluon.nn.Dense(2, in_units=2) for _ in range(int(count))))
    net.initialize()
    trainer = mx.gluon.Trainer(net.collect_params(), "sgd")
    mxhist.LogMetricsCallback(folder).watch(net, trainer, every=1)

    def step():
        x = mx.nd.ones((2, 2))
        with mx.autograd.record():
            for child in net:
                x = child(x)
        x.backward()
        trainer.step(2)
        mx.nd.waitall()

    step()
    return step


def embeddings(folder, count):
    writer = mxhist.SummaryWriter(folder)
    return lambda: [writer.add_embedding("e", np.eye(2), global_step=n) for n in range(int(count))]


def show(what, small, large):
    detail = f"{small[0]:.2f} s and {large[0]:.2f} s; +{small[1]:.0f} MB and +{large[1]:.0f} MB"
    row(what, f"{large[0] / small[0]:.1f}x", "", detail)


def main(root):
    print("Time at ten times the size, against time at one")
    folders = [os.path.join(root, name) for name in ("100 MB", "1 GB")]
    epochs = [str(grow(folder, size)) for folder, size in zip(folders, (1e8, 1e9))]
    for job in ("read", "read one tag", "check", "resume"):
        results = [elsewhere(__file__, "on_a_log", job, *each) for each in zip(folders, epochs)]
        show(f"{job}, 100 MB and 1 GB", *results)
    for job, count in (("restarts", 200), ("children", 100), ("embeddings", 500)):
        sizes = [(tempfile.mkdtemp(dir=root), str(count * times)) for times in (1, 10)]
        show(f"{job}, {count} and {count * 10}", *(elsewhere(__file__, job, *s) for s in sizes))


if sys.argv[1:]:
    action = globals()[sys.argv[1]](*sys.argv[2:])
    before = megabytes()
    reset_peak()
    with contextlib.redirect_stdout(io.StringIO()):
        time = seconds(action)
    print(json.dumps([time, megabytes("VmHWM") - before]))
else:
    with tempfile.TemporaryDirectory() as folder:
        main(folder)
