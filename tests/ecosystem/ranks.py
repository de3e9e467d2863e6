"""One of two Horovod ranks, whose gradients are 1 and 3: `ranks.py KIND LOGDIR`."""

import sys

import mxhist

import horovod.mxnet as hvd
import mxnet as mx

log = mxhist.LogMetricsCallback(sys.argv[2])
hvd.init()
symbol = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=1, no_bias=True, name="fc")
if sys.argv[1] == "gluon":
    net = mx.gluon.SymbolBlock(symbol, mx.sym.var("data"))
    net.params["fc_weight"].shape = (1, 1)
    net.initialize("ones")
    trainer = hvd.DistributedTrainer(net.collect_params(), "sgd", {"learning_rate": 0.5})
else:
    net, trainer = mx.mod.Module(mx.sym.MakeLoss(symbol), label_names=None), None
    net.bind([("data", (1, 1))])
    net.init_params(mx.init.One())
    net.init_optimizer(None, hvd.DistributedOptimizer(mx.optimizer.SGD(learning_rate=0.5)))
log.watch(net, trainer, every=1, guard=True)

for number in range(4):
    x = mx.nd.full((1, 1), float("nan") if (number, hvd.rank()) == (2, 1) else 1 + 2 * hvd.rank())
    try:
        if trainer:
            with mx.autograd.record():
                out = net(x)
            out.backward()
            trainer.step(1)
        else:
            net.forward_backward(mx.io.DataBatch([x]))
            net.update()
    except mxhist.NonFiniteError as error:
        print(f"stopped at {error.step}: {error.names}", flush=True)
log.close()
mx.nd.waitall()
