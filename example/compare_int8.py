"""Find the layer that costs an int8 model its accuracy, and leave that one in float32."""

import mxhist

import mxnet as mx
from calibrate_int8 import accuracy, trained_and_fused
from mxnet.contrib import quantization

import digits


def plant_outliers(checkpoint):
    """Give huge weights to an input that is always zero, so that float32 doesn't change at all."""
    symbol, arg, aux = checkpoint
    arg["digits_batchnorm1_beta"][0] = -100
    weight = arg["digits_dense0_weight"]
    weight[:, 0] = 300 * weight.abs().max().asscalar()
    return symbol, arg, aux


def quantize(checkpoint, images, excluded=()):
    symbol, arg, aux = quantization.quantize_model(
        *checkpoint,
        label_names=None,
        excluded_sym_names=list(excluded),
        calib_mode="naive",
        calib_data=mx.io.NDArrayIter(images, batch_size=digits.BATCH),
        quantized_dtype="auto",
    )
    return symbol.get_backend_symbol("MKLDNN_QUANTIZE"), arg, aux


(images, labels), validation = digits.load()
folder = digits.logdir(__doc__, "logs/int8")
float32 = plant_outliers(trained_and_fused((images, labels), folder))
int8 = quantize(float32, images[:320])
comparison = mxhist.compare(float32, int8, images[:32])
print(comparison)

worst = max(comparison.layers, key=lambda layer: layer.relative_error).other_name
mended = quantize(float32, images[:320], [worst])
for name, model in (("float32", float32), ("int8", int8), (f"int8 but for {worst}", mended)):
    print(f"{name}: {accuracy(model, *validation):.1%}")
