"""What a plain listener is told of backward passes, losses, evaluation and clipping."""

import contextlib
import gc

from mxhist.models import adapt
from mxhist.models.interface import Listener
from mxhist.notices import Notices
from mxhist.process import shared

import mxnet as mx
import numpy as np
import pytest
from mxnet import autograd, gluon, nd
from mxnet.gluon import nn
from mxnet.gluon.utils import clip_global_norm

from support import nets

X, Y = nets.batch()
LOSS = gluon.loss.SoftmaxCELoss()
PATCHED = [gluon.loss.Loss, gluon.Trainer, nd.NDArray, mx.np.ndarray, autograd, nd.ndarray]


class Heard(Listener):
    needs_updates = follows_task = True

    def __init__(self):
        self.notices, self.events, self.clips = Notices(), [], 0
        self.backward = self.evaluated = self.dropped = self.events.append

    def begin_pass(self, forward):
        forward.is_sampled = forward.training
        return False

    def wants_batch(self):
        return True

    wants_evaluation = wants_batch

    def before_clipping(self):
        self.clips += 1

    def story(self):
        return [(type(event).__name__, event.passes) for event in self.events]


@contextlib.contextmanager
def hearing(net, trainer="auto"):
    model, heard = adapt(net, trainer), Heard()
    model.attach(heard)
    try:
        yield heard
        model.settle(is_final=True)
    finally:
        model.detach()


@pytest.mark.parametrize("mode", ["imperative", "static_shape"])
def test_a_loss_comes_with_its_arguments_and_what_lies_before_it(mode):
    # An earlier test may have dropped a watched net, whose wrappers our `detach` would remove too.
    gc.collect()
    if shared.taps is not None:
        shared.taps.remove_if_idle()
    (net, _), before = nets.ready(nets.mlp(), mode), [dict(vars(each)) for each in PATCHED]
    with hearing(net) as heard:
        with autograd.record():
            output = nd.Activation(net(X), "sigmoid")
            loss = gluon.loss.SoftmaxCELoss(from_logits=True)(output, Y, nd.ones((8, 1))).sum()
        loss.backward()
    assert [dict(vars(each)) for each in PATCHED] == before
    (event,) = heard.events
    (call,), heads = event.contents.losses, event.contents.heads
    assert (event.examples, event.request, call.family) == (8, "write", "softmax")
    assert call.options["from_logits"] and call.options["has_sample_weight"]
    assert call.prediction.array is output and event.contents.labels["0"].array is Y
    assert call.operators_before == ("sigmoid",)
    assert heads.operators == ("sigmoid", "pick", "_mul_scalar", "broadcast_mul", "mean", "sum")


def test_a_hand_written_loss_shows_its_broadcast_even_behind_a_mean():
    net, _ = nets.ready(nn.Dense(1))
    with hearing(net) as heard:
        with autograd.record():
            loss = ((net(X) - Y) * 2).square().mean()
        autograd.backward([loss])
    contents = heard.events[0].contents
    assert contents.losses == [] and contents.heads.output_shapes == ((8, 1),)
    assert contents.heads.broadcasts == (((8, 1), (8,)),)


@pytest.mark.parametrize(
    "scope, is_training_mode, is_recorded",
    [
        (contextlib.nullcontext, False, False),
        (autograd.train_mode, True, False),
        (lambda: autograd.record(train_mode=False), False, True),
        (autograd.record, True, True),
    ],
)
def test_passes_with_no_backward_are_evaluation(scope, is_training_mode, is_recorded):
    net, trainer = nets.ready(nets.mlp())
    with hearing(net) as heard:
        for _ in range(3):
            with scope():
                LOSS(net(X), Y)
        nets.train(net, trainer, 1)
    *evaluated, backward = heard.events
    assert sum(each.passes for each in evaluated) == 3
    assert sum(len(each.results) for each in evaluated) == 3
    assert {each[1:3] for each in evaluated} == {(is_training_mode, is_recorded)}
    assert (backward.passes, backward.reaches_back) == (1, False)


def test_one_backward_for_several_scopes_takes_the_evaluation_back_once():
    net, trainer = nets.ready(nets.mlp())
    with hearing(net) as heard:
        for _ in range(2):
            with autograd.record():
                first = LOSS(net(X), Y)
            with autograd.record():
                both = first + LOSS(net(X), Y)
            both.backward()
            trainer.step(8)
    assert heard.story() == [("Evaluated", 1), ("Backward", 1), ("Backward", 2)]
    assert heard.events[1].reaches_back


def test_a_gan_s_backward_passes_reach_the_right_nets():
    (maker, its_trainer), (critic, trainer) = nets.ready(nn.Dense(4)), nets.ready(nets.mlp())
    with hearing(maker) as made, hearing(critic) as judged:
        with autograd.record():
            fake = maker(nd.ones((8, 2)))  # MXNet lets no two graphs share an input.
            loss = LOSS(critic(X), Y) + LOSS(critic(fake.detach()), Y)
        loss.backward()
        trainer.step(8)
        assert (made.story(), judged.story()) == ([], [("Backward", 2)])
        with autograd.record():
            loss = LOSS(critic(fake), Y)
        loss.backward()
        its_trainer.step(8)
    assert (made.story(), len(judged.events)) == ([("Backward", 1)], 2)
    assert list(judged.events[0].contents.labels) == ["0", "1"]


def test_nets_side_by_side_get_their_own_losses_and_no_other_net_s_backward():
    (one, _), (other, _), (unwatched, _) = (nets.ready(nets.mlp()) for _ in range(3))
    with hearing(one) as first, hearing(other) as second:
        with autograd.record():
            outputs = [net(nd.ones((8, 4))) for net in (one, other, unwatched)]
            losses = [LOSS(each, nd.ones(8)) for each in outputs]
        for loss in losses:
            loss.backward()
    for heard, output in zip((first, second), outputs):
        assert heard.story() == [("Backward", 1)]
        assert [call.prediction.array for call in heard.events[0].contents.losses] == [output]


def test_each_device_has_its_own_round():
    net, trainer = nets.ready(nets.mlp(), ctx=nets.TWO)
    with hearing(net) as heard:
        parts = zip(*(gluon.utils.split_and_load(each, nets.TWO) for each in (X, Y)))
        with autograd.record():
            losses = [LOSS(output, y) for output, y in [(net(x), y) for x, y in parts]]
        for loss in losses:
            loss.backward()
        assert heard.events == []  # Waiting now could hang SyncBatchNorm.
        trainer.step(8)
    assert [(e.device, e.examples, len(e.contents.losses)) for e in heard.events] == [
        (device, 4, 1) for device in nets.TWO
    ]


@pytest.mark.parametrize("runs_backward", [False, True])
def test_a_pass_with_nan_that_gets_no_update_is_dropped(runs_backward):
    net, trainer = nets.ready(nets.mlp())
    with hearing(net) as heard:
        with autograd.record():
            loss = gluon.loss.L2Loss()(net(X), nd.full((8, 3), np.nan))
        if runs_backward:
            loss.backward()
        nets.train(net, trainer, 1)
    dropped = [("Backward", 1), ("Dropped", 0)] if runs_backward else [("Dropped", 1)]
    assert heard.story() == [*dropped, ("Backward", 1)]


class WithItsLoss(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.dense = nn.Dense(1)

    def hybrid_forward(self, F, x, y):
        return F.square(self.dense(x).reshape((-1,)) - y), x


def test_an_output_that_training_differentiates_is_the_loss_in_evaluation():
    net, trainer = nets.ready(WithItsLoss(), "hybrid")
    with hearing(net) as heard:
        with autograd.record():
            loss, _ = net(X, Y)
        loss.backward()
        trainer.step(8)
        validation, _ = net(X, Y + 1)
    assert [values.array for _, values in heard.events[-1].results] == [validation]


class Recommender(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.users, self.items = nn.Embedding(5, 2), nn.Embedding(9, 2)

    def hybrid_forward(self, F, pairs):
        users, items = pairs.split(2, axis=1)
        return self.users(users) * self.items(items)


@pytest.mark.parametrize("mode", ["imperative", "hybrid"])
def test_embeddings_tell_their_ids(mode):
    net, _ = nets.ready(Recommender(), mode)
    with hearing(net) as heard:
        with autograd.record():
            output = net(nd.array([[1, 7], [5, 8]]))
        output.backward()
    lookups = heard.events[0].contents.lookups
    assert [(name, size, ids.numpy().ravel().tolist()) for name, size, ids in lookups] == [
        ("users", 5, [1, 5]),
        ("items", 9, [7, 8]),
    ]


def by_hand(gradients, _):
    for gradient in gradients:
        gradient[:] *= 0.5


@pytest.mark.parametrize("clip", [clip_global_norm, by_hand])
def test_clipping_is_told_once_for_each_backward(clip):
    net, trainer = nets.ready(nets.mlp(), optimizer="adam")
    with hearing(net) as heard:
        for steps in (1, 2):
            nets.backward(net, X, Y)
            unrelated = nd.ones(1)
            unrelated *= 2
            assert heard.clips == steps - 1
            clip([each.grad() for each in net.collect_params().values()], 0.1)
            trainer.step(8)
            assert heard.clips == steps


def test_a_module_s_loss_operator_labels_ids_and_evaluation():
    label = mx.sym.reshape(mx.sym.var("softmax_label"), (-1,))
    net = mx.sym.Embedding(mx.sym.var("data"), input_dim=7, output_dim=3, name="words")
    net = mx.sym.softmax(mx.sym.reshape(net, (-1, 3)))
    module = mx.mod.Module(mx.sym.SoftmaxOutput(net, label, use_ignore=True, name="softmax"))
    ids = np.arange(8.0).reshape(4, 2)
    data = mx.io.NDArrayIter(ids, ids % 3, 4)
    with hearing(module) as heard:
        nets.fit(module, 1, data)
        module.score(data, "acc")
    assert heard.story() == [("Backward", 1), ("Evaluated", 1)]
    contents = heard.events[0].contents
    (call,), (lookup,) = contents.losses, contents.lookups
    assert call.options == {"use_ignore": True, "is_output": True}
    assert call.operators_before == ("Reshape", "softmax")
    assert call.label.shape == (8,) and contents.labels["softmax_label"].shape == (4, 2)
    assert (lookup.layer, lookup.input_dim, lookup.ids.numpy().max()) == ("words", 7, 7)
    assert contents.heads is None and len(heard.events[1].contents.losses) == 1
