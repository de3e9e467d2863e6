"""What comes between the samples: each step's norm, leftovers and stopped steps."""

import math

from mxhist import Finding
from mxhist.health.checkup import Checkup, story
from mxhist.health.spikes import StepNorm
from mxhist.stats.curves import Curve

import pytest

from support.tables import made_up


def after(text="steps=0,1"):
    checkup = Checkup()
    for table in made_up(text)[0]:
        checkup.add(table)
    return checkup


def feed(checkup, norms, inputs=""):
    (table,) = made_up(f"steps=9 {inputs}")[0]
    for step, norm in enumerate(norms, 2):
        squares = {"a": 0.25, "b": norm**2 - 0.25}
        checkup.add_norm(StepNorm(step, norm, math.isfinite(norm), squares, lambda: table))
    return [(each.kind, each.name, each.step, each.cause) for each in checkup.findings]


def test_a_spike_names_the_largest_share_and_there_are_at_most_100():
    checkup = after()
    assert feed(checkup, ([1] * 10 + [10]) * 101)[0] == ("spike", "b", 12, None)
    told = ["not reported" in each.message for each in checkup.findings]
    assert told == [False] * 99 + [True]
    assert "leapt to 10 from at most 1 before, and 100% of" in checkup.findings[0].message


def test_spikes_that_follow_from_a_known_fault_are_left_out():
    assert len(feed(after("steps=0,1 setting.dropout:d=0.9"), [1] * 10 + [10])) == 1


@pytest.mark.parametrize(
    ("run", "norms", "inputs", "cause"),
    [
        ("", [1, 1], "", "numerics"),
        ("", [1, 1], "input=99", "bad_batch"),
        ("", [2, 61, 61], "", "rate_too_high"),
        ("", [2, 60, 61], "", "numerics"),
        ("dtype:1=float16", [1], "", "precision"),
        ("inputs=- steps=0,1,2", [1], "", None),
        ("setting.dropout:d=0.9", [1], "", "dropout"),
    ],
)
def test_the_cause_of_a_nan(run, norms, inputs, cause):
    found = feed(after(f"steps=0,1 {run}"), [*norms, math.nan, math.nan], inputs)
    assert found[-1] == ("non_finite", "b", len(norms) + 2, cause)


def test_leftovers_are_told_once():
    checkup = after()
    told = [checkup.add_leftover("w", share, 3) for share in (0.39, 0.4, 0.9)]
    assert [[(f.kind, f.name, f.step, f.value, f.cause) for f in each] for each in told] == [
        [],
        [("leftover_gradient", "w", 3, 0.4, "accumulation")],
        [],
    ]


@pytest.mark.parametrize(
    ("phase", "step", "cause"),
    [
        ("input", 5, "bad_batch"),
        ("parameter", 1, "initialization"),
        ("parameter", 5, None),
        ("forward", 5, "numerics"),
        ("unknown", 5, None),
    ],
)
def test_the_cause_of_a_stopped_step(phase, step, cause):
    (table,), checkup = made_up(f"steps={step} gradient.non_finite:w=3")[0], after()
    (finding,) = checkup.add_stopped(table, phase, None, "It began here.")
    assert (finding.name, finding.step, finding.value, finding.cause) == ("w", step, 3, cause)
    assert checkup.add_stopped(table, phase, None, "It began here.") == []


def test_a_root_comes_first_but_one_bad_batch_is_no_root():
    plain, batch, root = (Finding("k", "n", 1, 1, "", c) for c in (None, "bad_batch", "depth"))
    assert story([plain, root], {}) == [root, plain]
    assert story([plain, batch], {}) == [plain, batch]


def test_a_metric_is_told_only_if_it_turned_before_the_model():
    curve = Curve()
    for step, value in enumerate([1, 1, math.inf, math.inf], 1):
        curve.add(step, value)
    late, soon = (Finding("non_finite", "w", step, 1, "") for step in (5, 4))
    assert [(f.name, f.step, f.value) for f in story([late], {"m": curve})][1:] == [
        ("m", 3, math.inf)
    ]
    assert story([soon], {"m": curve}) == [soon]


def test_a_spike_does_not_silence_the_other_rules():
    feed(checkup := after(), [1] * 10 + [10])
    (table,) = made_up("steps=20 activation.dead:1=1")[0]
    assert [each.kind for each in checkup.add(table)] == ["dead_relu"]
