"""`mxhist.read` beside TensorBoard's EventAccumulator, on 100 MB of events."""

import os
import tempfile

import mxhist

import numpy as np
from tensorboard.backend.event_processing import event_accumulator

from timing import best, row, seconds


def like_watch(writer, step, values):
    for layer in range(20):
        writer.add_histogram(f"histogram/{layer}", values, step)
        writer.add_scalar(f"mean/{layer}", 0.5, step)
        writer.add_scalar(f"std/{layer}", 0.5, step)


def scalars_only(writer, step, _):
    for number in range(200):
        writer.add_scalar(f"metric/{number}", 0.5, step)


def accumulate(folder):
    everything = event_accumulator.STORE_EVERYTHING_SIZE_GUIDANCE
    event_accumulator.EventAccumulator(folder, everything).Reload()


print("Reading 100 MB, against EventAccumulator")
for label, write in (("histograms and scalars", like_watch), ("scalars only", scalars_only)):
    with tempfile.TemporaryDirectory() as folder:
        writer, step = mxhist.SummaryWriter(folder), 0
        path, values = os.path.join(folder, *os.listdir(folder)), np.random.normal(size=10_000)
        while os.path.getsize(path) < 100e6:
            write(writer, step := step + 1, values.astype("float32"))
        ours, theirs = best(lambda: mxhist.read(folder), 2), seconds(lambda: accumulate(folder))
        row(label, f"{theirs / ours:.1f}x", ">= 5x", f"{ours:.1f} s against {theirs:.1f} s")
