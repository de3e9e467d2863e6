"""Folder names from users' text, and files that are replaced whole."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import uuid
from typing import Any, BinaryIO, Iterator

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://|(s3[an]?|gs|hdfs|https?):/")
_UNSAFE = re.compile(r"[\x00-\x1f\x7f\\\ud800-\udfff]|^\.{0,2}$|(?<=^projector_config)\.")
_LONGEST_PART = 200


def local_path(path: Any) -> str:
    """Return a str or Path as text, with `~` expanded. URLs are refused."""
    if not isinstance(path, (str, bytes, os.PathLike)):
        raise TypeError(f"expected a path, not {path!r}")
    text = os.fsdecode(path)
    if not text:
        raise ValueError("the path is empty; use '.' for the current folder")
    if _URL.match(text):
        raise ValueError(f"{text} is a URL; mxhist needs a local path, which you can sync to it")
    return os.path.expanduser(text)


def inner_path(text: str) -> str:
    """Return a relative path that stays inside its parent, and differs for different texts.

    Ordinary text is kept, slashes included. Text that has to change gets a short hash.
    """
    parts = [_UNSAFE.sub("_", part) for part in text.split("/")]
    path = "/".join(part.encode()[:_LONGEST_PART].decode(errors="ignore") for part in parts)
    if path == text:
        return path
    return f"{path}-{hashlib.sha256(text.encode(errors='surrogatepass')).hexdigest()[:8]}"


@contextlib.contextmanager
def replacing(path: str) -> Iterator[BinaryIO]:
    """Write a file that readers see either as it was or complete."""
    if os.path.exists(path) and not os.path.isfile(path):  # A device or a pipe, as /dev/stdout.
        with open(path, "wb") as file:
            yield file
        return
    folder = os.path.dirname(path) or "."
    os.makedirs(folder, exist_ok=True)
    temporary = os.path.join(folder, f".{uuid.uuid4().hex}.tmp")
    try:
        with open(temporary, "xb") as file:
            yield file
        os.replace(temporary, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(temporary)
