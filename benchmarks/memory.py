"""Memory, and time against size. Each case runs in a process of its own."""

import functools
import json
import sys
import tempfile

import mxhist

import mxnet as mx
import numpy as np
import tensorboardX

import loops
from timing import best, elsewhere, megabytes, reset_peak, row, table

#: The flags of `hybridize`, and the options of `watch`.
SETTINGS = {
    "The defaults": ({}, {}),
    "`every=1`": ({}, {"every": 1}),
    "`static_alloc`": ({"static_alloc": True}, {}),
    "`static_alloc` and `static_shape`": ({"static_alloc": True, "static_shape": True}, {}),
}
IMAGE_SIZES = (64, 112)


def peak(folder, given):
    """Return the process's peak over five steps, of which the defaults sample 1, 2 and 5."""
    size, flags, options = json.loads(given)
    loop = loops.Loop(*loops.resnet(size), "asscalar", **flags)
    with loops.watch(loop, folder, options):
        loop.train(5)
    return megabytes("VmHWM")


def peaks():
    measured = functools.lru_cache(functools.partial(elsewhere, __file__, "peak"))

    def cell(size, flags, options):
        plain, watched = (measured(json.dumps([size, flags, each])) for each in (None, options))
        return f"{watched / plain:.2f} ({plain:.0f} and {watched:.0f} MB)"

    rows = [[name, *(cell(n, *each) for n in IMAGE_SIZES)] for name, each in SETTINGS.items()]
    table(["Watched over plain", *(f"{n} pixels" for n in IMAGE_SIZES)], rows)


def large_tensor(folder, library, bins):
    """Return the extra peak memory for 250M values, and nanoseconds a value at 25M and 250M."""
    values = mx.nd.tile(mx.nd.random.normal(shape=(1, 1_000_000)), (250, 1))
    values.wait_to_read()
    writer = {"mxhist": mxhist, "tensorboardX": tensorboardX}[library].SummaryWriter(folder)
    bins = int(bins) if bins.isdigit() else bins

    def log(array):
        writer.add_histogram("h", array if library == "mxhist" else array.asnumpy(), 0, bins)

    before = megabytes()
    reset_peak()
    whole = best(lambda: log(values), 3 if library == "mxhist" else 1)
    extra = megabytes("VmHWM") - before
    return extra, best(lambda: log(values[:25])) * 40, whole * 4


def scalars(folder):
    writer, readings = mxhist.SummaryWriter(folder), []
    for step in range(1_000_000):
        writer.add_scalar("a", 0.5, step)
        if step in (100_000, 999_999):
            readings.append(megabytes())
    reset_peak()
    writer.export_scalars(f"{folder}/all.json")
    peak = megabytes("VmHWM")
    with open(f"{folder}/all.json", "rb") as file:
        exported = sum(part.count(b"[") for part in iter(lambda: file.read(1 << 20), b"")) - 1
    return readings[1] - readings[0], peak - readings[0], exported


def training(folder, kind):
    """Return the growth from step 500 to step 2,000."""
    net = mx.gluon.nn.HybridSequential()
    net.add(mx.gluon.nn.Conv2D(16, 3), mx.gluon.nn.BatchNorm(), mx.gluon.nn.Activation("relu"))
    net.add(mx.gluon.nn.Dropout(0.2), mx.gluon.nn.Dense(10))
    x, y = mx.nd.random.normal(shape=(16, 3, 8, 8)), mx.nd.arange(16) % 10
    if kind == "Module":
        model = mx.mod.Module(mx.sym.SoftmaxOutput(net(mx.sym.var("data")), name="softmax"))
        model.bind([("data", x.shape)], [("softmax_label", y.shape)])
        model.init_params()
        model.init_optimizer()
        trainer = None
    else:
        net.initialize()
        net.hybridize(kind == "hybridized", static_alloc=True)
        model, trainer = net, mx.gluon.Trainer(net.collect_params(), "sgd")
    log = mxhist.LogMetricsCallback(folder)
    log.watch(model, trainer, every=2, guard=True)
    readings = []
    for step in range(1, 2001):
        if trainer:
            with mx.autograd.record():
                loss = mx.gluon.loss.SoftmaxCrossEntropyLoss()(net(x), y)
            loss.backward()
            trainer.step(16)
        else:
            model.forward_backward(mx.io.DataBatch([x], [y]))
            model.update()
        mx.nd.waitall()
        if step in (500, 2000):
            readings.append(megabytes())
    log.close()
    return readings[1] - readings[0]


def audio(folder):
    writer = mxhist.SummaryWriter(folder)
    clips = [np.sin(np.arange(44_100 * length)) for length in (60, 600)]
    return [best(lambda clip=clip: writer.add_audio("a", clip), 3) * 1e3 for clip in clips]


if sys.argv[1:]:
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(globals()[sys.argv[1]](scratch, *sys.argv[2:])))
else:
    peaks()
    print("Memory added")
    for case in ("mxhist default", "mxhist auto", "mxhist 30", "tensorboardX 30"):
        extra, small, large = elsewhere(__file__, "large_tensor", *case.split())
        detail = f"{small:.2f} ns a value at 25M, {large:.2f} at 250M"
        row(f"1 GB tensor, {case}", f"{extra:.1f} MB", "<= 64 MB" * ("mxhist" in case), detail)
    growth, peak, exported = elsewhere(__file__, "scalars")
    row("a million scalars", f"{growth:.1f} MB", "flat", f"{peak:.1f} MB to export {exported:,}")
    for kind in ("imperative", "hybridized", "Module"):
        growth = elsewhere(__file__, "training", kind)
        row(f"steps 500 to 2,000, every=2, {kind}", f"{growth:.1f} MB", "flat")
    short, long = elsewhere(__file__, "audio")
    print(f"Audio: {short:.1f} ms for one minute, {long:.1f} ms for ten")
