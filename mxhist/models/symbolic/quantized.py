"""MXNet's int8 graphs, in terms of the float32 graphs that they were made from."""

from __future__ import annotations

import re
from typing import Any, Iterator, Mapping

import mxnet as mx
import numpy as np

from ...selection import Names, Selection
from ..arrays import as_numpy
from ..interface import Layer
from .graph import Graph, NodeOutput, forward_only

_AFFIXES = re.compile("^(quantized_|requantize_)|_dequantize$")
_QUANTIZER = re.compile("_contrib_quantize(_.*)?")


def is_quantized(graph: Graph) -> bool:
    return any("quantize" in node["op"] for node in graph.nodes)


def real_values(
    graph: Graph,
    layers: Mapping[NodeOutput, Layer],
    values: Mapping[NodeOutput, Any],
    selection: Selection,
) -> Iterator[tuple[str, np.ndarray, tuple[str, ...]]]:
    """Yield each layer's name, its output, and its operators' names before any fusion.

    An int8 layer comes once, dequantized, under the name that it had in float32.
    """
    found: dict[Any, tuple[str, np.ndarray, tuple[str, ...]]] = {}
    for (index, output), layer in layers.items():
        node, is_int8 = graph.nodes[index], _is_int8(graph.nodes[index])
        if is_int8 and (output or _QUANTIZER.fullmatch(node["op"])):
            continue  # A range, or the input of an int8 layer.
        names = Names(_AFFIXES.sub("", node["name"])) if is_int8 else layer.names
        if names in selection:
            array = np.array(as_numpy(values[index, output]))
            if is_int8 and array.dtype.kind in "iu":
                array = _dequantized(array, values[index, 1], values[index, 2])
            # An int8 layer's later operators only convert its output, and replace it here.
            key = names.name if is_int8 else (index, output)
            operators = _fused_operators(node) or (found[key][2] if key in found else ())
            found[key] = (names.name, array, operators)
    yield from found.values()


def _is_int8(node: Mapping[str, Any]) -> bool:
    return "quantize" in node["op"] or node.get("attrs", {}).get("quantized", "").lower() == "true"


def _dequantized(array: np.ndarray, low: Any, high: Any) -> np.ndarray:
    reach = max(abs(as_numpy(end).item()) for end in (low, high))
    return (array * (reach / np.iinfo(array.dtype).max)).astype(np.float32)


def _fused_operators(node: Mapping[str, Any]) -> tuple[str, ...]:
    subgraphs = node.get("subgraphs", ()) if node["op"].startswith("_sg_") else ()
    return tuple(each["name"] for inner in subgraphs for each in inner["nodes"][-1:])


def fed_with(
    graph: Graph, arrays: Mapping[str, Any], given: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Return what the operators named in `given` compute, if each is fed the others' `given`."""
    nodes = [dict(node) for node in graph.nodes]
    chosen = [
        i for i, node in enumerate(nodes) if node["name"] in given and not graph.is_variable(i)
    ]
    stand_ins = {index: len(nodes) + number for number, index in enumerate(chosen)}
    for node in nodes:
        node["inputs"] = [
            [stand_ins[e[0]], 0, 0] if e[0] in stand_ins and not e[1] else e for e in node["inputs"]
        ]
    nodes += [{"op": "null", "name": f"mxhist_given{index}", "inputs": []} for index in chosen]
    device = next(iter(arrays.values())).context
    extra = {f"mxhist_given{i}": mx.nd.array(given[nodes[i]["name"]], device) for i in chosen}
    symbol = graph.rebuilt(nodes, [(index, 0) for index in chosen])
    with mx.autograd.pause():
        outputs = forward_only(symbol)({**arrays, **extra})
    return {nodes[i]["name"]: as_numpy(out).copy() for i, out in zip(chosen, outputs)}
