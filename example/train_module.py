"""Train a convolutional net on handwritten digits with Module.fit, and log it."""

import logging

import mxhist

import mxnet as mx

import digits

logging.basicConfig(level=logging.INFO, format="%(message)s")
logdir = digits.logdir(__doc__, "logs/module")
training, validation = digits.load()
train = mx.io.NDArrayIter(*training, digits.BATCH, shuffle=True, last_batch_handle="discard")
val = mx.io.NDArrayIter(*validation, digits.BATCH)

net = mx.sym.var("data")
for n, channels in ((1, 16), (2, 32)):
    net = mx.sym.Convolution(
        net, num_filter=channels, kernel=(3, 3), pad=(1, 1), no_bias=True, name=f"conv{n}"
    )
    net = mx.sym.BatchNorm(net, fix_gamma=False, name=f"bn{n}")
    net = mx.sym.relu(net, name=f"relu{n}")
    net = mx.sym.Pooling(net, kernel=(2, 2), stride=(2, 2), name=f"pool{n}")
net = mx.sym.relu(mx.sym.FullyConnected(net, num_hidden=64, name="fc1"), name="relu3")
net = mx.sym.SoftmaxOutput(mx.sym.FullyConnected(net, num_hidden=10, name="fc2"), name="softmax")
module = mx.mod.Module(net)

with mxhist.LogMetricsCallback(logdir) as log:
    log.summary_writer.add_graph(net)
    log.watch(module, every=45)  # Gradients, activations and more, once in each epoch.
    module.fit(
        train,
        eval_data=val,
        num_epoch=12,
        initializer=mx.init.Xavier(rnd_type="gaussian"),
        optimizer_params={"learning_rate": 0.02, "momentum": 0.9, "wd": 1e-3},
        batch_end_callback=log,
        eval_end_callback=log,
        epoch_end_callback=log.node_histogram_visualization(node_names=["conv*", "fc*_weight"]),
    )

print(f"Validation accuracy: {module.score(val, 'accuracy')[0][1]:.1%}")
digits.print_how_to_look(logdir)
