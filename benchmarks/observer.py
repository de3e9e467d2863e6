"""ActivationObserver beside MXNet's own histogram collector, on ResNet-18 and the same batches."""

import os
import statistics

os.environ["MXNET_SUBGRAPH_BACKEND"] = "NONE"  # Fused, MXNet's collector would miss most tensors.

import mxhist

import mxnet as mx
from mxnet.contrib import quantization

from timing import megabytes, row, seconds

SHAPE = (32, 3, 64, 64)

mx.random.seed(0)
net = mx.gluon.model_zoo.vision.resnet18_v1()
net.initialize(mx.init.Xavier("gaussian", "in", 2))
net(mx.nd.zeros(SHAPE))
symbol = net(mx.sym.var("data"))
parameters = {name: each.data() for name, each in net.collect_params().items()}


def module():
    made = mx.mod.Module(symbol, label_names=None)
    made.bind([("data", SHAPE)], for_training=False)
    made.set_params(parameters, parameters, allow_extra=True)
    return made


def forward(model, x):
    model.forward(mx.io.DataBatch([x]))
    mx.nd.waitall()


def batches(number):
    for _ in range(number):
        x = mx.nd.random.normal(shape=SHAPE)
        x.wait_to_read()
        yield x


collector = quantization.quantize_graph(symbol, parameters, {})[3]
models = {name: module() for name in ("plain", "MXNet", "same tensors", "all tensors")}
models["MXNet"]._exec_group.execs[0].set_monitor_callback(collector.collect, monitor_all=True)
same = mxhist.ActivationObserver(models["same tensors"], collector.include_layer)
everything = mxhist.ActivationObserver(models["all tensors"])

times = {name: [] for name in models}
for x in batches(15):
    for name, model in models.items():
        times[name].append(seconds(lambda model=model, x=x: forward(model, x)))
plain = statistics.mean(times.pop("plain"))
added = {name: statistics.mean(each) - plain for name, each in times.items()}
sizes = dict(zip(times, map(len, (collector.hist_dict, same.hist_dict(), everything.hist_dict()))))

print(f"ResNet-18 inference, {plain * 1e3:.0f} ms a batch: time added, as a share of MXNet's")
for name in times:
    target, detail = (
        "<= 0.33" * (name != "MXNet"),
        f"{added[name] * 1e3:.0f} ms, {sizes[name]} tensors",
    )
    row(name, f"{added[name] / added['MXNet']:.2f}", target, detail)
everything.reset()
for number, x in enumerate(batches(50), 1):
    forward(models["all tensors"], x)
    if number == 10:
        before = megabytes()
row("memory added from 10 to 50 batches", f"{megabytes() - before:.1f} MB", "flat")
