import mxhist

import mxnet as mx
import pytest
from mxnet import gluon
from mxnet.gluon.contrib import estimator as api

from support import nets
from support.events import Logged


def make():
    net, trainer = nets.ready(nets.mlp(), "hybrid")
    loss = gluon.loss.SoftmaxCrossEntropyLoss()
    data = gluon.data.DataLoader(gluon.data.ArrayDataset(*nets.batch(size=24)), 8)
    return api.Estimator(net, loss, trainer=trainer, context=nets.TWO[0]), data


@pytest.mark.parametrize(("every", "sampled"), [(2, [1, 2, 4, 6]), ("epoch", [1, 3, 6])])
def test_an_estimator_gets_watch_and_both_stages_of_metrics(log, tmp_path, every, sampled, warned):
    plain, data = make()
    plain.fit(data, data, epochs=2)
    estimator, data = make()
    estimator.fit(data, data, epochs=2, event_handlers=[log.estimator_handler(every=every)])
    logged, validation = Logged(tmp_path), Logged(tmp_path / "validation")
    assert logged.steps("gradient_norm") == logged.steps("activation_dead/0") == sampled
    assert logged.steps("accuracy") == logged.steps("progress/epoch") == [1, 2, 3, 4, 5, 6]
    assert validation.steps("accuracy") == [3, 6]
    assert {tag for tag in validation.scalars if "/" not in tag} == {
        "accuracy",
        "softmaxcrossentropyloss",
        "loss",
    }
    loss = "softmaxcrossentropyloss"
    assert logged.at(loss, 6) == pytest.approx(estimator.train_metrics[1].get()[1])
    assert validation.at(loss, 6) == pytest.approx(estimator.val_metrics[1].get()[1])
    nets.assert_identical(nets.weights(plain.net), nets.weights(estimator.net))
    assert warned() == []


def test_validation_within_an_epoch_and_a_second_fit_after_a_crash(log, tmp_path):
    class Crash(api.EpochEnd):
        priority = 1

        def epoch_end(self, estimator):
            raise KeyboardInterrupt

    estimator, data = make()
    with pytest.raises(KeyboardInterrupt):
        estimator.fit(data, epochs=2, event_handlers=[log.estimator_handler(), Crash()])
    often = api.ValidationHandler(data, estimator.evaluate, epoch_period=None, batch_period=2)
    estimator.fit(data, epochs=2, event_handlers=[log.estimator_handler(), often])
    assert Logged(tmp_path).steps("accuracy") == list(range(1, 10))
    assert Logged(tmp_path / "validation").steps("accuracy") == [5, 7, 9]


@pytest.mark.parametrize("options", [{"every": "batch"}, {"evry": 3}, {"bins": 0}])
def test_wrong_options_raise_when_it_is_made(log, options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        log.estimator_handler(**options)


@pytest.mark.parametrize(
    ("unit", "lengths", "periods"),
    [
        ("epochs", (3, 4), {"epoch_period": 2}),
        ("batches", (5, 12), {"epoch_period": None, "batch_period": 4}),
    ],
)
def test_a_fit_that_a_checkpoint_handler_resumes_continues(tmp_path, unit, lengths, periods):
    for length in lengths:
        with mx.name.NameManager():
            estimator, data = make()
        saver = api.CheckpointHandler(tmp_path / "saved", resume_from_checkpoint=True, **periods)
        with mxhist.LogMetricsCallback(tmp_path) as log:
            handlers = [saver, log.estimator_handler(every=1)]
            estimator.fit(data, event_handlers=handlers, **{unit: length})
    logged = Logged(tmp_path)
    assert logged.steps("accuracy") == logged.steps("gradient_norm") == list(range(1, 13))
    epochs = [epoch for _, epoch in logged.scalars["progress/epoch"]]
    assert epochs == sorted(epochs)
    assert unit == "batches" or epochs == sorted([0, 1, 2, 3] * 3)
