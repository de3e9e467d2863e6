"""Tells which of several nets a backward pass reaches, from autograd's recorded graph."""

from __future__ import annotations

import collections
import contextlib
import weakref
from typing import Any

import mxnet as mx

from .blocks import tensors

_REMEMBERED_OUTPUTS = 1024
#: A second net is found only at its own first pass, which may come after some of the first's.
_FIRST_OUTPUTS = 16


class _Outputs:
    """Autograd gives each node a name of its own. These are those of a net's recent outputs."""

    def __init__(self) -> None:
        self.names: collections.deque[str] = collections.deque(maxlen=_REMEMBERED_OUTPUTS)
        self.has_the_latest = False


class Reach:
    """A lone net costs next to nothing, since every backward pass is taken to be its."""

    def __init__(self) -> None:
        self._nets: weakref.WeakKeyDictionary[Any, _Outputs] = weakref.WeakKeyDictionary()

    def add(self, net: Any) -> None:
        """The net is about to make a pass, whose outputs may never be seen."""
        if net not in self._nets:
            self._nets[net] = _Outputs()
        self._nets[net].has_the_latest = False

    def note_pass(self, net: Any, out: Any) -> None:
        outputs = self._nets[net]
        if len(self._nets) > 1 or len(outputs.names) < _FIRST_OUTPUTS:
            outputs.has_the_latest = True
            for array in tensors(out, mx.nd.NDArray):
                with contextlib.suppress(mx.MXNetError):  # No recorded operator has made it.
                    outputs.names.extend(mx.autograd.get_symbol(array).list_outputs())

    def nets_behind(self, head: Any) -> list[Any]:
        nets = dict(self._nets)
        if len(nets) < 2:
            return list(nets)
        try:
            nodes = set(mx.autograd.get_symbol(head).get_internals().list_outputs())
        except mx.MXNetError:  # `backward` itself is going to say what is wrong.
            return []
        return [
            net
            for net, outputs in nets.items()
            if not (outputs.has_the_latest and nodes.isdisjoint(outputs.names))
        ]
