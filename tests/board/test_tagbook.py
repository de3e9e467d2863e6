"""Different names never share a tag."""

import mxhist

import mxnet as mx

from support import nets
from support.events import Logged, raw_values


def test_names_that_clean_to_one_tag_are_both_kept(log, tmp_path, warned):
    for step in (1, 2):
        log.log_metrics({"a<5": 1, "a>5": 2})
        log.summary_writer.add_scalar("a=5", 3, step)
        log.summary_writer.add_scalar("a<5", 1, step + 2)
    values = {
        tag: {value for _, value in points} for tag, points in Logged(tmp_path).scalars.items()
    }
    assert values == {"a_5": {1}, "a_5_2": {2}, "a_5_3": {3}}
    assert [message.split()[-1] for message in warned()] == ["a_5_2", "a_5_3"]


def test_two_metrics_of_one_name(log, tmp_path, warned):
    both = mx.metric.CompositeEvalMetric([mx.metric.Loss(), mx.metric.Loss()])
    for value, metric in enumerate(both.metrics):
        metric.update(0, mx.nd.array([value]))
    log(mx.model.BatchEndParam(0, 0, both, None))
    log.log_metrics(both, 2)
    scalars = Logged(tmp_path).scalars
    assert (scalars["loss"], scalars["loss_2"]) == ([(1, 0), (2, 0)], [(1, 1), (2, 1)])
    assert len(warned()) == 1


def test_a_watchers_tags_are_taken_from_the_moment_of_watch(log, tmp_path):
    log.watch(*(pair := nets.ready(nets.mlp())))
    names = ["gradient_norm", "learning_rate/0.bias", "learning_rate/main", "G-gradient_norm"]
    log.log_metrics(dict.fromkeys(names, 7))
    nets.train(*pair, 1)
    users = [tag for tag, points in Logged(tmp_path).scalars.items() if points == [(0, 7)]]
    assert users == [names[0] + "_2", names[1] + "_2", *names[2:]]


def test_a_watcher_that_comes_later_is_the_one_to_yield(log, tmp_path):
    log.log_metrics({"gradient_norm": 7})
    log.watch(*(pair := nets.ready(nets.mlp())))
    nets.train(*pair, 1)
    logged = Logged(tmp_path)
    assert (logged.scalars["gradient_norm"], logged.steps("gradient_norm_2")) == ([(1, 7)], [1])


def test_one_tag_for_a_scalar_and_a_histogram_gets_a_warning(tmp_path, warned):
    writer = mxhist.SummaryWriter(tmp_path)
    for step in range(2):
        writer.add_scalar("error", 0.5, step)
        writer.add_histogram("error", [0, 1], step)
        writer.add_text("note", "a", step)
        writer.add_scalar("note", 1, step)
    assert ["error holds both" in message for message in warned()] == [True]


def test_the_last_layout_of_a_folder_has_every_logs_charts(tmp_path):
    for prefix in "GD":
        with mxhist.LogMetricsCallback(tmp_path, prefix) as log:
            log.watch(*(pair := nets.ready(nets.mlp())))
            nets.train(*pair, 1)
    layout = [v for v in raw_values(tmp_path) if "custom" in v.tag][-1].SerializeToString()
    assert layout.count(b"Layers of G") == layout.count(b"Layers of D") == 1
