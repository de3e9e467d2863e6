"""Turns a Gluon net into a Module with the same weights."""

import mxhist  # noqa: F401

import mxnet as mx


def as_module(net, x, ending=lambda symbol: symbol, **options):
    symbol = ending(net(mx.sym.var("data")))
    labels = [name for name in symbol.list_arguments() if name.endswith("label")]
    module = mx.mod.Module(symbol, label_names=labels, **options)
    module.bind([("data", x.shape)], [(name, x.shape[:1]) for name in labels] or None)
    arrays = {name: each.data() for name, each in net.collect_params().items()}
    aux = {name: arrays.pop(name) for name in symbol.list_auxiliary_states()}
    module.set_params(arrays, aux)
    return module
