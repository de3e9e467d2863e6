"""The embedding projector's files: vectors, labels, a sprite, and the config that lists them."""

from __future__ import annotations

import contextlib
import os
import re
import threading
from typing import Any, Iterable, Sequence

import numpy as np
from google.protobuf.text_encoding import CEscape

from . import images
from .paths import inner_path, replacing

_CONFIG = "projector_config.pbtxt"
_BREAKS = re.compile(r"[\t\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")
_ENTRY_START = re.compile(r"^(?=embeddings\b)", re.MULTILINE)
_config_lock = threading.Lock()


def save(
    logdir: str,
    name: str,
    vectors: np.ndarray,
    labels: Sequence[Any] | None,
    thumbnails: np.ndarray | None,
) -> None:
    """Write one embedding, in place of any earlier one of that name. `thumbnails` is NCHW."""
    rows = None if labels is None else _label_rows(labels, len(vectors))
    if thumbnails is not None and len(thumbnails) != len(vectors):
        raise ValueError(f"there are {len(thumbnails)} images for {len(vectors)} points")

    folder = inner_path(name)
    vectors_path, labels_path, sprite_path = (
        f"{folder}/{file}" for file in ("tensors.tsv", "metadata.tsv", "sprite.png")
    )
    entry = [f"tensor_name: {_quoted(name)}", f"tensor_path: {_quoted(vectors_path)}"]
    _write_table(os.path.join(logdir, vectors_path), (map(str, v.tolist()) for v in vectors))
    if rows is not None:
        _write_table(os.path.join(logdir, labels_path), rows)
        entry.append(f"metadata_path: {_quoted(labels_path)}")
    if thumbnails is not None:
        sprite = images.grid(images.as_bytes(thumbnails), 1, padding=0, fill=0, square=True)
        with replacing(os.path.join(logdir, sprite_path)) as file:
            file.write(images.png(sprite))
        sizes = [f"single_image_dim: {thumbnails.shape[axis]}" for axis in (3, 2)]
        entry += ["sprite {", f"image_path: {_quoted(sprite_path)}", *sizes, "}"]
    _put_entry(os.path.join(logdir, _CONFIG), entry)

    for path, content in ((labels_path, rows), (sprite_path, thumbnails)):
        if content is None:
            with contextlib.suppress(FileNotFoundError):
                os.remove(os.path.join(logdir, path))


def _label_rows(labels: Sequence[Any], points: int) -> list[list[str]]:
    """The projector expects a header if, and only if, there are several columns."""
    is_table = len(labels) > 0 and all(isinstance(r, (list, tuple, np.ndarray)) for r in labels)
    rows = [[_cell(cell) for cell in (row if is_table else [row])] for row in labels]
    widths = {len(row) for row in rows}
    if len(widths) > 1 or 0 in widths:
        raise ValueError("every row of labels must have the same number of columns")
    if is_table and len(rows) == points + 1:
        return rows if len(rows[0]) > 1 else rows[1:]
    if len(rows) != points:
        raise ValueError(f"there are {len(rows)} labels for {points} points")
    if len(rows[0]) == 1:
        return rows
    return [[f"label_{column}" for column in range(len(rows[0]))], *rows]


def _cell(label: Any) -> str:
    text = _BREAKS.sub(" ", str(label))
    return text if text.replace("\ufeff", "").strip() else "(blank)"  # Blank lines are skipped.


def _write_table(path: str, rows: Iterable[Iterable[str]]) -> None:
    with replacing(path) as file:
        for row in rows:
            file.write("\t".join(row).encode(errors="replace") + b"\n")


def _put_entry(path: str, fields: list[str]) -> None:
    with _config_lock:
        try:
            with open(path, encoding="utf-8") as existing:
                entries = _ENTRY_START.split(existing.read())
        except FileNotFoundError:
            entries = []
        others = [e for e in entries if fields[0] not in map(str.strip, e.splitlines())]
        with replacing(path) as file:
            file.write("".join(others).encode())
            file.write("\n".join(["embeddings {", *fields, "}", ""]).encode())


def _quoted(text: str) -> str:
    return f'"{CEscape(text.encode(errors="replace"), as_utf8=False)}"'
