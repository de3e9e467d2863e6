import json

import mxhist
from mxhist.cli import main
from mxhist.views import diff

import numpy as np
import pytest
from mxnet import metric
from mxnet.gluon import nn

from support import nets


def train(folder, change=None, at=3, steps=4, every=1):
    layers = [nn.Dense(64, "tanh"), nn.Dense(64), nn.Dense(3)]
    net, trainer = nets.ready(nets.sequence(*layers, *[nn.Flatten()] * (change == "layer")))
    nets.seed(int(change in ("seed", "scale")))
    net(nets.batch()[0])
    net[1].weight.data()[:] *= 5 if change == "scale" else 1
    with mxhist.LogMetricsCallback(folder) as log:
        log.watch(net, trainer, every=every)
        for step in range(1, steps + 1):
            x, y = nets.batch(step)
            now = change if step == at else None
            trainer.set_learning_rate(0.2 if now == "rate" else 0.1)
            nets.backward(net, x * {"data": 1.01, "nan": np.nan}.get(now, 1), y * (now != "labels"))
            trainer.step(8)
            log.log_metrics({"speed/samples_per_second": hash(str(folder))})


def compared(tmp_path, capsys, change, *options, **both):
    train(tmp_path / "a", **both)
    train(tmp_path / "b", change, **both)
    words = ["diff", str(tmp_path / "a"), str(tmp_path / "b"), *options]
    status, text = main(words), capsys.readouterr().out
    assert main([*words, "--json"]) == status
    return status, json.loads(capsys.readouterr().out), text


@pytest.mark.parametrize(
    ("change", "first", "differed"),
    [
        ("data", (3, "input", "0"), ["inputs"]),
        ("nan", (3, "input", "0"), ["inputs"]),
        ("labels", (3, "label", "0"), []),
        ("rate", (3, "parameter", "0.weight"), ["rates"]),
        ("seed", (0, "parameter", "0.weight"), ["initial_weights"]),
    ],
)
def test_where_two_runs_part_and_why(tmp_path, capsys, change, first, differed):
    status, result, text = compared(tmp_path, capsys, change)
    assert (status, tuple(result["first"][key] for key in ("step", "kind", "name"))) == (1, first)
    assert [what for what, verdict in result["differed"].items() if verdict] == differed
    assert all(words in text.splitlines()[0] for words in (f"at step {first[0]}", *first[1:]))
    assert text.count(" differed") == len(differed)


def test_between_samples_the_norm_gives_the_step(tmp_path, capsys):
    first = compared(tmp_path, capsys, "labels", every=4)[1]["first"]
    assert (first["step"], first["kind"]) == (3, "gradient_norm")


def test_the_same_within_a_tolerance_and_with_nothing_in_common(tmp_path, capsys):
    assert compared(tmp_path / "same", capsys, None)[0] == 0
    status, result, _ = compared(tmp_path, capsys, "data", "--tolerance", "0.5")
    assert (status, result["first"]) == (0, None)
    mxhist.SummaryWriter(tmp_path / "other").add_scalar("loss", 1)
    assert main(["diff", str(tmp_path / "a"), str(tmp_path / "other")]) == 2


def test_with_other_seeds_the_layer_that_really_differs_ranks_first(tmp_path, capsys):
    layers = compared(tmp_path, capsys, "scale", steps=1)[1]["layers"]
    assert (
        next(
            row["name"] for row in layers if row["kind"] == "parameter" and "weight" in row["name"]
        )
        == "1.weight"
    )


def test_a_tensor_of_zeros_is_further_off_than_one_that_has_only_shrunk(tmp_path, capsys):
    for run, factors in (("a", (1, 1)), ("b", (0.01, 0))):
        with mxhist.SummaryWriter(tmp_path / run) as writer:
            for name, factor in zip(("shrunk", "dead"), factors):
                writer.add_histogram(name, np.linspace(0, factor, 999), 0)
    main(["diff", str(tmp_path / "a"), str(tmp_path / "b"), "--json"])
    layers = json.loads(capsys.readouterr().out)["layers"]
    assert [row["name"] for row in layers] == ["dead", "shrunk"]


def test_the_inputs_of_an_evaluation_count_as_inputs(tmp_path, capsys):
    for name, factor in (("a", 1), ("b", 9)):
        with mxhist.autolog(tmp_path / name):
            net, trainer = nets.ready(nets.mlp())
            nets.train(net, trainer, 2)
            x, y = nets.batch(7)
            metric.Accuracy().update(y, net(x * factor))
            nets.train(net, trainer, 1)
    capsys.readouterr()
    assert main(["diff", str(tmp_path / "a"), str(tmp_path / "b")]) == 1
    text = capsys.readouterr().out
    assert text.startswith("validation: They part at step 2, in the input `0`.")
    assert "The inputs differed, from step 2 on." in text


def test_a_layer_that_only_one_run_has(tmp_path, capsys):
    status, result, text = compared(tmp_path, capsys, "layer")
    assert (status, result["first"], result["only_in_a"]) == (1, None, [])
    assert text.endswith("Only in B: 3\n")


def test_runs_that_differ_only_in_their_nans(tmp_path):
    for name, nans in (("a", 1), ("b", 2)):
        mxhist.SummaryWriter(tmp_path / name).add_histogram("h", [1, 2, *[np.nan] * nans], 0)
    assert main(["diff", str(tmp_path / "a"), str(tmp_path / "b")]) == 1


def test_it_begins_with_the_settings_that_differ_and_says_what_it_compares(tmp_path, capsys):
    weight = np.random.RandomState(0).normal(size=(4, 4)).astype("float32")
    for name, values, momentum in (("a", weight, 0.5), ("b", weight.T, 0.9)):
        net = nets.sequence(nn.Dense(4, in_units=4))
        net, trainer = nets.ready(net, settings={"learning_rate": 0, "momentum": momentum})
        net[0].weight.set_data(values)
        with mxhist.LogMetricsCallback(tmp_path / name) as log:
            log.watch(net, trainer, kinds=["parameters"], recorder=False)
            nets.train(net, trainer, 1)
    main(["diff", str(tmp_path / "a"), str(tmp_path / "b")])
    lines = capsys.readouterr().out.splitlines()
    assert (lines[0], lines[2].split()) == (
        "The configurations differ:",
        ["momentum", "0.5", "0.9"],
    )
    assert any("compares distributions" in line for line in lines)


def test_a_long_curve_parts_at_its_first_difference(tmp_path, monkeypatch):
    monkeypatch.setattr(diff, "_STEPS_AT_ONCE", 3)
    for name, last in (("a", 0), ("b", 1)):
        with mxhist.SummaryWriter(tmp_path / name) as writer:
            for step in range(10):
                writer.add_scalar("loss", last * (step >= 4), step)
    assert diff.diff(tmp_path / "a", tmp_path / "b", 0)["first"]["step"] == 4
