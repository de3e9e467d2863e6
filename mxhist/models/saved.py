"""Parameter files, as Module and Gluon save them."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from typing import Any, Iterator

import mxnet as mx

from .memory import address_space


def load_parameters(path: str, stem: str) -> dict[str, Any]:
    """Return a `.params` file's arrays by name, or raise ValueError with a one-line cause.

    Arrays that were saved with no names are called after `stem`.
    """
    try:
        with _memory_limited(2 * os.path.getsize(path) + (1 << 30)):
            loaded = _load(path)
    except (mx.MXNetError, MemoryError, OSError, UnicodeError) as error:
        cause = str(error).strip().rpartition("\n")[2].rpartition(": ")[2]
        raise ValueError(f"not a sound parameter file ({cause})") from None
    if not isinstance(loaded, dict):
        return {stem if len(loaded) == 1 else f"{stem}/{i}": a for i, a in enumerate(loaded)}
    return {re.sub("^(arg|aux):", "", name): array for name, array in loaded.items()}


def _load(path: str) -> Any:
    try:
        return mx.nd.load(path)
    except mx.MXNetError as error:
        if "np_shape" not in str(error):
            raise
    with mx.util.np_shape(True):  # It was saved under `npx.set_np()`.
        loaded = mx.nd.load(path)
        if isinstance(loaded, dict):
            return {name: array.asnumpy() for name, array in loaded.items()}
        return [array.asnumpy() for array in loaded]


@contextlib.contextmanager
def _memory_limited(extra_bytes: int) -> Iterator[None]:
    """MXNet allocates whatever a damaged length field asks for, so make that fail at once."""
    if sys.platform != "linux":
        yield
        return
    import resource

    wanted = int(address_space()) + extra_bytes
    soft, hard = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (wanted if soft < 0 else min(wanted, soft), hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, (soft, hard))
