"""Histograms of all of ResNet-50's tensors, from NDArray to a closed file, beside both peers."""

import json
import sys
import tempfile
from pathlib import Path

import mxhist
from mxhist.histogram import counting
from mxhist.models.arrays import as_numpy

import mxnet as mx
import numpy as np
import tensorboardX

from timing import MXBOARD_PYTHON, best, elsewhere, row

BINS = {"default": (25, 5), "auto": (8, 1), 30: (5, 1)}  # Targets with the kernel, and without.


def snapshot():
    """Bell-shaped weights, and BatchNorm vectors that are not constant, as after training."""
    mx.random.seed(0)
    net = mx.gluon.model_zoo.vision.resnet50_v1()
    net.initialize(mx.init.Xavier(rnd_type="gaussian"))
    net(mx.nd.zeros((1, 3, 32, 32)))
    arrays = {name: mx.nd.array(p.data().asnumpy()) for name, p in net.collect_params().items()}
    for array in arrays.values():
        if array.ndim == 1:
            array += mx.nd.random.normal(0, 0.05, array.shape)
    mx.nd.waitall()
    return arrays


def log_all(make_writer, arrays, bins, rounds, convert=lambda array: array):
    """Return the best time, and the file's size in MB."""
    with tempfile.TemporaryDirectory() as folder:

        def once():
            writer = make_writer(tempfile.mkdtemp(dir=folder))
            for name, array in arrays.items():
                writer.add_histogram(name, convert(array), 0, bins=bins)
            writer.close()

        time = best(once, rounds)
        return time, sum(file.stat().st_size for file in Path(folder).glob("*/*")) / rounds / 1e6


def main():
    arrays = snapshot()
    if sys.argv[1:] == ["mxboard"]:
        import mxboard

        print(json.dumps([log_all(mxboard.SummaryWriter, arrays, bins, 2) for bins in BINS]))
        return

    views = [as_numpy(array).view(np.int32) for array in arrays.values()]
    read = best(lambda: [view.max() for view in views], 9)
    print(f"ResNet-50: {len(views)} tensors, {sum(view.size for view in views):,} values")
    row("one read (NumPy's integer max over each)", f"{read * 1e3:.1f} ms")
    theirs = elsewhere(__file__, "mxboard", python=MXBOARD_PYTHON)
    kernel = counting._LEVEL
    for (bins, targets), (old, old_size) in zip(BINS.items(), theirs):
        peer_bins = "tensorflow" if bins == "default" else bins
        peers, ours = [], {kernel: [], None: []}
        for _ in range(5):  # In turn, so that a slow spell of the machine hits all alike.
            to_numpy = mx.nd.NDArray.asnumpy
            peers.append(log_all(tensorboardX.SummaryWriter, arrays, peer_bins, 1, to_numpy))
            for level, results in ours.items():
                counting._LEVEL = level
                results.append(log_all(mxhist.SummaryWriter, arrays, bins, 3 if level else 1))
        peer, peer_size = min(peers)
        row(f"bins={bins}: mxboard", f"{old * 1e3:.0f} ms", "", f"{old_size:.2f} MB")
        row(f"bins={bins}: tensorboardX", f"{peer * 1e3:.0f} ms", "", f"{peer_size:.2f} MB")
        for label, level, target in zip(("mxhist", "mxhist, no kernel"), (kernel, None), targets):
            time, size = min(ours[level])
            detail = f"{time * 1e3:.0f} ms, {time / read:.1f} reads, {old / time:.1f}x mxboard"
            figures = (f"{peer / time:.1f}x", f">= {target}x", f"{detail}, {size:.2f} MB")
            row(f"bins={bins}: {label}", *figures)


main()
