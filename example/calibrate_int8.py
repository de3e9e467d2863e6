"""Quantize the digits net to int8, with ranges from an ActivationObserver."""

import os

import mxhist

import mxnet as mx
from mxnet.contrib import quantization

import digits


def trained_and_fused(training, folder):
    """Return (symbol, arg, aux). On a CPU, MXNet quantizes convolutions in their fused form."""
    net, trainer = digits.gluon_net()
    for _ in range(5):
        for batch in digits.batches(*training, shuffle=True):
            digits.train_step(net, trainer, *batch)
    os.makedirs(folder, exist_ok=True)
    net.export(os.path.join(folder, "digits"))
    symbol, arg, aux = mx.model.load_checkpoint(os.path.join(folder, "digits"), 0)
    return symbol.get_backend_symbol("MKLDNN_QUANTIZE"), arg, aux


def bound(symbol, arg, aux):
    module = mx.mod.Module(symbol, label_names=None)
    module.bind([("data", (digits.BATCH, 1, 8, 8))], for_training=False)
    module.set_params(arg, aux)
    return module


def observe(checkpoint, images, path=None):
    module = bound(*checkpoint)
    with mxhist.ActivationObserver(module, path=path) as observer:
        module.predict(mx.io.NDArrayIter(images, batch_size=digits.BATCH))
    return observer


def quantize(checkpoint, mode, observer):
    symbol, _, _, collector = quantization.quantize_graph(
        *checkpoint, calib_mode=mode, quantized_dtype="auto", quantize_mode="smart"
    )
    wanted = collector.include_layer
    collector.hist_dict = {k: v for k, v in observer.hist_dict().items() if k in wanted}
    collector.min_max_dict = {k: v for k, v in observer.min_max_dict().items() if k in wanted}
    symbol, arg, aux = quantization.calib_graph(symbol, *checkpoint[1:], collector, mode, "auto")
    return symbol.get_backend_symbol("MKLDNN_QUANTIZE"), arg, aux


def accuracy(checkpoint, images, labels):
    data = mx.io.NDArrayIter(images, batch_size=digits.BATCH)
    return (bound(*checkpoint).predict(data).asnumpy().argmax(axis=1) == labels).mean()


def main():
    folder = digits.logdir(__doc__, "logs/int8")
    training, validation = digits.load()
    checkpoint = trained_and_fused(training, folder)
    observer = observe(checkpoint, training[0][:640], os.path.join(folder, "digits.txt"))

    print(f"float32 accuracy: {accuracy(checkpoint, *validation):.1%}")
    for mode in ("naive", "entropy"):
        quantized = quantize(checkpoint, mode, observer)
        print(f"int8 accuracy, {mode}: {accuracy(quantized, *validation):.1%}")

    with mxhist.SummaryWriter(folder) as writer:
        for name, histogram in observer.histograms.items():
            writer.add_histogram(f"activations/{name}", histogram)
    digits.print_how_to_look(folder)


if __name__ == "__main__":
    main()
