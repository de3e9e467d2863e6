"""Some programs from the corpus. `make bench` scores them all."""

import json
import sys

from mxhist import Finding, LogMetricsCallback, cli

import mxnet as mx
import numpy as np
import pytest

from support import ROOT

sys.path.append(str(ROOT / "benchmarks"))
from corpus.faulty import FAULTY
from corpus.healthy import HEALTHY

FAULTS = [
    "input_scale: raw pixels",
    "input_scale: pixels scaled twice",
    "bad_batch: one batch far too large",
    "bad_batch: NaN in one batch",
    "initialization: zeros",
    "initialization: N(0, 1)",
    "initialization: N(0, 0.01) in a deep net",
    "depth: six sigmoid layers",
    "rate_too_high: no rescale_grad, Module",
    "rate_too_high: a regression that diverges",
    "rate_too_low: 1000 times",
    "schedule: halved every other batch, Module",
    "not_trained: a detached branch",
    "not_trained: frozen layers that decay, Module",
    "accumulation: never zeroed, with Adam",
    "weight_decay: 0.1, Module",
    "dropout: the share to keep, Module",
    "output_activation: softmax twice, Module",
    "output_activation: ReLU on the logits",
    "output_activation: softmax twice, with Adam",
    "batch_norm: a batch of one, Module",
    "precision: float16 overflows",
    "numerics: log(0) in a layer, Module",
]
ODD_BUT_HEALTHY = [
    "branches at a scale of 1e-6",
    "large regression targets",
    "N(0, 1) embeddings with a summed loss",
    "raw pixels into BatchNorm",
    "a GAN",
    "a batch of one",
    "a policy gradient with a baseline and a batch of four",
    "restarts of the rate",
    "a cosine decay to zero",
    "saturated gates",
    "softmax with a loss that takes probabilities",
    "gradients that add up and are zeroed after the forward pass",
]


class Log(LogMetricsCallback):
    watchers = ()

    def watch(self, *args, **options):
        self.watchers += (super().watch(*args, every=10, **options),)


def live_and_checked(program, folder, capsys):
    mx.random.seed(0)
    np.random.seed(0)
    with Log(folder) as log:
        program([log])
    capsys.readouterr()
    cli.main(["check", str(folder), "--json"])
    checked = json.loads(capsys.readouterr().out)["findings"]
    live = [finding for watcher in log.watchers for finding in watcher.findings]
    assert [each["message"] for each in checked] == [each.message for each in live]
    assert [each["cause"] for each in checked] == [each.cause for each in live]
    return live


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_gets_its_cause_first_and_no_other(name, tmp_path, capsys):
    cause, program, _ = FAULTY[name]
    findings = live_and_checked(program, tmp_path, capsys)
    assert findings[0].cause == cause
    assert {each.cause for each in findings} <= {cause, None}


@pytest.mark.parametrize("name", ODD_BUT_HEALTHY)
def test_a_healthy_run_that_looks_odd_gets_no_finding(name, tmp_path, capsys):
    assert live_and_checked(HEALTHY[name], tmp_path, capsys) == []


def test_a_finding_can_be_made_without_a_cause():
    assert Finding("spike", "w", 1, 2.0, "text").cause is None
