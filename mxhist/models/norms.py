"""The squared norm of each gradient of an update, at the least cost to the loop."""

from __future__ import annotations

import collections
import math
from typing import Any, Mapping

from .arrays import as_numpy, classic, dtype_name
from .values import Gradient

#: From this size on, mxhist's kernel beats MXNet's operator on a CPU by more than the wait costs.
_LARGE = 1 << 20


def is_on_host(array: Any) -> bool:
    return array.context.device_type != "gpu"


class Norms:
    """Sums of squares that are known already, or that a device is still working on."""

    def __init__(self, scales: dict[str, float], sums: Any, order: list[int] | None = None) -> None:
        self._scales, self._sums, self._order = scales, sums, order
        #: A device sums in float32, so its inf may only be a sum that has overflowed.
        self.is_exact = order is None
        #: What all the gradients have yet to be multiplied by.
        self.factor = 1.0

    @classmethod
    def known(cls, squares: Mapping[str, float]) -> Norms:
        return cls(dict.fromkeys(squares, 1.0), list(squares.values()))

    def squares(self) -> dict[str, float]:
        """Wait for the sums, and return them by name."""
        if self._order is not None:
            ordered = sorted(zip(self._order, as_numpy(self._sums).tolist()))
            self._sums, self._order = [total for _, total in ordered], None
        return {
            name: total * (scale * self.factor) ** 2
            for (name, scale), total in zip(self._scales.items(), self._sums)
        }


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
        each, scales = list(gradients.values()), {n: g.scale for n, g in gradients.items()}
        self._learn([gradient.array for gradient in each])
        if not each or (self.is_on_host and (must_wait or (self._is_large and not has_kvstore))):
            # Last layers first: their gradients are ready while MXNet still computes the others.
            sums = [Gradient(g.arrays, 1.0).moments().squared_norm for g in reversed(each)]
            return Norms(scales, sums[::-1])
        order = [index for group in self._groups.values() for index in group]
        return Norms(scales, self._queue(each), order)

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
