"""How much memory a device has to spare."""

from __future__ import annotations

import ctypes
import math
import sys
from typing import Any

import mxnet as mx

_LITTLE = 1 << 20


def has_room(device: Any, size: int) -> bool:
    """Asking takes a small net about 4% of its step, so a little is taken for granted."""
    return size < _LITTLE or size <= free_bytes(device)


def free_bytes(device: Any) -> float:
    """Return the free memory, or infinity where it can't be told."""
    if device.device_type == "gpu":
        return mx.context.gpu_memory_info(device.device_id)[0]
    if sys.platform != "linux":
        return math.inf
    import resource

    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    available = _bytes_in("/proc/meminfo", "MemAvailable")
    return available if limit < 0 else min(available, limit - address_space())


def return_freed_memory() -> None:
    """glibc keeps freed blocks for later, and blocks of other sizes would come on top of them."""
    if sys.platform == "linux":
        getattr(ctypes.CDLL(None), "malloc_trim", int)(0)


def address_space() -> float:
    return _bytes_in("/proc/self/status", "VmSize")


def _bytes_in(path: str, field: str) -> float:
    with open(path) as lines:
        sizes = (int(line.split()[1]) * 1024 for line in lines if line.startswith(field))
        return next(sizes, math.inf)
