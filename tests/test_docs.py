"""Runs each Python snippet of the manual, with the small nets that its text takes for granted."""

import re
import sys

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
    if "log.watch" in SNIPPETS[name] and "kinds" not in SNIPPETS[name]:
        nets.train(net, trainer, 1)  # The README's shortest snippet leaves the loop to the reader.
    wrote = any(path.is_file() and path.stat().st_size > 100 for path in tmp_path.rglob("*"))
    assert wrote or scope["SummaryWriter"] is mxhist.SummaryWriter
    assert warned() == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]+)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
