"""The page in Firefox and in a real Jupyter kernel, and its scripts under prettier."""

import json
import os
import subprocess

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
client = nbclient.NotebookClient(nbformat.v4.new_notebook(cells=cells))
with client.setup_kernel():  # TensorBoard ends with the kernel.
    for number, cell in enumerate(cells):
        client.execute_cell(cell, number)
    print(json.dumps([cell.outputs for cell in cells]), flush=True)
    sys.stdin.read()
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
    ]
    # TensorBoard's list of its instances lies in the temporary folder.
    paths = os.pathsep.join([str(programs), os.environ["PATH"]])
    variables = {"PATH": paths, "TMPDIR": str(logs.parent), "HOME": str(logs.parent)}
    words = [programs / "python", "-c", IN_A_KERNEL, *cells]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(words, cwd=logs.parent, env=variables, **pipes) as notebook:
        report, _, magic = json.loads(notebook.stdout.readline())
        assert str(port) in json.dumps(magic)
        (logs / "cell.html").write_text(report[-1]["data"]["text/html"], "utf-8")
        # The driver's pointer misses a sandboxed frame once the page round it has scrolled.
        with chromium("1400,1200") as page:
            page.get((logs / "cell.html").as_uri())
            page.switch_to.frame(one(page, "iframe"))
            use(settled(page))
            use(enter_tab(page, f"http://127.0.0.1:{port}"))


def test_the_scripts_are_formatted():
    command("npx", "--yes", "prettier@3", "--check", "mxhist/views/page/static", cwd=ROOT)
