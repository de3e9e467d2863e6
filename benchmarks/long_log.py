"""A long log of ResNet-18, made by repeating a few real samples."""

import copy
import os
import tempfile

import mxhist
from mxhist.board import events, records

import numpy as np
from tensorboardX.proto.event_pb2 import Event

REAL_STEPS, PERIOD = 4, 100
_FAMILIES = ("histogram", "mean", "std")


def real_events(seed):
    """Return the events of a short run that samples each step."""
    import mxnet as mx

    mx.random.seed(seed)
    net = mx.gluon.model_zoo.vision.resnet18_v1()
    net.initialize(mx.init.Xavier())
    net.hybridize()
    trainer = mx.gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1e-2})
    loss_function = mx.gluon.loss.SoftmaxCrossEntropyLoss()
    with tempfile.TemporaryDirectory() as folder:
        with mxhist.LogMetricsCallback(folder) as log:
            log.watch(net, trainer, every=1, bins="default")
            for _ in range(REAL_STEPS):
                with mx.autograd.record():
                    x = mx.nd.random.normal(shape=(8, 3, 64, 64))
                    loss = loss_function(net(x), mx.nd.arange(8))
                loss.backward()
                trainer.step(8)
        with open(os.path.join(folder, *os.listdir(folder)), "rb") as file:
            return [Event.FromString(record) for _, record in records.unframe(file, print)][1:]


def is_plain(event):
    """Whether it is a tensor's histogram, mean or deviation."""
    tags = [value.tag.partition("/")[0] for value in event.summary.value]
    return any(tag.endswith(_FAMILIES) for tag in tags)


def write(folder, real, samples, has_evidence):
    """Return the file's size after each sample.

    Without evidence it has only what any writer can log, and `check` has to go by the tags.
    """
    real = [copy.copy(event) for event in real if has_evidence or is_plain(event)]
    every_step = ["every_step/gradient_norm", "loss"] if has_evidence else ["loss"]
    repeated = [
        [
            e
            for e in real
            if e.step == step and not any(v.tag in every_step for v in e.summary.value)
        ]
        for step in (REAL_STEPS - 1, REAL_STEPS)
    ]
    noise, start, ends = np.random.RandomState(0), real[0].wall_time, []
    os.makedirs(folder)
    with open(os.path.join(folder, "events.out.tfevents.1"), "wb") as file:
        file.write(events.file_header(start))
        file.writelines(records.frame(e.SerializeToString()) for e in real if e.step <= 1)
        for step in range(2, samples * PERIOD + 1):
            time = start + 100 + step
            if step % PERIOD == 0:
                for event in repeated[step // PERIOD % 2]:
                    event.step, event.wall_time = step, time
                    file.write(records.frame(event.SerializeToString()))
            for tag in every_step:
                value = (1 + 6 / (1 + step / 100)) * noise.uniform(0.9, 1.1)
                file.write(events.scalar(time, step, tag, value))
            if step % PERIOD == 0:
                ends.append(file.tell())
    return ends
