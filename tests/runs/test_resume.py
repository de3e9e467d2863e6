"""Resuming a run."""

import mxhist
from mxhist import LogMetricsCallback

import mxnet as mx
import pytest

from support import nets
from support.events import Logged
from support.nets import fit, iterator


class Interrupted(Exception):
    pass


def run(log, begin_epoch=0, dies_at=None, evaluation=None, module=None, more=()):
    def die(param):
        if (param.epoch, param.nbatch) == dies_at:
            raise Interrupted

    try:
        fit(
            module,
            epochs=4,
            begin_epoch=begin_epoch,
            eval_data=iterator(1),
            batch_end_callback=[log, *more, die],
            eval_end_callback=evaluation or log,
            epoch_end_callback=log,
        )
    except Interrupted:
        return


def steps(folder, tag):
    """The steps, on which TensorBoard's loader and `read` must agree."""
    found = mxhist.read(folder)["."]
    assert {**found.scalars, **found.histograms}[tag].steps.tolist() == Logged(folder).steps(tag)
    return Logged(folder).steps(tag)


@pytest.mark.parametrize("same_instance", [False, True])
def test_begin_epoch_continues_and_replaces_the_rest(tmp_path, same_instance):
    log = LogMetricsCallback(tmp_path)
    run(log, dies_at=(3, 1))
    if not same_instance:
        log.close()
        log = LogMetricsCallback(tmp_path)
    run(log, begin_epoch=1, dies_at=(2, 0))
    assert steps(tmp_path, "accuracy") == list(range(1, 10))
    assert steps(tmp_path / "validation", "accuracy") == [4, 8]
    assert mxhist.read(tmp_path)["."].histograms["fc_bias"].steps.tolist() == [0, 1]


@pytest.mark.parametrize("evaluation_folder", ["eval", "train"])
def test_separate_instances_resume_together(tmp_path, evaluation_folder):
    for begin_epoch, dies_at in ((0, (3, 1)), (2, None)):
        log, second = (LogMetricsCallback(tmp_path / "train", prefix) for prefix in "ab")
        evaluation = LogMetricsCallback(tmp_path / evaluation_folder, "eval")
        run(log, begin_epoch, dies_at, evaluation, more=[second])
    for tag in ("a-accuracy", "b-accuracy"):
        assert steps(tmp_path / "train", tag) == list(range(1, 17))
    assert steps(tmp_path / evaluation_folder, "eval-accuracy") == [4, 8, 12, 16]


def test_a_watcher_resumes_too(tmp_path):
    for begin_epoch, dies_at in ((0, (3, 1)), (2, None)):
        with LogMetricsCallback(tmp_path) as log:
            log.watch(module := mx.mod.Module(nets.symbol()), every=5)
            run(log, begin_epoch, dies_at, module=module)
    assert steps(tmp_path, "accuracy") == list(range(1, 17))
    assert steps(tmp_path, "gradient_norm") == [1, 5, 9, 10, 15]


def test_a_watcher_with_no_metrics_continues_after_the_last_step(tmp_path):
    for begin_epoch, epochs in ((0, 1), (1, 2)):
        with LogMetricsCallback(tmp_path) as log:
            log.watch(module := mx.mod.Module(nets.symbol()), every=2)
            fit(module, epochs, begin_epoch=begin_epoch)
    assert steps(tmp_path, "gradient_norm") == [1, 2, 4, 5, 6, 8]


def test_the_epoch_axis_resumes(tmp_path):
    run(LogMetricsCallback(tmp_path, axis="epoch"), dies_at=(3, 1))
    run(LogMetricsCallback(tmp_path, axis="epoch"), begin_epoch=2)
    assert steps(tmp_path, "accuracy") == sorted([0, 1, 2, 3] * 4)
    assert steps(tmp_path, "fc_bias") == steps(tmp_path / "validation", "accuracy") == [0, 1, 2, 3]


def test_node_histograms_alone_resume(tmp_path):
    for begin_epoch, epochs in ((0, 4), (1, 3)):
        with LogMetricsCallback(tmp_path) as log:
            fit(epochs=epochs, begin_epoch=begin_epoch, epoch_end_callback=log)
    assert steps(tmp_path, "fc_bias") == [0, 1, 2]


def test_start_step_does_it_by_hand(tmp_path):
    run(LogMetricsCallback(tmp_path), dies_at=(3, 1))
    log = LogMetricsCallback(tmp_path, start_step=6)
    assert log.step == 6
    run(log, begin_epoch=3)
    assert steps(tmp_path, "accuracy") == list(range(1, 11))


def test_one_fit_for_each_round_and_client_just_counts_on(log, tmp_path):
    for epoch in range(3):
        for client in "ab":
            fit(epochs=epoch + 1, begin_epoch=epoch, batch_end_callback=log.stage(client))
    assert steps(tmp_path / "b", "accuracy")[::4] == [5, 13, 21]


def test_a_fresh_run_deletes_nothing_and_an_empty_folder_starts_at_1(tmp_path):
    for _ in range(2):
        run(LogMetricsCallback(tmp_path), dies_at=(0, 1))
    assert steps(tmp_path, "accuracy") == [1, 2, 1, 2]
    run(LogMetricsCallback(tmp_path / "new"), begin_epoch=3)
    assert steps(tmp_path / "new", "accuracy") == [1, 2, 3, 4]
