"""`check` shows the latest state, and says what it had nothing to judge by."""

import mxhist
from mxhist.cli import main
from mxhist.views.check import check

import numpy as np
import pytest

from support import nets


def train(folder, scales, start_step=None, **options):
    net, trainer = nets.ready(nets.sequence(nets.nn.Dense(8, "tanh"), nets.nn.Dense(3)))
    with mxhist.LogMetricsCallback(folder, start_step=start_step) as log:
        log.watch(net, trainer, **options)
        for scale in scales:
            nets.backward(net, nets.batch()[0] * scale, nets.batch()[1])
            trainer.step(8)


def kinds(folder):
    return [(each["kind"], each["step"]) for each in check(folder)["findings"]]


def test_the_nan_of_an_earlier_attempt_is_not_reported(tmp_path):
    train(tmp_path, [1, 1, np.nan], every=1)
    train(tmp_path, [1], 3, every=1)
    assert kinds(tmp_path) == [("non_finite", 3)]
    train(tmp_path, [1], 2, every=1)
    assert kinds(tmp_path) == []
    train(tmp_path, [np.nan], kinds=["gradients"])
    train(tmp_path, [1], kinds=["gradients"])
    assert (kinds(tmp_path), {row["kind"] for row in check(tmp_path)["layers"]}) == (
        [],
        {"gradient"},
    )


@pytest.mark.parametrize("tag", ["gradient_histogram/w", "plain"])
def test_nor_is_it_in_a_log_that_does_not_say_where_an_attempt_begins(tmp_path, tag):
    writer = mxhist.SummaryWriter(tmp_path)
    for step, value, expected in (
        (1, 1, []),
        (2, np.nan, [2]),
        (2, 1, []),
        (3, np.nan, [3]),
        (1, 1, []),
    ):
        writer.add_histogram(tag, [value, 1], step)
        assert kinds(tmp_path) == [("non_finite", each) for each in expected]
        assert [row["step"] for row in check(tmp_path)["layers"]] == [step]


def test_a_wholly_nan_tensor_is_shown_as_such(tmp_path, capsys):
    train(tmp_path, [1, np.nan, 1], every=3)
    rows = {row["tag"]: row for row in check(tmp_path)["layers"]}
    weight, layer = rows["parameter_histogram/0.weight"], rows["activation_histogram/0"]
    assert (weight["step"], weight["non_finite"], weight["count"], weight["std"]) == (
        3,
        32,
        0,
        None,
    )
    assert (layer["step"], layer["mean"]) == (3, None)
    assert main(["check", str(tmp_path)]) == 1
    assert "32 non-finite" in capsys.readouterr().out


def test_it_says_what_it_could_not_judge(tmp_path, capsys):
    mxhist.LogMetricsCallback(tmp_path / "metrics").log_metrics({"gradient_norm": 1e30})
    train(tmp_path / "some", [1], kinds=["gradients"])
    train(tmp_path / "all", [1])
    for run, words in (
        ("metrics", "Nothing was logged by `watch`"),
        ("some", "No activations or updates"),
    ):
        assert main(["check", str(tmp_path / run)]) == 0
        assert words in capsys.readouterr().out
    assert [gap["run"] for gap in check(tmp_path)["unjudged"]] == ["some"]


def test_a_failure_of_its_own_is_not_status_1(tmp_path, monkeypatch, capsys):
    def fail(*args, **kwargs):
        raise MemoryError

    monkeypatch.setattr("mxhist.cli.check.check", fail)
    assert main(["check", str(tmp_path)]) == 2
    assert capsys.readouterr().err == "mxhist check: MemoryError: \n"
