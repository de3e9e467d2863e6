"""The page, in Chromium with no network."""

import mxhist
from mxhist.cli import main
from mxhist.views.report import gathering, thinning

import numpy as np
import pytest
import tensorboardX
from hypothesis import given
from hypothesis import strategies as st
from selenium.webdriver import ActionChains

from support import ROOT, nets, python
from support.browser import chromium, wait_for

NASTY = '</script><img src=x onerror="document.title=1">'
TITLES = """return [...document.querySelectorAll(arguments[0] + ' h3')]
    .map((each) => each.firstChild.data.trim())"""
SCALES = """return [...document.querySelectorAll('#maps .js-plotly-plot')].slice(0, 2)
    .map((p) => [p.data[0].zmin, p.data[0].zmax, p.layout.yaxis.ticktext, p.data.length])"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as page:
        yield page


def opened(page, path):
    page.get(path.as_uri())
    wait_for(page, "return document.body.dataset.ready")
    return page


def errors(page):
    return [entry for entry in page.get_log("browser") if entry["level"] == "SEVERE"]


def test_two_runs_draw_side_by_side_and_hover_click_and_filter_work(tmp_path, browser):
    for name, rate in (("calm", 0.1), ("wild", 1e30)):
        net, trainer = nets.ready(nets.mlp(), settings={"learning_rate": rate})
        with mxhist.LogMetricsCallback(tmp_path / name) as log:
            log.watch(net, trainer, every=2)
            for _ in range(6):
                nets.train(net, trainer, 1)
                log.log_metrics({"loss": 1})
    assert (
        main(
            [
                "report",
                str(tmp_path / "calm"),
                str(tmp_path / "wild"),
                "-o",
                str(tmp_path / "r.html"),
            ]
        )
        == 0
    )
    page = opened(browser, tmp_path / "r.html")
    findings = page.find_element("id", "findings").text
    assert ("update too large" in findings, "No findings calm" in findings) == (True, True)
    assert page.execute_script(TITLES, "#charts") == ["loss", "gradient norm"]
    assert page.execute_script(TITLES, "#maps")[::2] == [
        "Gradient size",
        "Update ratio",
        "Activation size",
        "Share of dead ReLU units",
    ]
    maps = page.execute_script(SCALES)
    assert maps[0][:3] == maps[1][:3]
    assert (maps[0][2], maps[0][3], maps[1][3]) == (["0.weight", "1.weight", "3.weight"], 1, 3)

    area = page.find_element("css selector", "#maps .nsewdrag")
    page.execute_script("arguments[0].scrollIntoView({block: 'center'})", area)
    ActionChains(page).move_to_element_with_offset(area, 30, 0).perform()
    tip = wait_for(page, "return document.getElementById('tip').textContent").splitlines()
    size = mxhist.read(tmp_path / "calm")["."].histograms["gradient_histogram/1.weight"]
    shown = size.values[size.steps.tolist().index(int(tip[2].split()[1]))]
    assert (tip[0], float(tip[1].split()[-1])) == ("1.weight", pytest.approx(shown.std, 0.05))
    ActionChains(page).click().perform()
    assert wait_for(page, TITLES + ".join()", "#shapes") == "Values,Values,Gradient,Gradient"
    page.find_element("id", "filter").send_keys("3.*")
    wait_for(
        page,
        "return document.querySelector('#maps .js-plotly-plot').layout.yaxis.ticktext.length == 1",
    )
    assert errors(page) == []


def test_other_tools_logs_released_ones_and_names_that_look_like_html(tmp_path, browser):
    with tensorboardX.SummaryWriter(tmp_path / "<b>theirs") as writer:
        for step in range(3):
            writer.add_histogram("conv", np.arange(50.0) * step, step)
    net = nets.sequence()
    net.register_child(nets.nn.Dense(3), NASTY)
    with mxhist.LogMetricsCallback(tmp_path / "ours") as log:
        log.watch(*(pair := nets.ready(net, settings={"learning_rate": 1000})))
        nets.train(*pair, 1)
    result = mxhist.report(tmp_path / "<b>theirs", tmp_path / "ours", ROOT / "tests/stored/1")
    result.save(tmp_path / "r.html")
    page = opened(browser, tmp_path / "r.html")
    assert NASTY in page.find_element("id", "findings").text
    assert page.execute_script(TITLES, "#maps").count("Size of the values") == 2
    page.find_element("css selector", ".finding").click()
    assert NASTY in page.find_element("id", "chosen").text
    assert (page.find_elements("css selector", "img, h1 b"), errors(page)) == ([], [])
    assert (len(repr(result)) < 20, result._repr_html_().count("<")) == (True, 2)


def test_thinning_keeps_a_spike_and_a_nan_and_is_told(tmp_path, monkeypatch):
    monkeypatch.setattr(gathering, "_CELLS", 1)
    monkeypatch.setattr(gathering, "_HISTOGRAMS", 1)
    writer = mxhist.SummaryWriter(tmp_path)
    for step in range(200):
        value = {57: 1000, 131: np.nan}.get(step, 1)
        writer.add_histogram("gradient_histogram/w", [value, -value], step)
    (model,) = gathering.gather([str(tmp_path)]).models
    row, shapes = model.maps["gradient"]["w"], model.shapes["gradient", "w"]
    shapes.finish()
    assert (len(row), np.nanmax(row), np.isnan(row).sum()) == (20, 1000, 1)
    assert [figures[0] for figures in shapes.figures] == [0, 1, 57, 131]
    assert "200 samples, thinned to 20 columns" in mxhist.report(tmp_path)._repr_html_()


@given(st.lists(st.floats(width=32), min_size=1, max_size=400))
def test_a_thinned_curve_keeps_its_extremes_and_its_first_nan(values):
    line = thinning.Line(16)
    for step, value in enumerate(values):
        line.add(step, value)
    kept, finite = dict(line.points()), np.isfinite(values)
    assert len(kept) <= 24
    assert not finite.any() or {
        np.array(values)[finite].min(),
        np.array(values)[finite].max(),
    } <= set(kept.values())
    assert finite.all() or finite.argmin() in kept


def test_the_views_load_no_framework_and_what_is_read_prints_briefly(tmp_path):
    code = """
        import sys, mxhist, mxhist.cli
        mxhist.report(sys.argv[1])
        assert mxhist.cli.main(["diff", sys.argv[1], sys.argv[1]]) == 0
        print({"mxnet", "tensorflow", "tensorboard"} & set(sys.modules))
    """
    writer = mxhist.SummaryWriter(tmp_path)
    for number in range(300):
        writer.add_histogram(f"layer/{number % 100}", np.arange(999), number)
    assert python(code, tmp_path).stdout.endswith("set()\n")
    runs = mxhist.read(tmp_path)
    assert (
        repr(runs)
        == "{'.': Run(0 scalars, 100 histograms [layer/0, layer/1 and 98 more], 0 texts)}"
    )
    assert repr(runs["."].histograms["layer/1"]).startswith(
        "Series(3 points, steps 1 to 201, last Histogram(999 values in "
    )


def test_a_model_is_called_after_its_run_and_prefix_and_its_bars_are_numpys(tmp_path):
    values = np.random.RandomState(0).exponential(size=20_000)
    for folder in ("run", "run/stage"):
        writer = mxhist.SummaryWriter(tmp_path / folder)
        writer.add_histogram("G-parameter_histogram/w", values, 1, bins=5000)
    writer.add_histogram("G-parameter_histogram/w", [np.nan], 2)
    found = gathering.gather([str(tmp_path / "run")])
    assert [model.label for model in found.models] == ["run: G", "run/stage: G"]
    assert [label for _, label, _ in found.findings] == ["run/stage: G"]
    shapes = found.models[0].shapes["parameter", "w"]
    shapes.finish()
    counts = np.histogram(values, thinning.BARS, np.quantile(values, [0.005, 0.995]))[0]
    assert list(shapes.bars) == pytest.approx(counts * 255 / counts.max(), abs=2)


def test_one_folder_given_twice_makes_two_runs(tmp_path):
    mxhist.SummaryWriter(tmp_path / "a").add_scalar("loss", 1)
    assert gathering.gather([str(tmp_path / "a")] * 2).runs == ["a (1)", "a (2)"]
