import importlib
import json
import pickle

import mxhist
from mxhist import ActivationObserver, read_histograms

import mxnet as mx
import numpy as np
import pytest
from mxnet.contrib import quantization
from mxnet.gluon import nn

from support import ROOT, nets
from support.events import Logged
from support.nets import MODES, assert_identical, batch, ready, train, weights

SHAPE = (3, 6, 6)


def identity(prefix=None):
    net = nn.HybridSequential(prefix)
    net.add(nn.HybridLambda(lambda F, x: x * 1))
    return net


def internals(symbol, arrays, batches):
    """Every tensor of a symbol over all batches, by output name, with no hook involved."""
    inner = symbol.get_internals()
    operator = mx.nd.CachedOp(inner)
    runs = [
        operator(*({**arrays, "data": x}[name] for name in inner.list_inputs())) for x in batches
    ]
    return {
        name: np.concatenate([run[index].asnumpy().ravel() for run in runs])
        for index, name in enumerate(inner.list_outputs())
    }


def assert_ranges(observer, expected, needed):
    found = observer.min_max_dict()
    assert set(found) >= set(needed)
    assert "data" in found and len(needed) > 1
    assert "data" in needed or nets.VERSION < (1, 7)  # That build quantizes no convolution.
    assert found.keys() == observer.hist_dict().keys()
    for name, (low, high) in found.items():
        assert (low, high) == pytest.approx((expected[name].min(), expected[name].max()), abs=1e-5)
        assert observer.hist_dict()[name][0].sum() == expected[name].size, name


@pytest.mark.parametrize("mode", MODES)
def test_a_gluon_net_in_inference(mode, warned):
    net, _ = ready(nets.convnet(), mode)
    batches = [batch(number, SHAPE)[0] * (number + 1) for number in range(3)]
    plain = [net(x).asnumpy() for x in batches]
    with ActivationObserver(net, bins=50) as observer:
        assert [net(x).asnumpy().tobytes() for x in batches] == [out.tobytes() for out in plain]
    net(batches[0])
    assert list(observer.histograms) == list("0123456")
    last, values = observer.histograms["6"], np.concatenate(plain).astype(np.float64)
    assert (last.count, last.min, last.max, len(last.counts)) == (
        72,
        values.min(),
        values.max(),
        50,
    )
    assert (last.mean, last.std) == pytest.approx((values.mean(), values.std(ddof=1)), rel=1e-12)

    symbol, arrays = net(mx.sym.var("data")), {n: p.data() for n, p in net.collect_params().items()}
    needed = quantization.quantize_graph(symbol, arrays, {})[3].include_layer
    assert_ranges(observer, internals(symbol, arrays, batches), needed)
    assert warned() == []


@pytest.mark.parametrize("for_training", [False, True])
@pytest.mark.parametrize("ctx", [[mx.cpu()], nets.TWO])
def test_a_module_even_when_its_bind_fuses_operators(for_training, ctx, warned):
    arg, aux = nets.fit().get_params()
    module, data = mx.mod.Module(nets.symbol(), context=ctx), nets.iterator()
    module.bind(data.provide_data, data.provide_label, for_training)
    module.set_params(arg, aux)
    plain = module.predict(data).asnumpy()
    with ActivationObserver(module) as observer:
        assert module.predict(data).asnumpy().tobytes() == plain.tobytes()
    assert list(observer.histograms) == ["conv", "bn", "relu", "pool", "drop", "fc", "softmax"]
    arrays = {**arg, **aux, "softmax_label": mx.nd.zeros(32)}
    needed = quantization.quantize_graph(module.symbol, arg, aux)[3].include_layer
    assert_ranges(observer, internals(module.symbol, arrays, [batch(0, SHAPE, 32)[0]]), needed)
    assert warned() == []


@pytest.mark.parametrize("mode", [*MODES, "module"])
def test_in_training_beside_a_watcher(log, tmp_path, mode):
    def run(observed):
        model, trainer = (
            (mx.mod.Module(nets.symbol()), None)
            if mode == "module"
            else ready(nets.convnet(), mode)
        )
        observers = [ActivationObserver(model)] if observed else []
        if observed:
            log.watch(model, trainer, every=2)
            observers.append(ActivationObserver(model))
        nets.fit(model, 1) if mode == "module" else train(model, trainer, 4, SHAPE)
        return weights(model), observers

    watched, observers = run(observed=True)
    assert_identical(run(observed=False)[0], watched)
    name = "fc" if mode == "module" else "6"
    assert [observer.histograms[name].count for observer in observers] == [96, 96]
    assert Logged(tmp_path).at(f"activation_histogram/{name}", 4).num == 24


def test_zeros_nan_an_outlier_reset_and_tensorboard(tmp_path):
    net = identity()
    with ActivationObserver(net, bins=10, path=tmp_path / "h.txt") as observer:
        net(mx.nd.array([np.nan]))
        assert (observer.histograms["0"].count, observer.hist_dict()) == (0, {})
        net(mx.nd.zeros(5))
        assert observer.histograms["0"].counts.tolist() == [5]
        assert observer.hist_dict()["data"][0][4000] == 5
        net(mx.nd.array([1, 1e30]))
        result = observer.histograms["0"]
        observer.reset()
        net(mx.nd.ones(2))
    assert (result.counts.tolist(), result.non_finite) == ([6, 0, 0, 0, 0, 0, 0, 0, 0, 1], 1)
    stored = read_histograms(tmp_path / "h.txt")["0"]
    assert (stored.count, stored.min, stored.mean, stored.non_finite) == (2, 1, None, None)
    writer = mxhist.SummaryWriter(tmp_path)
    writer.add_histogram("live", result)
    writer.add_histogram("stored", stored)
    assert [list(h[0][1].bucket) for h in Logged(tmp_path).histograms.values()] == [[6, 0, 1], [2]]


def test_percentiles_and_totals_too_large_for_mxnet(monkeypatch):
    net, values = identity(), np.random.RandomState(0).normal(size=100_000).astype("float32")
    with ActivationObserver(net) as observer:
        net(mx.nd.array(values))
    assert observer.min_max_dict(99)["data"] == pytest.approx(
        np.percentile(values, [1, 99]), abs=1e-3
    )
    counts, edges, _, _, threshold = observer.hist_dict()["data"]
    assert (len(counts), edges[0], edges[-1]) == (8001, -threshold, np.abs(values).max())
    monkeypatch.setattr(mxhist.observe.observer, "_MOST_FOR_ENTROPY", 30_000)
    scaled = observer.hist_dict()["data"][0]
    assert scaled.sum() < 30_000
    assert ((scaled > 0) == (counts > 0)).all()


def test_node_names_take_layers_and_output_names(warned):
    with mx.name.NameManager():
        net, _ = ready(nets.mlp(), "hybrid")
    with ActivationObserver(net, ["1", "dense2_fwd_output", "data", "nothing"]) as observer:
        net(batch()[0])
    assert list(observer.histograms) == ["1", "3"]
    assert set(observer.min_max_dict()) == {"data", "dense1_fwd_output", "dense2_fwd_output"}
    assert ["'nothing' matches nothing" in message for message in warned()] == [True]


def test_windows_and_the_final_file(tmp_path):
    net = identity()
    with ActivationObserver(net, path=tmp_path / "new" / "h.txt", dump_every=2) as observer:
        for number in range(5):
            net(mx.nd.array([number]))
    files = {path.name: read_histograms(path)["0"] for path in (tmp_path / "new").iterdir()}
    spans = {name: (h.min, h.max, h.count) for name, h in files.items()}
    assert spans == {"h_1.txt": (0, 1, 2), "h_2.txt": (2, 3, 2), "h.txt": (0, 4, 5)}
    assert files["h.txt"].counts.tolist() == observer.histograms["0"].counts.tolist()


def test_each_net_gets_its_own_file_and_the_same_one_in_every_run(tmp_path):
    for folder in (tmp_path / "first", tmp_path / "second"):
        models = [identity(), identity(), identity("encoder_"), identity("../up_")]
        for number, net in [*enumerate(models), (0, models[0])]:
            with ActivationObserver(net, path=folder):
                net(mx.nd.array([number]))
        found = {path.name: read_histograms(path)["0"].min for path in folder.iterdir()}
        names = ["hybridsequential.txt", "hybridsequential-2.txt", "encoder.txt", ".._up.txt"]
        assert found == dict(zip(names, range(4)))


def test_nets_that_share_a_path_or_a_windows_name(tmp_path):
    first = ActivationObserver(identity(), path=tmp_path / "h.txt", dump_every=1)
    others = {name: ActivationObserver(identity()) for name in ("h.txt", "h_1.txt")}
    paths = [observer.dump(tmp_path / name) for name, observer in others.items()]
    assert [first.dump(tmp_path / "h.txt"), *paths] == [
        str(tmp_path / name) for name in ("h.txt", "h-2.txt", "h_1-2.txt")
    ]


@pytest.mark.contains_errors
def test_a_failed_write_keeps_the_old_file_and_the_run(tmp_path, monkeypatch, warned):
    net = identity()
    observer = ActivationObserver(net, path=tmp_path / "h.txt", dump_every=1)
    (tmp_path / "h.txt").write_text("old")
    monkeypatch.setattr("mxhist.observe.files._escaped", lambda name: 1 / 0)
    for _ in range(2):
        net(mx.nd.ones(1))
    with pytest.raises(ZeroDivisionError):
        observer.detach()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
    assert (len(warned()), observer.histograms["0"].count) == (1, 2)


@pytest.mark.parametrize(
    "options",
    [{"bins": 0}, {"bins": "auto"}, {"bins": 10**6}, {"dump_every": 2}, {"node_names": 1}],
)
def test_wrong_arguments_raise_at_once(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        ActivationObserver(identity(), **options)


@pytest.mark.parametrize("mode", ["naive", "entropy"])
def test_int8_from_an_observer_matches_mxnets_own_calibration(tmp_path, monkeypatch, mode):
    monkeypatch.syspath_prepend(ROOT / "example")
    example = importlib.import_module("calibrate_int8")
    training, validation = example.digits.load()
    checkpoint, images = example.trained_and_fused(training, tmp_path), training[0][:640]
    ours = example.quantize(checkpoint, mode, example.observe(checkpoint, images))

    def by_mxnet(batch_size):
        data = mx.io.NDArrayIter(images, batch_size=batch_size)
        symbol, arg, aux = quantization.quantize_model(
            *checkpoint, label_names=None, calib_mode=mode, calib_data=data, quantized_dtype="auto"
        )
        return symbol.get_backend_symbol("MKLDNN_QUANTIZE"), arg, aux

    def thresholds(checkpoint):
        attributes = (node.get("attrs", {}) for node in json.loads(checkpoint[0].tojson())["nodes"])
        return [float(each["max_calib_range"]) for each in attributes if "max_calib_range" in each]

    theirs = by_mxnet(32)
    assert example.accuracy(ours, *validation) >= example.accuracy(theirs, *validation) - 0.01 > 0.9
    assert len(thresholds(ours)) >= 4
    assert thresholds(ours) == pytest.approx(thresholds(theirs), 1e-6 if mode == "naive" else 0.1)
    # MXNet's bins, and so its thresholds, depend on the order of the batches. In one they don't.
    assert thresholds(ours) == pytest.approx(thresholds(by_mxnet(len(images))), 0.04)


@pytest.mark.contains_errors
def test_a_pending_exception_wins_over_a_failed_write(tmp_path, monkeypatch, warned):
    monkeypatch.setattr("mxhist.observe.files._escaped", lambda name: 1 / 0)
    net = identity()
    with pytest.raises(KeyboardInterrupt), ActivationObserver(net, path=tmp_path / "h.txt"):
        net(mx.nd.ones(1))
        raise KeyboardInterrupt
    assert ["could not log" in message for message in warned()] == [True]


def test_a_net_that_is_gone_frees_its_file(tmp_path):
    for value in (1, 2):
        net = identity()
        net.cycle = [net]
        with ActivationObserver(net, path=tmp_path / "h.txt"):
            net(mx.nd.array([value]))
        del net
    assert [read_histograms(path)["0"].max for path in tmp_path.iterdir()] == [2]


def test_a_pickled_observer_has_its_histograms_and_says_what_it_lacks():
    net = nets.ready(nets.mlp())[0]
    with ActivationObserver(net) as observer:
        net(nets.batch()[0])
    with pickle.loads(pickle.dumps(observer)) as twin:
        assert twin.histograms["0"].count == 64
    for method in (twin.min_max_dict, twin.hist_dict, twin.reset, twin.dump):
        with pytest.raises(RuntimeError, match="has only its `histograms`"):
            method()
