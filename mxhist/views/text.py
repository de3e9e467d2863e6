"""Tables for the terminal."""

from __future__ import annotations

import math
from typing import Any, Container, Iterable, Iterator, Mapping

from .check import FIGURES


def check_as_text(result: Mapping[str, list[dict[str, Any]]], encoding: str) -> str:
    levels = " ▁▂▃▄▅▆▇█" if encoding.lower().startswith("utf") else " .:-=+*#@"
    sections: dict[str, list[list[str]]] = {}
    for row in result["layers"]:
        heading = ["name", "step", *FIGURES, "min to max", ""]
        tallest = max(*row["bars"], 1)
        picture = "".join(levels[math.ceil(8 * bar / tallest)] for bar in row["bars"])
        notes = [f"{row[key]:.0%} {key}" for key in ("dead", "saturated") if row[key] is not None]
        notes += [f"{row['non_finite']:,} non-finite"] if row["non_finite"] else []
        figures = [figure(row[key]) for key in FIGURES]
        cells = [row["name"], str(row["step"]), *figures, f"|{picture}|", ", ".join(notes)]
        sections.setdefault(f"{source(row)}{row['kind']}s", [heading]).append(cells)

    lines = []
    for title, rows in sections.items():
        lines += [title, *aligned(rows, range(1, len(FIGURES) + 2)), ""]
    lines += [f"{source(gap)}{gap['message']}" for gap in result["unjudged"]]
    count = len(result["findings"])
    lines.append(f"{count} finding{'s' * (count > 1)}:" if count else "No findings.")
    lines += [f"  {source(each)}{each['message']}" for each in result["findings"]]
    return printable(lines)


def figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.3g}"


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
