"""How much memory a hybridized block's step takes, as far as MXNet can infer its shapes."""

from __future__ import annotations

import math
import warnings
from typing import Any, Sequence

import mxnet as mx
import numpy as np

from ..memory import is_gpu
from ..symbolic.graph import Graph, NodeOutput
from ..values import Values

#: Values take at least this, since narrower types are often computed or read as float32.
_LEAST_VALUE_BYTES = 4
#: A step may yet allocate each parameter's gradient, and an optimizer's state or a sample's copy.
_ARRAYS_FOR_EACH_PARAMETER = 2


class Footprint:
    """The sizes of all operators' outputs, for inputs of one set of shapes."""

    def __init__(self, block: Any, graph: Graph, inputs: Sequence[Any]) -> None:
        self._input_shapes = [array.shape for array in inputs]
        known, value_bytes, self._devices = {}, _LEAST_VALUE_BYTES, 1
        self._parameter_bytes = 0
        for name, (is_input, which) in zip(graph.symbol.list_inputs(), block._cached_op_args):
            array = inputs[which] if is_input else which.list_data()[0]
            known[name] = array.shape
            if np.dtype(array.dtype).kind == "f":
                value_bytes = max(value_bytes, np.dtype(array.dtype).itemsize)
            if not is_input:
                self._devices = len(which.list_ctx())
                self._parameter_bytes += Values(array).size_in_bytes()
        entries = [entry for entry in graph.outputs if not graph.is_variable(entry[0])]
        shapes = _infer_shapes(mx.sym.Group([graph.inner(entry) for entry in entries]), known)
        sizes = {entry: _size(shape) for entry, shape in zip(entries, shapes)}
        #: Whether some shapes depend on the values, as after `boolean_mask`.
        self.is_dynamic = None in sizes.values()
        # Such outputs are mostly selections from others, so the largest stands in for them.
        largest = max(filter(None, sizes.values()), default=0)
        self._bytes = {e: value_bytes * (largest if n is None else n) for e, n in sizes.items()}

    def is_for(self, inputs: Sequence[Any]) -> bool:
        return self._input_shapes == [array.shape for array in inputs]

    def of_sampled_step(self, copied: Sequence[NodeOutput], device: Any) -> int:
        """Return what the step allocates if MXNet reuses no buffer, with the copies."""
        outputs = sum(self._bytes.values())
        for_training = 0
        if mx.autograd.is_recording():  # Each output gets a gradient.
            for_training = outputs + _ARRAYS_FOR_EACH_PARAMETER * self._parameter_bytes
        copies = sum(self._bytes.get(entry, 0) for entry in copied)
        sharers = 1 if is_gpu(device) else self._devices  # CPU contexts have one memory.
        return sharers * (outputs + for_training + copies)


def _infer_shapes(symbol: Any, known: dict[str, tuple[int, ...]]) -> list[Any]:
    used = set(symbol.list_inputs())
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            given = {name: shape for name, shape in known.items() if name in used}
            return symbol.infer_shape_partial(**given)[1] or []
    except mx.MXNetError:  # The call itself will say what is wrong with its inputs.
        return []


def _size(shape: tuple[int, ...] | None) -> int | None:
    """Return None for an unknown shape, which MXNet's two modes write differently."""
    if mx.is_np_shape():
        return None if shape is None or -1 in shape else math.prod(shape)
    return math.prod(shape) if shape and 0 not in shape else None
