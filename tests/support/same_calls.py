"""Makes the same calls through mxboard and mxhist, under mxboard's Python: `same_calls.py DIR`."""

import inspect
import json
import os
import sys

import mxhist

import mxboard
import mxboard.utils
import mxnet as mx
import numpy as np

from support import nets


def signatures(library, make_grid):
    public = {n: f for n, f in vars(library.SummaryWriter).items() if n[0] != "_" or "__" in n}
    functions = {n: f for n, f in {**public, "grid": make_grid}.items() if inspect.isfunction(f)}
    return {
        name: [(p.name, repr(p.default)) for p in inspect.signature(function).parameters.values()]
        for name, function in functions.items()
    }


def log_everything(library, make_grid, net):
    generator = np.random.RandomState(0)
    pictures = mx.nd.array(generator.uniform(size=(9, 3, 5, 4)))
    values, scores = generator.normal(size=999).astype("float32"), generator.uniform(size=99)
    with library.SummaryWriter(logdir="logs", flush_secs=5, verbose=False) as writer:
        for step in (None, 3):
            writer.add_scalar("/odd tag é:1", 0.1, step)
            writer.add_scalar(tag="loss", value=np.float32(2), global_step=step)
            writer.add_scalar("my curves", {"a": 1, "b c": 2}, step)
            writer.add_scalar("my curves", ("a", 3), step)
            writer.add_scalar("my curves", ["d/e", 4], step)
        for bins in ("default", "auto", "doane", 10, [-9, -1, 0, 2, 9]):
            writer.add_histogram(f"h {bins}", mx.nd.array(values), 1, bins)
        images = {
            "HW": pictures[0, 0],
            "CHW": pictures[0].asnumpy(),
            "ambiguous": pictures[0, :, :, :3],
            "RGBA": pictures[0].transpose((2, 0, 1)),
            "NCHW": pictures,
            "gray batch": pictures[:3, :1].astype("float64"),
            "bytes": (pictures * 255).astype("uint8"),
            "grid": make_grid(pictures - 1, 4, 1, True, None, True, 1),
            "ranged grid": make_grid(pictures, normalize=True, norm_range=(0.25, 0.75)),
        }
        for tag, image in images.items():
            writer.add_image(tag, image, 2)
        writer.add_audio("a sound", mx.nd.array([np.sin(values)]), 8000, 4)
        writer.add_text("a note", "é *b*", 5)
        writer.add_pr_curve("p r", mx.nd.array(values[:99] > 0), scores, 11, 6, scores + 1)
        points = pictures.reshape(9, -1)
        writer.add_embedding("all/of", points, mx.nd.arange(9), pictures[:, :, :4], 7)
        writer.add_embedding("words", points.asnumpy().astype("float64"), list("abcdefghi"))
        writer.add_graph(nets.symbol())
        writer.add_graph(net)
        writer.export_scalars("scalars.json")
    with open("signatures.json", "w") as file:
        json.dump(signatures(library, make_grid), file)


hybrid, _ = nets.ready(nets.convnet(), "hybrid")
hybrid(mx.nd.ones((1, 3, 6, 6)))
for each, grid in ((mxboard, mxboard.utils.make_image_grid), (mxhist, mxhist.make_image_grid)):
    os.makedirs(folder := os.path.join(sys.argv[1], each.__name__))
    os.chdir(folder)
    with mx.name.NameManager():
        log_everything(each, grid, hybrid)
