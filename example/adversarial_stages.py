"""Accuracy on clean and on adversarial digits, as two stages in one chart."""

import mxhist

import mxnet as mx
from mxnet.gluon import nn

import digits

logdir = digits.logdir(__doc__, "logs/adversarial")
training, (images, labels) = digits.load()
net = nn.HybridSequential()
net.add(nn.Dense(128, "relu"), nn.Dense(10))
net.initialize(mx.init.Xavier())
trainer = mx.gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.003})


def attacked(images, labels, size=0.1):
    """Move each pixel by `size` in the direction that raises the loss."""
    images = mx.nd.array(images)
    images.attach_grad()
    with mx.autograd.record():
        loss = mx.gluon.loss.SoftmaxCrossEntropyLoss()(net(images), mx.nd.array(labels))
    loss.backward()
    return (images + size * images.grad.sign()).clip(0, 1)


with mxhist.LogMetricsCallback(logdir) as log:
    # The attack records a forward pass too, which would be mixed into the activations.
    log.watch(net, trainer, every=45, kinds=["parameters", "gradients"])
    for epoch in range(8):
        for batch in digits.batches(*training, shuffle=True):
            digits.train_step(net, trainer, *batch)
        for stage, data in (("clean", images), ("adversarial", attacked(images, labels))):
            accuracy = digits.accuracy(net, data, labels)
            log.stage(stage).log_metrics({"accuracy": accuracy})
            print(f"Epoch {epoch}: {stage} accuracy {accuracy:.1%}")

digits.print_how_to_look(logdir)
