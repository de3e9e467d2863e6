"""Event files that take whole records or nothing, shared by the writers of one process."""

from __future__ import annotations

import contextlib
import os
import socket
import threading
import time
import weakref
from typing import Callable

from ..notices import logger
from . import events

_MOST_OPEN = 64  # There may be thousands of stages, and a process gets about 1,000 descriptors.

_lock = threading.RLock()  # Reentrant, because a signal handler may log.
_shared: weakref.WeakValueDictionary[tuple[str, str], EventFile] = weakref.WeakValueDictionary()
_open: weakref.WeakKeyDictionary[EventFile, None] = weakref.WeakKeyDictionary()


class EventFile:
    """The file that this process appends to in one folder. It closes with its last reference."""

    def __init__(self, folder: str, suffix: str) -> None:
        self._folder, self._suffix = folder, suffix
        self._path: str | None = None
        self._descriptor: int | None = None

    @classmethod
    def shared(cls, folder: str, suffix: str) -> EventFile:
        key = (os.path.realpath(folder), suffix)
        with _lock:
            file = _shared.get(key) or _shared.setdefault(key, cls(*key))
            file.append(b"")
        return file

    def append(self, records: bytes) -> None:
        """Hand `records` to the operating system, or raise and leave the file as it was."""
        with _lock:
            descriptor = self._descriptor if self._descriptor is not None else self._reopen()
            status = os.fstat(descriptor)
            if not status.st_nlink:
                self._release()
                descriptor = self._reopen()
                status = os.fstat(descriptor)
            if not status.st_size:
                records = events.file_header(time.time()) + records
            try:
                written = os.write(descriptor, records)
                while written < len(records):  # The next attempt raises the cause.
                    written += os.write(descriptor, records[written:])
            except BaseException as error:
                self._cut_back(descriptor, status.st_size)
                if isinstance(error, OSError):
                    error.filename = self._path
                raise

    def _cut_back(self, descriptor: int, size: int) -> None:
        try:
            os.ftruncate(descriptor, size)
            if not size and self._path is not None:  # Or a full disk would fill with empty files.
                os.remove(self._path)
                self._forget()
        except OSError:  # Half a record would hide all that follows it, so start afresh.
            self._forget()

    def _reopen(self) -> int:
        flags = os.O_WRONLY | os.O_APPEND | getattr(os, "O_BINARY", 0)
        if len(_open) >= _MOST_OPEN:
            next(iter(_open))._release()
        if self._path is not None and not os.path.exists(self._path):
            logger.warning("mxhist: %s was deleted; logging goes on in a new file", self._path)
            self._path = None
        if self._path is None:
            os.makedirs(self._folder, exist_ok=True)
            path = self._new_path()
            self._descriptor = os.open(path, flags | os.O_CREAT | os.O_EXCL, 0o666)
            self._path = path
        else:
            self._descriptor = os.open(self._path, flags)
        _open[self] = None
        return self._descriptor

    def _new_path(self) -> str:
        # TensorBoard reads files in the order of their names, so the time needs its fraction.
        while True:
            seconds, fraction = divmod(time.time_ns(), 10**9)
            writer = f"{socket.gethostname()}.{os.getpid()}{self._suffix}"
            name = f"events.out.tfevents.{seconds}.{fraction:09d}.{writer}"
            if not os.path.exists(path := os.path.join(self._folder, name)):
                return path

    def _release(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        _open.pop(self, None)
        if descriptor is not None:
            with contextlib.suppress(OSError):
                os.close(descriptor)

    def _forget(self) -> None:
        self._release()
        self._path = None

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        # `close` is bound early, because this may run while the interpreter shuts down.
        if self._descriptor is not None:
            close(self._descriptor)


def _start_afresh_in_child() -> None:
    global _lock
    _lock = threading.RLock()
    for file in list(_shared.values()):
        file._forget()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh_in_child)
