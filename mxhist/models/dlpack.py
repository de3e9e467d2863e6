"""A NumPy view of an NDArray's memory, through DLPack, whose Python protocol MXNet predates."""

from __future__ import annotations

import ctypes
import sys
from typing import Any

import numpy as np

_HOST_DEVICES = (1, 3)  # The CPU, and its pinned memory.
_NAME = b"dltensor"
_new_capsule = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)(("PyCapsule_New", ctypes.pythonapi))


class _Tensor(ctypes.Structure):
    """The beginning of a DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int),
        ("device_number", ctypes.c_int),
        ("dimensions", ctypes.c_int),
        ("type_code", ctypes.c_uint8),  # 0 to 2 are signed, unsigned and floating point.
        ("bits", ctypes.c_uint8),
    )

    def __dlpack__(self, stream: None = None) -> Any:
        return _new_capsule(ctypes.addressof(self), _NAME, None)  # NumPy frees the tensor.


def view(array: Any) -> np.ndarray | None:
    """Return None for an array on a GPU, in a layout of MKLDNN's, or of a type that NumPy lacks."""
    library, address = sys.modules["mxnet"].base._LIB, ctypes.c_void_p()
    if library.MXNDArrayToDLPack(array.handle, ctypes.byref(address)) or not address.value:
        return None
    tensor = _Tensor.from_address(address.value)
    if (
        tensor.data
        and tensor.device in _HOST_DEVICES
        and tensor.type_code <= 2
        and tensor.bits >= 8
    ):
        return np.from_dlpack(tensor)
    library.MXNDArrayCallDLPackDeleter(address)
    return None
