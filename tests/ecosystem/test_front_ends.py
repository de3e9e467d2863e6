"""The page in Firefox and in a real Jupyter kernel, and its scripts under prettier."""

import json
import os
import signal

import mxhist

import numpy as np
import pytest
from selenium.webdriver import Keys

from support import ROOT, command, free_port, nets
from support.browser import chromium, firefox, wait_for
from support.environments import environment
from support.page import enter_tab, filter_by, is_usable, one, opened, settled, texts, zoom_in
from support.tensorboard import serving

pytestmark = pytest.mark.ecosystem
MAP = "map gradient of logs"
IN_A_KERNEL = """
import json, sys, nbclient, nbformat
cells = [nbformat.v4.new_code_cell(code) for code in sys.argv[1:]]
notebook = nbclient.execute(nbformat.v4.new_notebook(cells=cells))
print(json.dumps([cell.outputs for cell in notebook.cells]))
"""


@pytest.fixture
def logs(tmp_path):
    net, trainer = nets.ready(nets.mlp())
    with mxhist.LogMetricsCallback(tmp_path / "logs") as log:
        log.watch(net, trainer, every=2)
        nets.train(net, trainer, 9)
        nets.backward(net, nets.batch()[0] * np.nan, nets.batch()[1])
        trainer.step(8)
    return tmp_path / "logs"


def use(page):
    assert "non finite" in texts(page, ".finding")[0]
    filter_by(page, "0.", MAP, 1)
    zoom_in(page, MAP)
    one(page, f'[data-key="{MAP}"]').click()
    wait_for(page, "return document.querySelectorAll('#shapes .js-plotly-plot').length == 2")
    assert is_usable(settled(page), one(page, "#shapes .frame"))
    page.switch_to.active_element.send_keys(Keys.ESCAPE)
    assert not one(page, "#detail").is_displayed()


def test_the_report_and_the_tab_in_firefox(logs):
    mxhist.report(logs).save(logs / "r.html")
    with firefox() as page, serving(logs) as board:
        use(opened(page, logs / "r.html"))
        board.get("plugins_listing", lambda listing: listing["mxhist"]["enabled"])
        use(enter_tab(page, board.url))


def test_the_report_and_the_tab_from_a_jupyter_kernel(logs):
    programs = environment("jupyter", ["nbclient", "ipykernel"])
    port = free_port()
    cells = [
        "import mxhist; mxhist.report('logs')",
        "%load_ext tensorboard",
        f"%tensorboard --logdir logs --host 127.0.0.1 --port {port}",
        "from tensorboard import manager; print(manager.get_all()[0].pid)",
    ]
    # TensorBoard's list of its instances lies in the temporary folder.
    paths = os.pathsep.join([str(programs), os.environ["PATH"]])
    variables = {"PATH": paths, "TMPDIR": str(logs.parent), "HOME": str(logs.parent)}
    done = command(programs / "python", "-c", IN_A_KERNEL, *cells, cwd=logs.parent, env=variables)
    report, _, magic, pid = json.loads(done.stdout)
    try:
        assert str(port) in json.dumps(magic)
        (logs / "cell.html").write_text(report[-1]["data"]["text/html"], "utf-8")
        with chromium() as page:
            page.get((logs / "cell.html").as_uri())
            page.switch_to.frame(one(page, "iframe"))
            use(settled(page))
            use(enter_tab(page, f"http://127.0.0.1:{port}"))
    finally:
        os.kill(int(pid[0]["text"]), signal.SIGTERM)


def test_the_scripts_are_formatted():
    command("npx", "--yes", "prettier@3", "--check", "mxhist/views/page/static", cwd=ROOT)
