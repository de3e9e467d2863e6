"""Wraps methods of single objects, in a way that copies and pickles of them don't inherit.

Gluon's own hooks would travel with a copy of the block, and make `hybridize` warn.
"""

from __future__ import annotations

import copy
import functools
import weakref
from typing import Any, Callable

#: Called with the wrapped method, and then with that method's arguments.
Wrapper = Callable[..., Any]


class _Chain:
    """Stands in an object's `__dict__` for one method, with any number of wrappers round it.

    It refers to the object weakly, so that a Trainer that is dropped frees its states at once.
    """

    def __init__(self, target: Any, name: str) -> None:
        self.target, self.name = weakref.ref(target), name
        self.replaced = {name: vars(target)[name]} if name in vars(target) else {}
        self.set_wrappers([])

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        target = self.target()
        return self.replaced.get(self.name) or getattr(type(target), self.name).__get__(target)

    def set_wrappers(self, wrappers: list[Wrapper]) -> None:
        self.wrappers, self._call = wrappers, _nested(self._unwrapped, wrappers)

    def through(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Let the wrappers see a call that had already begun when they were added."""
        return _nested(method, self.wrappers)(*args, **kwargs)

    def _unwrapped(self, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(*args, **kwargs)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __deepcopy__(self, memo: dict) -> Any:  # For classes that copy their own `__dict__`.
        return copy.deepcopy(self.__wrapped__, memo)


class Patches:
    """Wrappers that are removed together, in any order relative to those of other owners."""

    def __init__(self) -> None:
        self._added: dict[tuple[int, str, bool], tuple[_Chain, Wrapper]] = {}

    def add(self, target: Any, name: str, wrapper: Wrapper, innermost: bool = False) -> None:
        """Wrap `target.name`, unless this owner has done so already."""
        key = (id(target), name, innermost)
        if key in self._added and self._added[key][0].target() is target:
            return
        chain = vars(target).get(name)
        if not isinstance(chain, _Chain):
            chain = vars(target)[name] = _Chain(target, name)
        chain.set_wrappers([wrapper, *chain.wrappers] if innermost else [*chain.wrappers, wrapper])
        self._added[key] = (chain, wrapper)
        self.add(target, "__reduce_ex__", functools.partial(_reduce_unpatched, chain.target))

    def remove(self) -> None:
        added, self._added = self._added, {}
        for chain, wrapper in added.values():
            chain.set_wrappers([each for each in chain.wrappers if each is not wrapper])
            attributes = getattr(chain.target(), "__dict__", {})
            if not chain.wrappers and attributes.get(chain.name) is chain:
                del attributes[chain.name]
                attributes.update(chain.replaced)


def _nested(call: Callable[..., Any], wrappers: list[Wrapper]) -> Callable[..., Any]:
    for wrapper in wrappers:
        call = functools.partial(wrapper, call)
    return call


def unpatched_double(target: Any) -> Any:
    """Return an object of the same class and attributes, without anybody's wrappers."""
    double = object.__new__(type(target))
    for name, value in list(vars(target).items()):
        vars(double).update(value.replaced if isinstance(value, _Chain) else {name: value})
    return double


def _reduce_unpatched(target: weakref.ref, _: Callable[[int], Any], protocol: int) -> Any:
    return unpatched_double(target()).__reduce_ex__(protocol)
