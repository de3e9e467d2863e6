"""Every node's output of an ONNX file, by way of onnxruntime."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np

from ..models.arrays import as_numpy
from ..notices import listed


def run_onnx(path: str, inputs: Sequence[Any]) -> dict[str, np.ndarray]:
    try:
        import onnx
        import onnxruntime
    except ImportError:
        raise ImportError('an .onnx file needs the extra: pip install ".[onnx]"') from None
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load(path)
    except DecodeError:
        raise ValueError(f"{path} is no ONNX file") from None
    graph = model.graph
    names = [name for node in graph.node for name in node.output if name]
    shown = {output.name for output in graph.output}
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in shown)
    stored = {each.name for each in graph.initializer}
    wanted = [each for each in graph.input if each.name not in stored]
    if len(wanted) != len(inputs):
        raise ValueError(
            f"{path} takes {listed([each.name for each in wanted])}, and got {len(inputs)} inputs"
        )
    types = (
        onnx.helper.tensor_dtype_to_np_dtype(each.type.tensor_type.elem_type) for each in wanted
    )
    feed = {each.name: as_numpy(x).astype(dtype) for each, x, dtype in zip(wanted, inputs, types)}
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    outputs = zip(names, session.run(names, feed))
    return {
        name: each
        for name, each in outputs
        if isinstance(each, np.ndarray) and each.dtype.kind in "biuf"
    }
