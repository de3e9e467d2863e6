"""Export the digits net to ONNX, spoil one BatchNorm's epsilon, and find it. Needs ".[onnx]"."""

import os

import mxhist

import mxnet as mx
import numpy as np
import onnx

import digits

folder = digits.logdir(__doc__, "logs/onnx")
training, (images, _) = digits.load()
net, trainer = digits.gluon_net()
for batch in digits.batches(*training):
    digits.train_step(net, trainer, *batch)

os.makedirs(folder, exist_ok=True)
stem, images = os.path.join(folder, "digits"), images[:32]
net.export(stem)
path = mx.onnx.export_model(
    f"{stem}-symbol.json", f"{stem}-0000.params", [images.shape], [np.float32], f"{stem}.onnx"
)
print("As exported:", mxhist.compare(net, path, images), sep="\n")

model = onnx.load(path)
second = [node for node in model.graph.node if node.op_type == "BatchNormalization"][1]
next(each for each in second.attribute if each.name == "epsilon").f = 1e-3
onnx.save(model, path)
print("\nWith another epsilon:", mxhist.compare(net, path, images), sep="\n")
