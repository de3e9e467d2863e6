"""Wraps methods of single objects, in a way that copies and pickles of them don't inherit.

Gluon's own hooks would travel with a copy of the block, and make `hybridize` warn.
"""

from __future__ import annotations

import copy
import functools
from typing import Any, Callable

#: Called with the wrapped method, and then with that method's arguments.
Wrapper = Callable[..., Any]


class _Chain:
    """Stands in an object's `__dict__` for one method, with any number of wrappers round it."""

    def __init__(self, target: Any, name: str) -> None:
        self.__wrapped__ = self._call = getattr(target, name)
        self.replaced = {name: vars(target)[name]} if name in vars(target) else {}
        self.wrappers: list[Wrapper] = []

    def set_wrappers(self, wrappers: list[Wrapper]) -> None:
        call = self.__wrapped__
        for wrapper in wrappers:
            call = functools.partial(wrapper, call)
        self.wrappers, self._call = wrappers, call

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __deepcopy__(self, memo: dict) -> Any:  # For classes that copy their own `__dict__`.
        return copy.deepcopy(self.__wrapped__, memo)


class Patches:
    """Wrappers that are removed together, in any order relative to those of other owners."""

    def __init__(self) -> None:
        self._added: dict[tuple[int, str], tuple[Any, _Chain, Wrapper]] = {}

    def add(self, target: Any, name: str, wrapper: Wrapper) -> None:
        """Wrap `target.name`, unless this owner has done so already."""
        if (id(target), name) in self._added:
            return
        chain = vars(target).get(name)
        if not isinstance(chain, _Chain):
            chain = vars(target)[name] = _Chain(target, name)
        chain.set_wrappers([*chain.wrappers, wrapper])
        self._added[id(target), name] = (target, chain, wrapper)
        self.add(target, "__reduce_ex__", functools.partial(_reduce_unpatched, target))

    def remove(self) -> None:
        added, self._added = self._added, {}
        for (_, name), (target, chain, wrapper) in added.items():
            chain.set_wrappers([each for each in chain.wrappers if each is not wrapper])
            if not chain.wrappers and vars(target).get(name) is chain:
                del vars(target)[name]
                vars(target).update(chain.replaced)


def _reduce_unpatched(target: Any, reduce: Callable[[int], Any], protocol: int) -> Any:
    patched = vars(target)
    plain: dict[str, Any] = {}
    for name, value in patched.items():
        plain.update(value.replaced if isinstance(value, _Chain) else {name: value})
    object.__setattr__(target, "__dict__", plain)
    try:
        return reduce(protocol)
    finally:
        object.__setattr__(target, "__dict__", patched)
