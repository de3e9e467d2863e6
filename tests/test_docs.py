"""Runs each Python snippet of the manual, with the small nets that its text takes for granted."""

import re
import sys
from pathlib import Path

import mxhist

import mxnet as mx
import pytest

from support import ROOT, nets

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SNIPPETS = {
    f"{page.name}:{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S))
}


def logs(*tags, run=".", but=()):
    def has_them(_):
        found = mxhist.read("logs")[run]
        present = {*found.scalars, *found.histograms}
        return set(tags) <= present and present.isdisjoint(but)

    return has_them


FIT = logs("accuracy", "fc_weight", but=["fc_bias"])
EFFECTS = {
    "README.md:0": FIT,
    "README.md:1": logs("gradient_histogram/0.weight", "activation_histogram/0"),
    "autolog.md:0": logs("loss", "gradient_histogram/0.weight"),
    "calibration.md:0": lambda scope: logs(*mxhist.read_histograms("hist/encoder.txt"), "0")(scope),
    "calibration.md:1": lambda scope: (
        scope["merged"]["0"].count == 2 * scope["net"][0](scope["x"]).size
    ),
    "compare.md:0": lambda scope: "another order" in str(scope["result"]),
    "compare.md:1": lambda scope: scope["saliency"].shape == scope["x"].shape,
    "diagnosis.md:0": logs("every_step/gradient_norm"),
    "gluon.md:0": logs("loss", "update_ratio/0.weight"),
    "gluon.md:1": logs(
        "gradient_std/0.weight", but=["gradient_std/0.bias", "update_ratio/0.weight"]
    ),
    "gluon.md:2": logs("accuracy", run="validation"),
    "logs.md:0": lambda _: "0.weight" in Path("report.html").read_text("utf-8"),
    "logs.md:1": lambda scope: scope["weights"].steps.tolist() == [7],
    "module.md:0": FIT,
    "module.md:1": logs("accuracy", "gradient_histogram/fc_weight"),
    "module.md:2": logs("accuracy", run="adversarial"),
    "mxboard.md:0": lambda scope: scope["SummaryWriter"] is mxhist.SummaryWriter,
    "mxboard.md:1": logs("weights"),
}


@pytest.mark.parametrize("name", SNIPPETS)
def test_a_snippet_runs_and_has_its_effect(name, tmp_path, monkeypatch, warned):
    monkeypatch.chdir(tmp_path)
    for module in ("mxboard", "mxboard.utils", "mxboard.writer"):
        monkeypatch.setitem(sys.modules, module, None)
    net, trainer = nets.ready(nets.mlp(), "hybrid")
    scope = {
        "module": mx.mod.Module(nets.symbol()),
        "train": nets.iterator(),
        "val": nets.iterator(),
        "net": net,
        "trainer": trainer,
        "x": nets.batch()[0],
        "data": mx.gluon.data.DataLoader(mx.gluon.data.ArrayDataset(*nets.batch(size=16)), 8),
        "loss_function": mx.gluon.loss.SoftmaxCrossEntropyLoss(),
        "train_one_epoch": lambda: nets.train(net, trainer, 2),
    }
    if "import mxhist" not in SNIPPETS[name]:
        scope.update(mxhist=mxhist, mx=mx)
    exec(SNIPPETS[name], scope)
    nets.train(net, trainer, 1)  # The README's shortest snippet leaves the loop to the reader.
    assert EFFECTS[name](scope)
    assert warned() == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]+)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-").strip("`") for heading in headings]
