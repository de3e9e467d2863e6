"""The package's shape: its public names, and which part may use which."""

import ast
import dataclasses
import re

import mxhist

from support import ROOT

PACKAGE = ROOT / "mxhist"
SOURCES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts): path.read_text("utf-8")
    for path in PACKAGE.rglob("*.py")
}


def imports(name):
    """Return the modules of the package that `name` imports, even inside functions."""
    found = set()
    for node in ast.walk(ast.parse(SOURCES[name])):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = [*name.split(".")[: -node.level], *filter(None, [node.module])]
            for alias in node.names:
                options = ([*base, alias.name], base, [*base, "__init__"])
                found.update([m for m in map(".".join, options) if m in SOURCES][:1])
    return found


def test_public_names_are_those_of_the_manual():
    manual = "".join(
        re.findall(r"```text\n(.*?)```", (ROOT / "docs/api.md").read_text("utf-8"), re.S)
    )
    members = set()
    for name in mxhist.__all__:
        value = getattr(mxhist, name)
        assert re.search(rf"\b{name}\b", manual), name
        if isinstance(value, type):
            fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
            members |= {*vars(value), *(field.name for field in fields)}
    public = {member for member in members if not member.startswith("_")}
    assert public | {"prefix", "names"} == set(re.findall(r"(?<!\w)\.([a-z_]+)", manual))


def test_layers_keep_to_themselves():
    allowed = {"histogram": [], "models": ["notices"], "board": ["notices", "histogram"]}
    for name in SOURCES:
        layer = name.split(".")[0]
        if layer in allowed:
            assert {used.split(".")[0] for used in imports(name)} <= {layer, *allowed[layer]}, name
        if layer != "models":
            assert not re.search(r"^\s*(import|from) mxnet", SOURCES[name], re.MULTILINE), name


def test_there_is_no_import_cycle():
    waiting = {name: imports(name) for name in SOURCES}
    assert waiting["log.callback"] >= {"watch.sampler", "models.gluon.estimator"}
    while free := {name for name, needs in waiting.items() if not needs}:
        waiting = {name: needs - free for name, needs in waiting.items() if name not in free}
    assert waiting == {}
