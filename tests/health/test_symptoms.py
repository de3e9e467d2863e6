import json

from mxhist import Finding, cli

import pytest

from support import scenarios
from support.events import Logged


def checked(folder, capsys):
    status = cli.main(["check", str(folder), "--json"])
    found = json.loads(capsys.readouterr().out)["findings"]
    assert status == bool(found)
    return [Finding(**{key: each[key] for key in Finding.__annotations__}) for each in found]


@pytest.mark.parametrize("fault", scenarios.FAULTS)
def test_a_planted_fault_is_found_once_and_told_everywhere(tmp_path, capsys, warned, fault):
    options, kind, names = scenarios.FAULTS[fault]
    findings = scenarios.run(tmp_path, 0, steps=60, **options)
    assert findings[0].kind == kind
    assert findings[0].name in names
    assert len(findings) <= 2
    messages = [finding.message for finding in findings]
    assert warned() == [f"mxhist: {message}" for message in messages]
    assert "\n\n".join(text for _, text in Logged(tmp_path).texts["health"]) == "\n\n".join(
        messages
    )
    assert checked(tmp_path, capsys) == findings


@pytest.mark.parametrize("name", scenarios.HEALTHY)
def test_a_healthy_run_gives_no_finding(tmp_path, capsys, warned, name):
    assert scenarios.run(tmp_path, 0, **scenarios.HEALTHY[name]) == []
    assert checked(tmp_path, capsys) == warned() == []


@pytest.mark.parametrize("name", [name for name in scenarios.ZOO if "18" in name or "0.25" in name])
def test_a_model_from_the_zoo_gives_no_finding(tmp_path, warned, name):
    assert scenarios.run(tmp_path, 0, **{**scenarios.ZOO[name], "steps": 8}) == warned() == []


def test_check_judges_only_the_latest_run_in_a_folder(tmp_path, capsys):
    assert scenarios.run(tmp_path, 0, steps=40, **scenarios.FAULTS["a NaN in the input"][0])
    scenarios.run(tmp_path, 0, scenarios.mlp, steps=20)
    assert checked(tmp_path, capsys) == []
