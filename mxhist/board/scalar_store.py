"""The scalars that `export_scalars` needs, kept on disk so that memory stays flat."""

from __future__ import annotations

import array
import collections
import contextlib
import json
import os
import struct
import tempfile
import threading
import weakref
from typing import BinaryIO, Iterator

_POINT = struct.Struct("<dqd")
_BLOCK = 256 * _POINT.size
_NO_STEP = -(1 << 63)


class ScalarStore:
    """Each key's points gather in a small buffer, and full blocks go to a nameless file."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._recent: dict[str, bytearray] = collections.defaultdict(bytearray)
        self._offsets: dict[str, array.array] = collections.defaultdict(lambda: array.array("q"))
        self._file: BinaryIO | None = None
        self._lock = threading.RLock()
        self._pid = os.getpid()

    def add(self, key: str, time: float, step: int | None, value: float) -> None:
        recent = self._recent[key]
        recent += _POINT.pack(time, _NO_STEP if step is None else step, value)
        if len(recent) >= _BLOCK:
            with self._own_lock(), contextlib.suppress(OSError):  # They wait until there is room.
                self._spill(key)

    def export(self, out: BinaryIO) -> None:
        """Write `{key: [[time, step, value], ...]}` as JSON."""
        with self._own_lock():
            out.write(b"{")
            for number, key in enumerate(list(self._recent)):
                out.write(f"{', ' * bool(number)}{json.dumps(key)}: [".encode())
                for index, block in enumerate(self._blocks(key)):
                    points = _POINT.iter_unpack(block)
                    rows = [(t, None if step == _NO_STEP else step, v) for t, step, v in points]
                    out.write(f"{', ' * bool(index)}{json.dumps(rows)[1:-1]}".encode())
                out.write(b"]")
            out.write(b"}")

    def _own_lock(self) -> threading.RLock:
        if self._pid != os.getpid():  # The file and its position belong to the parent process.
            self._pid, self._lock, self._file = os.getpid(), threading.RLock(), None
            self._offsets.clear()
        return self._lock

    def _spill(self, key: str) -> None:
        if self._file is None:
            self._file = tempfile.TemporaryFile(buffering=0, dir=self._folder)  # noqa: SIM115
            weakref.finalize(self, self._file.close).atexit = False
        recent = self._recent[key]
        while len(recent) >= _BLOCK:
            offset = self._file.seek(0, os.SEEK_END)
            if self._file.write(recent[:_BLOCK]) != _BLOCK:
                return
            self._offsets[key].append(offset)
            del recent[:_BLOCK]

    def _blocks(self, key: str) -> Iterator[bytes]:
        if self._file is not None:
            for offset in self._offsets[key]:
                self._file.seek(offset)
                yield self._file.read(_BLOCK)
        if self._recent[key]:
            yield bytes(self._recent[key])
