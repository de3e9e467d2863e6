"""`capture`: each layer's output for one inference pass."""

from __future__ import annotations

from typing import Any, Mapping, Tuple, Union

import numpy as np

from ..arguments import Array, Block, Module, NDArray, NodeNames, Symbol
from ..models import supported_mxnet
from ..notices import Notices
from ..selection import Names, Selection

Checkpoint = Tuple[Symbol, Mapping[str, NDArray], Mapping[str, NDArray]]
Capturable = Union[Block, Module, Checkpoint]


def capture(
    model: Capturable, *inputs: Array, node_names: NodeNames = None
) -> dict[str, np.ndarray]:
    """Return each layer's output, in network order and under the names that `watch` uses.

    The model is left as it was. A layer that runs again gets `_2`, `_3` and so on.

    Args:
        model: A Gluon block, a Module, or `(symbol, arg, aux)`.
        inputs: Its data, as NDArrays or NumPy arrays.
        node_names: Names, globs, compiled regexes or predicates. None selects all.

    Example:
        outputs = mxhist.capture(net, images, node_names="features.*")
    """
    selection = Selection(node_names)
    found = captured(model, inputs, selection)
    return {each.names.name: each.values for each in found}


def captured(model: Any, inputs: Any, selection: Selection) -> list[Any]:
    if not inputs:
        raise TypeError("the model needs at least one input")
    if supported_mxnet() is None:
        raise TypeError(f"expected a model of MXNet's, not {type(model).__name__}")
    from ..models.inference import run_once

    notices = Notices()
    found, known = run_once(model, inputs, selection, notices)
    selection.warn_of_unmatched(known, notices)
    taken = {each.names.name for each in found}
    calls: dict[str, int] = {}
    for at, each in enumerate(found):
        name = each.names.name
        if name in calls:
            while (numbered := f"{name}_{calls[name]}") in taken:
                calls[name] += 1
            taken.add(numbered)
            found[at] = each._replace(
                names=Names(numbered),
                operators=tuple(f"{op}_{calls[name]}" for op in each.operators),
            )
        calls.setdefault(name, 2)
    return found
