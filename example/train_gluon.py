"""Train a hybridized Gluon net on handwritten digits, watched by one line."""

import mxhist

import mxnet as mx

import digits

logdir = digits.logdir(__doc__, "logs/gluon")
training, validation = digits.load()
net, trainer = digits.gluon_net()

with mxhist.LogMetricsCallback(logdir) as log:
    log.watch(net, trainer, every=20)
    for epoch in range(8):
        for images, labels in digits.batches(*training, shuffle=True):
            loss = digits.train_step(net, trainer, images, labels)
            log.log_metrics({"loss": loss})
        accuracy = digits.accuracy(net, *validation)
        log.stage("validation").log_metrics({"accuracy": accuracy})
        print(f"Epoch {epoch}: validation accuracy {accuracy:.1%}")

    # The rest of TensorBoard's tabs are a call away.
    writer, (images, labels) = log.summary_writer, validation
    outputs = net(mx.nd.array(images))
    writer.add_graph(net)
    writer.add_image("first_filters", net[0].weight.data(), log.step)
    writer.add_embedding("outputs", outputs, labels.astype(int), images, log.step)
    writer.add_pr_curve("is_an_8", labels == 8, outputs.softmax()[:, 8], 200, log.step)
    writer.add_hparams({"rate": trainer.learning_rate}, {"final/accuracy": accuracy}, "trial")

digits.print_how_to_look(logdir)
