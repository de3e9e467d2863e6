"""The examples, run as a user would, and their logs in the real TensorBoard and a real browser."""

import io
import json
import re
import sys
import wave

import mxhist

import numpy as np
import pytest
from PIL import Image

from support import ROOT, command
from support.browser import chromium, wait_for
from support.events import Logged, drawn_edges
from support.tensorboard import serving

BELL = np.random.RandomState(0).normal(size=50_000)


def example(name, folder):
    return command(sys.executable, ROOT / "example" / f"{name}.py", "--logdir", folder).stdout


def has(number):
    return lambda points: len(points) == number


def percentages(output):
    return [float(each) for each in re.findall(r"([\d.]+)%", output)]


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")
    printed = {name: example(f"train_{name}", folder / name) for name in ("module", "gluon")}
    for steps, purge_step in ((range(6), None), (range(2, 4), 2)):
        with mxhist.SummaryWriter(folder / "more", purge_step=purge_step) as writer:
            for step in steps:
                writer.add_scalar("resumed", step + (purge_step or 0), step)
    for step in range(3):
        writer.add_histogram("bell", np.append(BELL, [np.nan, np.inf] if step == 2 else []), step)
    for tag in ("one", "two", "three"):
        writer.add_text(tag, f"text **{tag}**")
    writer.add_audio("tone", np.sin(np.arange(800)), 8000)
    writer.add_embedding('a/../"b"', np.eye(3), [["x", "y"], [1, 2], [3, 4], [5, 6]], global_step=1)
    return folder, printed


@pytest.fixture(scope="module", params=[True, False], ids=["fast loader", "slow loader"])
def board(request, logs):
    with serving(logs[0], request.param) as served:
        yield served


@pytest.mark.parametrize("name", ["module", "gluon"])
def test_training_examples_pass_95_percent_in_good_health(logs, name):
    folder, printed = logs
    assert percentages(printed[name])[-1] > 95
    assert f"tensorboard --logdir {folder / name}" in printed[name]
    assert "health" not in Logged(folder / name).texts


def test_the_adversarial_example(tmp_path):
    example("adversarial_stages", tmp_path)
    clean, attacked = (
        Logged(tmp_path / name).scalars["accuracy"] for name in ("clean", "adversarial")
    )
    assert [step for step, _ in clean] == [step for step, _ in attacked] == list(range(45, 361, 45))
    assert clean[-1][1] > attacked[-1][1] + 0.2


def test_the_diagnosis_example(tmp_path):
    kinds = re.findall(r"^  (No findings|\w+)[:.]", example("diagnose", tmp_path), re.MULTILINE)
    assert kinds == [
        "No findings",
        "dead_relu",
        "vanishing_gradient",
        "NonFiniteError",
        "non_finite",
    ]


def test_the_int8_example(tmp_path):
    assert [each > 95 for each in percentages(example("calibrate_int8", tmp_path))] == [True] * 3
    assert mxhist.read_histograms(tmp_path / "digits.txt")


def test_the_onnx_example_finds_the_changed_layer(tmp_path):
    verdicts = re.findall(r"compared\. (.*)", example("compare_onnx", tmp_path))
    assert verdicts == ["None differs.", "The first to differ is 5."]


def test_leaving_the_worst_int8_layer_out_brings_the_accuracy_back(tmp_path):
    exact, int8, mended = percentages(example("compare_int8", tmp_path))
    assert int8 < 50 < 95 < mended > exact - 1.5


def test_scalars_and_histograms_served_are_those_logged(board, logs):
    for run, tag in (("module", "accuracy"), ("module/validation", "accuracy"), ("gluon", "loss")):
        logged = Logged(logs[0] / run).scalars[tag]
        served = board.series("scalars", run, tag, has(len(logged)))
        assert [(step, value) for _, step, value in served] == logged
    for run, tag in (
        ("module", "fc1_weight"),
        ("module", "activation_histogram/relu1"),
        ("more", "bell"),
    ):
        logged = Logged(logs[0] / run).histograms[tag]
        served = board.series("histograms", run, tag, has(len(logged)))
        for (_, step, buckets), (logged_step, proto) in zip(served, logged):
            edges = drawn_edges(proto)
            assert step == logged_step
            np.testing.assert_allclose(buckets, np.c_[edges[:-1], edges[1:], proto.bucket], 1e-6)
    median = board.series("distributions", "more", "bell", has(3))[-1][2][4]
    assert median == pytest.approx([5000, np.median(BELL)], abs=0.01)


def test_a_resumed_curve_replaces_the_old_one(board):
    expected = [[0, 0], [1, 1], [2, 4], [3, 5]]
    assert board.series("scalars", "more", "resumed", lambda got: [p[1:] for p in got] == expected)


def test_text_images_and_audio_are_served(board):
    for tag in ("one", "two", "three"):
        assert f"text <strong>{tag}</strong>" in board.series("text", "more", tag)[0]["text"]
    picture = board.series("images", "gluon", "first_filters")[0]["query"]
    content = board.get(f"plugin/images/individualImage?{picture}&")
    assert Image.open(io.BytesIO(content)).size == (42, 12)
    sound = board.series("audio", "more", "tone")[0]["query"]
    with wave.open(io.BytesIO(board.get(f"plugin/audio/individualAudio?{sound}&"))) as file:
        assert file.getnframes() == 800


def test_curves_graphs_layouts_and_hparams_are_served(board):
    assert board.series("pr_curves", "gluon", "is_an_8")["gluon"][0]["thresholds"][1] == 1 / 199
    assert b'name: "conv1/conv1_weight"' in board.get("plugin/graphs/graph", run="module")
    (category,) = board.get("plugin/custom_scalars/layout")["category"]
    (pattern,) = category["chart"][0]["multiline"]["tag"]
    chart = board.get("plugin/custom_scalars/scalars", run="gluon", tag=pattern)
    assert "gradient_std/0.weight" in chart["tag_to_events"]
    request = {"allowedStatuses": ["STATUS_SUCCESS"], "sliceSize": 9}
    reply = board.get(
        "plugin/hparams/session_groups", lambda got: got["totalSize"], request=json.dumps(request)
    )
    (trial,) = reply["sessionGroups"]
    assert (trial["hparams"], trial["metricValues"][0]["value"] > 0.95) == ({"rate": 0.003}, True)


def test_the_hparams_tab_is_served_each_watched_run_s_configuration(board, logs):
    request = json.dumps({"allowedStatuses": ["STATUS_UNKNOWN"], "sliceSize": 9})
    reply = board.get(
        "plugin/hparams/session_groups", lambda got: got["totalSize"] >= 2, request=request
    )
    served = {each["name"]: each["hparams"] for each in reply["sessionGroups"]}
    for run in ("module", "gluon"):
        config = mxhist.read(logs[0] / run)["."].config
        assert served[run] == config and "learning_rate" in config


def test_embeddings_are_served(board):
    for run, shape, lines in (("gluon", [352, 10], 352), ("more", [3, 3], 4)):
        (entry,) = board.get("plugin/projector/info", run=run)["embeddings"]
        where = {"run": run, "name": entry["tensorName"]}
        assert entry["tensorShape"] == shape
        assert len(board.get("plugin/projector/tensor", **where)) == 4 * np.prod(shape)
        assert len(board.get("plugin/projector/metadata", **where).splitlines()) == lines
    sprite = board.get("plugin/projector/sprite_image", run="gluon", name="outputs_000360")
    assert Image.open(io.BytesIO(sprite)).size == (19 * 8, 19 * 8)


DRAWN = """
const card = findAll('tf-histogram-loader').find((each) => each.tag === arguments[0]);
const paths = card ? findAll('.histogram .outline', card) : [];
if (paths.length !== arguments[1]) return false;
const drawn = {
  outlines: paths.map((path) => path.getAttribute('d')),
  ticks: findAll('.axis.x .tick text', card).map((tick) => tick.textContent).filter(Boolean),
};
const before = window.lastDrawn;  // The chart is animated, so wait until it stands still.
window.lastDrawn = JSON.stringify(drawn);
return before === window.lastDrawn && drawn.ticks.length > 0 && drawn;
"""


@pytest.mark.parametrize(("tag", "steps", "reach"), [("bell", 3, 5), ("fc1_weight", 12, 1.5)])
def test_the_browser_draws_a_bell_on_a_sane_axis(board, tag, steps, reach):
    board.series("histograms", "more", "bell", has(3))
    board.series("histograms", "module", "fc1_weight", has(12))
    with chromium() as page:
        page.get(f"{board.url}/#histograms&tagFilter=%5E{tag}%24")
        drawn = wait_for(page, DRAWN, tag, steps)
    ticks = [float(tick.replace("\N{MINUS SIGN}", "-")) for tick in drawn["ticks"]]
    assert -reach <= min(ticks) < -reach / 10 < reach / 10 < max(ticks) <= reach
    for outline in drawn["outlines"]:
        assert "NaN" not in outline
        down = np.array(re.findall(r",(-?[\d.e-]+)", outline), float)
        heights = (down.max() - down) / np.ptp(down)
        assert len(heights) / 3 < heights.argmax() < len(heights) * 2 / 3
        assert 5 <= (heights > 0.5).sum() <= 15
        assert max(*heights[:3], *heights[-3:]) < 0.1
