from mxhist import LogMetricsCallback

import mxnet as mx
import numpy as np
import pytest

from support import nets
from support.events import Logged, assert_holds

ARG = {"fc_weight": mx.nd.arange(100), "fc_bias": mx.nd.arange(3), "fc2_weight": mx.nd.ones(4)}


def test_fit_logs_every_arg_and_aux_parameter_by_epoch(log, tmp_path):
    module = nets.fit(epoch_end_callback=log.node_histogram_visualization())
    logged = Logged(tmp_path)
    assert set(logged.histograms) == set(nets.weights(module))
    for name, values in nets.weights(module).items():
        assert logged.steps(name) == [0, 1]
        assert_holds(logged.at(name, 1), values)


@pytest.mark.parametrize(
    ("own", "given", "tag"),
    [
        (None, None, "fc_bias"),
        ("a", None, "a-fc_bias"),
        ("a", "b", "b-fc_bias"),
        ("a", "", "fc_bias"),
    ],
)
def test_prefixes(tmp_path, own, given, tag):
    LogMetricsCallback(tmp_path, own).node_histogram_visualization(given, "fc_bias")(
        0, None, ARG, {}
    )
    assert list(Logged(tmp_path).histograms) == [tag]


def test_callbacks_are_independent(log, tmp_path):
    first = log.node_histogram_visualization("five", ["fc_weight"], 5)
    second = log.node_histogram_visualization("tf", "fc*_weight", "tensorflow")
    first(1, None, ARG, None)
    second(1, None, None, ARG)
    logged = Logged(tmp_path)
    assert list(logged.histograms) == ["five-fc_weight", "tf-fc_weight", "tf-fc2_weight"]
    assert list(logged.at("five-fc_weight", 1).bucket) == [20] * 5
    assert logged.at("tf-fc_weight", 1).bucket_limit[0] == 1e-12


def test_a_layers_name_selects_its_parameters(log, tmp_path):
    nets.fit(epoch_end_callback=log.node_histogram_visualization(node_names="bn"))
    assert set(Logged(tmp_path).histograms) == {
        "bn_gamma",
        "bn_beta",
        "bn_moving_mean",
        "bn_moving_var",
    }


def test_a_bare_string_is_no_substring_and_a_miss_warns_once(log, tmp_path, warned):
    callback = log.node_histogram_visualization(node_names="c_bias")
    for epoch in range(2):
        callback(epoch, None, ARG, None)
    assert Logged(tmp_path).histograms == {}
    (message,) = warned()
    assert "'c_bias' matches nothing; closest names: fc_bias" in message


def test_a_gluon_block_even_before_its_first_pass(log, tmp_path, warned):
    net, _ = nets.ready(nets.mlp())
    callback = log.node_histogram_visualization()
    callback(0, net)
    net(nets.batch()[0])
    callback(1, net)
    logged = Logged(tmp_path)
    assert (logged.steps("0.bias"), logged.steps("0.weight")) == ([0, 1], [1])
    assert_holds(logged.at("3.weight", 1), nets.weights(net)["3.weight"])
    assert warned() == []


@pytest.mark.contains_errors
def test_divergence_and_junk_do_not_stop_the_others(log, tmp_path, warned):
    callback = log.node_histogram_visualization()
    for epoch in range(2):
        callback(epoch, None, {"junk": "text", "nan": mx.nd.array([np.nan, 1]), **ARG}, None)
    logged = Logged(tmp_path)
    assert logged.scalars == {"non_finite/nan": [(0, 1), (1, 1)]}
    assert list(logged.histograms) == ["nan", *ARG]
    assert len(warned()) == 2


def test_the_batch_end_slot_is_refused_at_the_first_batch(log):
    with pytest.raises(TypeError, match="epoch_end_callback"):
        nets.fit(batch_end_callback=log.node_histogram_visualization())


@pytest.mark.parametrize(
    "options", [{"bins": "fine"}, {"bins": 0}, {"node_names": [1]}, {"node_names": b"a"}]
)
def test_bad_options_raise_when_it_is_made(log, options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        log.node_histogram_visualization(**options)
