import json
import math

from mxhist import Finding, cli
from mxhist.health import symptoms as health
from mxhist.health.symptoms import Checkup, Snapshot

import pytest

from support import scenarios
from support.events import Logged

SEEDS = range(3)


def checked(folder, capsys):
    status = cli.main(["check", str(folder), "--json"])
    found = json.loads(capsys.readouterr().out)["findings"]
    assert status == bool(found)
    return [Finding(*(each[key] for key in Finding.__annotations__)) for each in found]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("fault", scenarios.FAULTS)
def test_a_planted_fault_is_found_once_and_told_everywhere(tmp_path, capsys, warned, fault, seed):
    options, kind, names = scenarios.FAULTS[fault]
    findings = scenarios.run(tmp_path, seed, steps=60, **options)
    assert findings[0].kind == kind
    assert findings[0].name in names
    assert len(findings) <= 2
    messages = [finding.message for finding in findings]
    assert warned() == [f"mxhist: {message}" for message in messages]
    assert "\n\n".join(text for _, text in Logged(tmp_path).texts["health"]) == "\n\n".join(
        messages
    )
    assert checked(tmp_path, capsys) == findings


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", scenarios.HEALTHY)
def test_a_healthy_run_gives_no_finding(tmp_path, capsys, warned, name, seed):
    assert scenarios.run(tmp_path, seed, **scenarios.HEALTHY[name]) == []
    assert checked(tmp_path, capsys) == warned() == []


@pytest.mark.parametrize("name", [name for name in scenarios.ZOO if "18" in name or "0.25" in name])
def test_a_model_from_the_zoo_gives_no_finding(tmp_path, warned, name):
    assert scenarios.run(tmp_path, 0, **{**scenarios.ZOO[name], "steps": 8}) == warned() == []


def test_check_judges_only_the_latest_run_in_a_folder(tmp_path, capsys):
    assert scenarios.run(tmp_path, 0, steps=40, **scenarios.FAULTS["a NaN in the input"][0])
    scenarios.run(tmp_path, 0, scenarios.mlp, steps=20)
    assert checked(tmp_path, capsys) == []


def snapshot(step, **families):
    made = Snapshot(step)
    made.statistics.update(families)
    return made


def kinds(*snapshots):
    checkup = Checkup()
    return [
        (found.kind, found.name, found.step) for each in snapshots for found in checkup.add(each)
    ]


def test_a_mask_of_minus_infinity_is_no_fault_while_the_gradients_are_finite():
    for norm, expected in ((1.0, []), (math.nan, [("non_finite", "mask", 1)])):
        now = snapshot(1, activation_non_finite={"mask": 3}, gradient_norm={"gradient_norm": norm})
        assert kinds(now) == expected


def test_a_saturated_output_layer_is_no_fault():
    layers = dict.fromkeys(["fc1", "tanh", "fc2", "sigmoid", "loss"], 999)
    weights = {"fc1_weight": 9, "fc2_weight": 9}
    for name, expected in (("sigmoid", []), ("tanh", [("saturated", "tanh", 1)])):
        families = {"activation_histogram": layers, "parameter_histogram": weights}
        assert kinds(snapshot(1, activation_saturated={name: 1.0}, **families)) == expected


def test_a_share_needs_enough_outputs_behind_it():
    for outputs, expected in (
        (health.ENOUGH_OUTPUTS - 1, []),
        (health.ENOUGH_OUTPUTS, ["dead_relu"]),
    ):
        now = snapshot(1, activation_dead={"a": 1.0}, activation_histogram={"a": outputs})
        assert [kind for kind, _, _ in kinds(now, now)] == expected


def test_large_gradients_are_a_fault_only_if_they_grew():
    def at(step, norm):
        return snapshot(step, gradient_norm={"gradient_norm": norm}, gradient_std={"a": 1, "b": 2})

    assert kinds(at(1, 1e5), at(2, 1e6)) == []
    assert kinds(at(1, 1), at(2, 1e4), at(3, 1e5)) == [("exploding_gradient", "b", 2)]


def test_tiny_updates_in_a_warm_up_are_no_fault():
    def at(step, rate):
        rest = {"update_ratio": {"w": 0.0}, "gradient_std": {"w": 1.0}}
        return snapshot(step, learning_rate={"w": rate}, **rest)

    assert kinds(at(1, 1e-12), at(2, 2e-12)) == kinds(at(1, 0), at(2, 0)) == []
    assert kinds(at(1, 1e-12), at(2, 1e-12)) == [("update_too_small", "w", 1)]
