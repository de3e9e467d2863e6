"""This process's place among the workers of a distributed kvstore."""

from __future__ import annotations

import gc
import os
import sys
from typing import Any

_found: list[int] = []


def is_distributed(kvstore: Any) -> bool:
    return "dist" in getattr(kvstore, "type", "")


def rank(training: bool) -> int | None:
    """Return the worker's rank, 0 outside a distributed job, or None until the kvstore exists.

    Only a kvstore knows the rank, and most callbacks are given no way to one, so it is looked for
    among live objects. Once `training` is under way, no kvstore means that there won't be one.
    """
    if _found:
        return _found[0]
    if os.environ.get("DMLC_ROLE") != "worker":
        return 0
    if "mxnet" in sys.modules:
        kind = sys.modules["mxnet"].kv.KVStore
        stores = (each for each in gc.get_objects() if issubclass(type(each), kind))
        _found.extend(store.rank for store in stores if is_distributed(store))
    if training and not _found:
        _found.append(0)
    return _found[0] if _found else None
