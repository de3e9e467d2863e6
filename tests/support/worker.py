"""One worker of a `dist_sync` job, with no rank checks: `worker.py KIND LOGDIR SHARE`."""

import sys

import mxhist

import mxnet as mx
import numpy as np
from mxnet import gluon

kind, logdir, share = sys.argv[1], sys.argv[2], int(sys.argv[3])
log = mxhist.LogMetricsCallback(logdir)
log.stage("before").log_metrics({"share": share})
settings = {"lr_scheduler": mx.lr_scheduler.FactorScheduler(1, 0.5, base_lr=0.4)}
x = np.random.RandomState(share).normal(size=(24, 4)).astype("float32")
y = x.sum(axis=1)

if kind == "module":
    net = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=1, name="fc")
    module = mx.mod.Module(mx.sym.LinearRegressionOutput(net, name="softmax"))
    log.watch(module, every=1)
    module.fit(
        mx.io.NDArrayIter(x, y, 8),
        kvstore="dist_sync",
        optimizer_params=settings,
        eval_metric="mse",
        num_epoch=1,
        batch_end_callback=log,
        epoch_end_callback=log,
    )
else:
    net = gluon.nn.Dense(1)
    net.initialize()
    trainer = gluon.Trainer(
        net.collect_params(), "sgd", settings, "dist_sync", update_on_kvstore=kind == "gluon"
    )
    log.watch(net, trainer, every=1)
    for at in (0, 8, 16):
        with mx.autograd.record():
            out = net(mx.nd.array(x[at : at + 8]))
            loss = gluon.loss.L2Loss()(out, mx.nd.array(y[at : at + 8]))
        loss.backward()
        trainer.step(16)
        log.log_metrics({"mse": 2 * loss.mean()})
mx.nd.waitall()
