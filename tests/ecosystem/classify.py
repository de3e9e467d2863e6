"""GluonCV's ResNet-110, with its loss and its schedule. It knows nothing of mxhist."""

import gluoncv
import mxnet as mx

gluoncv.utils.random.seed(0)
net = gluoncv.model_zoo.get_model("cifar_resnet110_v2", classes=10)
net.initialize(mx.init.Xavier())
net.hybridize(static_alloc=True)  # With static_shape, even two plain runs of this net differ.
schedule = gluoncv.utils.LRScheduler("cosine", base_lr=0.01, niters=20)
trainer = mx.gluon.Trainer(net.collect_params(), "nag", {"lr_scheduler": schedule, "momentum": 0.9})
loss_function = gluoncv.loss.FocalLoss(num_class=10)
for _ in range(10):
    with mx.autograd.record():
        loss = loss_function(net(mx.nd.random.normal(shape=(4, 3, 32, 32))), mx.nd.arange(4))
    loss.backward()
    trainer.step(4)
net.save_parameters("weights.params")
