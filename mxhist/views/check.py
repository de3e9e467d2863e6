"""What `mxhist check` prints."""

from __future__ import annotations

import dataclasses
import math
from typing import Any, Iterator, Mapping

import numpy as np

from ..board.reader import Run
from ..health.symptoms import Checkup
from ..histogram.running import shared_out
from ..histogram.value import Histogram
from ..stats.history import latest_attempt, snapshots_in, split_tag

_BARS = 20
_FIGURES = ("mean", "std", "min", "max")
_KINDS = ("parameter", "gradient", "activation", "histogram")


def build(runs: Mapping[str, Run]) -> dict[str, list[dict[str, Any]]]:
    """Return the findings and the latest histogram of each layer, as plain JSON values."""
    findings, layers = [], []
    for name, run in runs.items():
        for prefix, snapshots in snapshots_in(run).items():
            checkup = Checkup()
            for finding in (found for snapshot in snapshots for found in checkup.add(snapshot)):
                findings.append({**dataclasses.asdict(finding), "run": name, "prefix": prefix})
        rows = sorted(_layers(run), key=lambda row: (row["prefix"], _KINDS.index(row["kind"])))
        layers += [{"run": name, **row} for row in rows]
    return {"findings": list(map(_finite, findings)), "layers": list(map(_finite, layers))}


def as_text(result: Mapping[str, list[dict[str, Any]]], encoding: str) -> str:
    levels = " ▁▂▃▄▅▆▇█" if encoding.lower().startswith("utf") else " .:-=+*#@"
    sections: dict[str, list[list[str]]] = {}
    for row in result["layers"]:
        heading = ["name", "step", *_FIGURES, "min to max", ""]
        tallest = max(row["bars"])
        picture = "".join(levels[math.ceil(8 * bar / tallest)] for bar in row["bars"])
        notes = [f"{row[key]:.0%} {key}" for key in ("dead", "saturated") if row[key] is not None]
        notes += [f"{row['non_finite']:,} non-finite"] if row["non_finite"] else []
        figures = ["-" if row[key] is None else f"{row[key]:.3g}" for key in _FIGURES]
        cells = [row["name"], str(row["step"]), *figures, f"|{picture}|", ", ".join(notes)]
        sections.setdefault(f"{_source(row)}{row['kind']}s", [heading]).append(cells)

    lines = [line for title, rows in sections.items() for line in (title, *_aligned(rows), "")]
    count = len(result["findings"])
    lines += [] if sections else ["The log holds no histograms."]
    lines.append(f"{count} finding{'s' * (count > 1)}:" if count else "No findings.")
    lines += [f"  {_source(each)}{each['message']}" for each in result["findings"]]
    # Tags in other tools' files can hold anything, and must not drive the terminal.
    return "\n".join("".join(c if c.isprintable() else "?" for c in line) for line in lines)


def _layers(run: Run) -> Iterator[dict[str, Any]]:
    latest = {tag: (step, value) for tag, step, value in latest_attempt(run)}
    for tag, (step, histogram) in latest.items():
        if isinstance(histogram, Histogram) and histogram.count:
            prefix, family, name = split_tag(tag)
            row = {"tag": tag, "prefix": prefix, "name": name, "step": step}
            row["kind"] = family.split("_")[0] if family.endswith("_histogram") else "histogram"
            row.update({key: getattr(histogram, key) for key in ("count", *_FIGURES, "non_finite")})
            for share in ("dead", "saturated"):
                its_tag = tag.replace("activation_histogram/", f"activation_{share}/", 1)
                row[share] = latest.get(its_tag, (0, None))[1] if its_tag != tag else None
            yield {**row, "bars": _bars(histogram)}


def _bars(histogram: Histogram) -> list[int]:
    low, high = histogram.edges[[0, -1]].tolist()
    if not 0 < high - low < math.inf:
        return [histogram.count * (bar == _BARS // 2) for bar in range(_BARS)]
    return shared_out(histogram, np.linspace(low, high, _BARS + 1)).clip(0).tolist()


def _aligned(rows: list[list[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    for row in rows:
        cells = [
            cell.rjust(width) if 0 < column <= len(_FIGURES) + 1 else cell.ljust(width)
            for column, (cell, width) in enumerate(zip(row, widths))
        ]
        yield ("  " + "  ".join(cells)).rstrip()


def _source(row: Mapping[str, Any]) -> str:
    return "".join(f"{part}: " for part in (row["run"], row["prefix"]) if part not in (".", ""))


def _finite(row: dict[str, Any]) -> dict[str, Any]:
    """JSON has no NaN."""
    return {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in row.items()}
