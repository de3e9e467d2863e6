"""Puts the text, the numbers, our script and Plotly into one file."""

from __future__ import annotations

import base64
import html
import json
import pathlib
import string
import zlib
from typing import Any, Iterator

import numpy as np

from ...stats.statistic import STATISTICS
from .gathering import Gathered, Model
from .thinning import BARS

_HERE = pathlib.Path(__file__).parent


class _Numbers:
    """All arrays, in one block that is compressed. The page refers to each by its place."""

    def __init__(self) -> None:
        self._bytes = bytearray()

    def add(self, values: Any, dtype: str) -> list[Any]:
        with np.errstate(over="ignore"):
            array = np.array(values, dtype).ravel()
        self._bytes += bytes(-len(self._bytes) % 8)
        self._bytes += array.tobytes()
        return [dtype, len(self._bytes) - array.nbytes, len(array)]

    def add_rounded(self, values: Any) -> list[Any]:
        """Three digits are all that is shown, and zeros compress well."""
        bits = np.array(values, "<f4").view("<u4")
        return self.add(((bits + 0x800) & 0xFFFFF000).view("<f4"), "<f4")

    def text(self) -> str:
        return base64.b64encode(zlib.compress(self._bytes)).decode()


def page(gathered: Gathered) -> str:
    from plotly.offline import get_plotlyjs

    numbers = _Numbers()
    charts = [
        {
            "title": title,
            "lines": [
                {"label": label, "points": numbers.add(line.points(), "<f8")}
                for label, line in lines.items()
            ],
        }
        for title, lines in gathered.charts.items()
    ]
    data = {
        "bars": BARS,
        "titles": {each.map: each.title for each in STATISTICS if each.map},
        "charts": charts,
        "models": [_described(model, numbers) for model in gathered.models],
        "findings": [
            {"label": label, "run": run, "step": f.step, "kind": f.kind, "name": f.name}
            for run, label, f in gathered.findings
        ],
    }
    return string.Template((_HERE / "page.html").read_text("utf-8")).substitute(
        title=html.escape(gathered.title),
        findings="\n".join(_findings(gathered)),
        thinned=" ".join(map(html.escape, _thinned(gathered))),
        data=json.dumps({**data, "numbers": numbers.text()}).replace("<", "\\u003c"),
        plotly=get_plotlyjs(),
        script="\n".join(
            (_HERE / name).read_text("utf-8") for name in ("shapes.js", "maps.js", "page.js")
        ),
    )


def _described(model: Model, numbers: _Numbers) -> dict[str, Any]:
    maps, shapes = {}, []
    for name, rows in model.maps.items():
        known = model.layers.get(
            "activation" if name in ("activation", "dead") else "parameter", {}
        )
        layers = [*filter(rows.__contains__, known), *(each for each in rows if each not in known)]
        roles = (getattr(known.get(each), "role", "") for each in layers)
        maps[name] = {
            "layers": layers,
            "minor": [int(role in ("bias", "scale", "statistic")) for role in roles],
            "values": numbers.add_rounded([rows[each] for each in layers]),
        }
    for (kind, name), each in model.shapes.items():
        each.finish()
        steps = numbers.add([row[0] for row in each.figures], "<f8")
        figures = numbers.add_rounded(np.clip([row[1:] for row in each.figures], -3e38, 3e38))
        shapes.append([kind, name, steps, figures, numbers.add(each.bars, "u1")])
    spans: dict[int, list[int]] = {}
    for step, column in model.columns.items():
        spans.setdefault(column, [step, step])[1] = step
    return {"label": model.label, "spans": list(spans.values()), "maps": maps, "shapes": shapes}


def _findings(gathered: Gathered) -> Iterator[str]:
    for number, (_, label, finding) in enumerate(gathered.findings):
        title = " — ".join(part.replace("_", " ") for part in (finding.kind, finding.cause) if part)
        pieces = html.escape(finding.message).split("`")
        message = "".join(f"<code>{p}</code>" if i % 2 else p for i, p in enumerate(pieces))
        heading = _heading(title, f"{label}, step {finding.step}")
        yield f'<li class="finding" data-finding="{number}">{heading}<br>{message}</li>'
    for label, message in gathered.judged:
        yield f'<li class="sound">{_heading("No findings", f"{label}. Judged: {message}.")}</li>'
    for label, message in gathered.gaps:
        yield f'<li class="gap">{html.escape(label)}: {html.escape(message)}</li>'


def _heading(title: str, where: str) -> str:
    return f'<b>{html.escape(title)}</b> <span class="where">{html.escape(where)}</span>'


def _thinned(gathered: Gathered) -> Iterator[str]:
    for model in gathered.models:
        columns, groups = (max(each.values()) + 1 for each in (model.columns, model.groups))
        if min(columns, groups) < len(model.steps):
            yield (
                f"{model.label} has {len(model.steps):,} samples, thinned to {columns} columns and "
                f"{groups} histograms for each tensor."
            )
    lines = [line for each in gathered.charts.values() for line in each.values()]
    if any(len(line.points()) < line.count for line in lines):
        yield "Long curves are thinned to the lowest and highest point of each stretch."
    yield "Thinning keeps the largest value, and any NaN or inf."
