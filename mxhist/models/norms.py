"""The squared norm of each gradient of an update, at the least cost to the loop."""

from __future__ import annotations

import collections
import math
from typing import Any, Mapping

import numpy as np

from .arrays import as_numpy, classic, dtype_name
from .values import Gradient

#: From this size on, mxhist's kernel beats MXNet's operator on a CPU by more than the wait costs.
_LARGE = 1 << 20


def is_on_host(array: Any) -> bool:
    return array.context.device_type != "gpu"


class Norms:
    """Sums that are known already, or that a device is still working on."""

    def __init__(
        self, gradients: Mapping[str, Gradient], sums: Any, order: list[int] | None
    ) -> None:
        self.names = list(gradients)
        self.scales = np.array([each.scale for each in gradients.values()])
        self._sums, self._order = sums, order

    @property
    def is_exact(self) -> bool:
        """A device sums in float32, so its inf may only be a sum that has overflowed."""
        return self._order is None

    def squares(self) -> np.ndarray:
        """Wait for the sums, and return them in the order of `names`."""
        if self._order is None:
            return self._sums * self.scales**2
        squares = np.empty(len(self.names))
        squares[self._order] = as_numpy(self._sums)
        return squares * self.scales**2


class Reducer:
    """Remembers what it has learnt of one set of arrays, since asking MXNet takes time."""

    def __init__(self) -> None:
        self._arrays: list[Any] = []
        self._groups: dict[str, list[int]] = {}
        self._is_large = False
        self.is_on_host = True

    def reduce(
        self, gradients: Mapping[str, Gradient], must_wait: bool, has_kvstore: bool
    ) -> Norms:
        """Without `must_wait`, neither a GPU nor a kvstore is waited for."""
        each = list(gradients.values())
        self._learn([gradient.array for gradient in each])
        if not each or (self.is_on_host and (must_wait or (self._is_large and not has_kvstore))):
            # Last layers first: their gradients are ready while MXNet still computes the others.
            sums = [Gradient(g.arrays, 1.0).moments().squared_norm for g in reversed(each)]
            return Norms(gradients, np.array(sums[::-1]), None)
        order = [index for group in self._groups.values() for index in group]
        return Norms(gradients, self._queue(each), order)

    def _learn(self, arrays: list[Any]) -> None:
        if list(map(id, arrays)) != list(map(id, self._arrays)):
            self._arrays, self._groups = arrays, collections.defaultdict(list)
            for index, array in enumerate(arrays):
                kind = dtype_name(array) if array.stype == "default" else "sparse"
                self._groups[f"{kind} on {array.context}"].append(index)
            dense = (array for array in arrays if array.stype == "default")
            self._is_large = sum(math.prod(array.shape) for array in dense) >= _LARGE
            self.is_on_host = all(map(is_on_host, arrays))

    def _queue(self, gradients: list[Gradient]) -> Any:
        import mxnet as mx

        parts = []
        with mx.autograd.pause():
            for kind, indices in self._groups.items():  # An operator takes one type at a time.
                totals = [_total(gradients[index].arrays, kind) for index in indices]
                if kind.startswith("sparse"):
                    parts += [each.norm().square().astype("float32").reshape(1) for each in totals]
                else:
                    parts.append(mx.nd.multi_sum_sq(*totals, num_arrays=len(totals)))
            if len(parts) == 1:
                return parts[0]
            return mx.nd.concat(*(part.as_in_context(parts[0].context) for part in parts), dim=0)


def _total(arrays: Any, kind: str) -> Any:
    import mxnet as mx

    first = classic(arrays[0])
    if "float16" in kind:  # The operator would square them in their own type.
        arrays = [classic(array).astype("float32") for array in arrays]
    if len(arrays) == 1:
        return classic(arrays[0])
    return mx.nd.add_n(*(classic(array).as_in_context(first.context) for array in arrays))
