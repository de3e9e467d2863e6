"""Tables for the terminal."""

from __future__ import annotations

import math
from typing import Any, Container, Iterable, Iterator, Mapping

from ..health.coverage import counted
from ..notices import listed
from .check import FIGURES
from .precision import FATES

_RANKED, _JUDGED = 15, 6


def check_as_text(result: Mapping[str, list[dict[str, Any]]], encoding: str) -> str:
    levels = " ▁▂▃▄▅▆▇█" if encoding.lower().startswith("utf") else " .:-=+*#@"
    sections: dict[str, list[list[str]]] = {}
    for row in [] if "precision" in result else result["layers"]:
        heading = ["name", "step", *FIGURES, "min to max", ""]
        tallest = max(*row["bars"], 1)
        picture = "".join(levels[math.ceil(8 * bar / tallest)] for bar in row["bars"])
        notes = [f"{row[key]:.0%} {key}" for key in ("dead", "saturated") if row[key] is not None]
        notes += [f"{row['non_finite']:,} non-finite"] if row["non_finite"] else []
        figures = [figure(row[key]) for key in FIGURES]
        cells = [row["name"], str(row["step"]), *figures, f"|{picture}|", ", ".join(notes)]
        sections.setdefault(f"{source(row)}{row['kind']}s", [heading]).append(cells)
    for row in result["metrics"]:
        cells = [
            row["name"],
            str(row["step"]),
            "non-finite" if row["value"] is None else f"{row['value']:.5g}",
        ]
        sections.setdefault(f"{source(row)}metrics", [["name", "step", "value"]]).append(cells)

    lines = []
    for title, rows in sections.items():
        lines += [title, *aligned(rows, range(1, len(FIGURES) + 2)), ""]
    for model in result.get("precision", ()):
        lines += [*_precision_lines(model), ""]
    lines += [f"{source(each)}Frozen: {listed(each['names'])}." for each in result["frozen"]]
    return printable([*lines, *gap_lines(result), *verdict_lines(result)])


def verdict_lines(result: Mapping[str, list[dict[str, Any]]]) -> list[str]:
    findings, judged = result["findings"], result["judged"]
    if findings:
        lines = [f"{counted(len(findings), 'finding')}:"]
        for each in findings:
            ending = "" if each["until"] is None else f" It had ended by step {each['until']}."
            lines.append(f"  {source(each)}{each['message']}{ending}")
    elif judged:
        parts = [source(each) + each["message"] for each in judged]
        rest = f"; and {len(parts) - _JUDGED} more" if len(parts) > _JUDGED else ""
        lines = [f"No findings. Judged: {'; '.join(parts[:_JUDGED])}{rest}."]
    else:
        lines = ["Nothing could be judged."]
    return lines


def gap_lines(result: Mapping[str, list[dict[str, Any]]]) -> list[str]:
    return [source(gap) + gap["message"] for gap in result["unjudged"]]


def _precision_lines(model: Mapping[str, Any]) -> Iterator[str]:
    def share(low: float, high: float) -> str:
        ends = dict.fromkeys(
            f"{100 * each:.2g}%" if each < 0.995 else "100%" for each in (low, high)
        )
        return " to ".join(ends) if high else "-"

    rows = [[t["kind"], t["name"], *(share(*t[fate]) for fate in FATES)] for t in model["tensors"]]
    yield f"{source(model)}In {model['dtype']}" + (
        ":" if rows else ", all values keep their range."
    )
    yield from aligned([["kind", "name", *FATES], *rows], range(2, 5)) if rows else ()
    if model["loss_scale"] is not None:
        yield f"Suggested loss scale: {model['loss_scale']:.10g}, for the batch's mean loss."


def diff_as_text(result: Mapping[str, Any], encoding: str) -> str:
    first, lines = result["first"], []
    if first is None:
        lines.append(f"What both runs have logged is the same, up to step {result['last_step']}.")
    else:
        what = first["kind"].replace("_", " ")
        lines.append(
            f"{source(first)}They part at step {first['step']}, in the {what} `{first['name']}`."
        )
        for what, differed in result["differed"].items():
            verdict = {None: "were not logged in both", False: "were the same", True: "differed"}[
                differed
            ]
            since = (
                f", from step {result['differed_from'][what]} on"
                if differed and what != "initial_weights"
                else ""
            )
            lines.append(f"  The {what.replace('_', ' ')} {verdict}{since}.")
    moved = [row for row in result["layers"] if row["distance"] != 0][:_RANKED]
    rows = [
        [
            source(r) + r["name"],
            r["kind"],
            str(r["step"]),
            figure(r["distance"], "non-finite"),
            figure(r["size_a"]),
            figure(r["size_b"]),
        ]
        for r in moved
    ]
    if rows:
        heading = ["name", "kind", "step", "distance", "size in A", "size in B"]
        lines += ["", "Furthest apart:", *aligned([heading, *rows], range(2, 6))]
    for side in "ab":
        if names := list(
            dict.fromkeys(source(each) + each["name"] for each in result[f"only_in_{side}"])
        ):
            lines += ["", f"Only in {side.upper()}: {listed(names, 20)}"]
    return printable(lines)


def figure(value: float | None, missing: str = "-") -> str:
    return missing if value is None else f"{value:.3g}"


def aligned(rows: list[list[str]], numeric: Container[int]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    for row in rows:
        cells = [
            cell.rjust(width) if column in numeric else cell.ljust(width)
            for column, (cell, width) in enumerate(zip(row, widths))
        ]
        yield ("  " + "  ".join(cells)).rstrip()


def source(row: Mapping[str, Any]) -> str:
    parts = (row["run"], row.get("prefix"))
    return "".join(f"{part}: " for part in parts if part and part != ".")


def printable(lines: Iterable[str]) -> str:
    """Tags in other tools' files can hold anything, and must not drive the terminal."""
    return "\n".join("".join(c if c.isprintable() else "?" for c in line) for line in lines)
