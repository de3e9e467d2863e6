"""What the Module and Gluon adapters have in common."""

from __future__ import annotations

import abc
import dataclasses
from typing import Any, Callable, Hashable, Iterable, NamedTuple

import numpy as np

from ..notices import Notices
from .patching import Patches


class Names(NamedTuple):
    """A tensor's name in tags, its other names, and those of the layers that hold it."""

    name: str
    aliases: tuple[str, ...] = ()
    owners: tuple[str, ...] = ()


class Parameter(NamedTuple):
    names: Names
    source: Any  # For the adapter's own use.


class Layer(NamedTuple):
    """One output of a layer."""

    names: Names
    operator: str
    output_index: int = 0
    activation: str | None = None  # "relu", "tanh", "sigmoid" or another that MXNet knows.
    unit_axis: int = 1

    def output(self, index: int, outputs: int) -> Layer:
        """Return the layer for one of `outputs`, which gets an index if there are several."""
        if outputs == 1:
            return self
        name, aliases, owners = self.names
        return self._replace(
            names=Names(f"{name}/{index}", (name, *aliases), owners), output_index=index
        )


@dataclasses.dataclass(frozen=True, eq=False)
class Site:
    """A place where a tensor is seen in a forward pass, which may be the output of some layers."""

    layers: tuple[Layer, ...] = ()
    output: str | None = None  # Its name in the symbol, where there is one.
    key: Hashable = None  # Otherwise, what `Model.output_names` needs to find that name.


class Listener:
    """Is told what a model does. An array that doesn't own its data lasts only for the call."""

    notices: Notices

    def resume(self, epoch: int) -> None:
        """`fit` is about to train from an epoch after the first."""

    def begin_pass(self, training: bool) -> bool:
        """Return whether this forward pass's activations are wanted."""
        return False

    def wants(self, site: Site) -> bool:
        return False

    def catch_up(self) -> None:
        """MXNet is computing the next tensor, so this is a good time for work that was put off."""

    def activation(self, site: Site, values: np.ndarray) -> None:
        """Take one tensor of a site that is wanted."""

    def end_pass(self) -> None:
        """The forward pass is complete."""

    def before_update(self) -> None:
        """The gradients are final and the weights are still old."""

    def after_update(self, applied: bool) -> None:
        """The update is over. It was not `applied` if it raised, or if AMP dropped it."""


class Model(abc.ABC):
    """Reads a model without changing it. Arrays are valid until MXNet's next operator."""

    #: Whether the listener will hear of updates, and not only of forward passes.
    has_optimizer = True

    def __init__(self, subject: Any) -> None:
        self.subject = subject
        self._patches = Patches()

    @abc.abstractmethod
    def name(self) -> str:
        """Return a name that doesn't depend on how many nets were built before this one."""

    @abc.abstractmethod
    def attach(self, listener: Listener) -> None: ...

    def detach(self) -> None:
        self._patches.remove()

    @abc.abstractmethod
    def parameters(self) -> list[Parameter]:
        """Return each parameter once, in network order."""

    @abc.abstractmethod
    def layer_names(self) -> list[Names]: ...

    @abc.abstractmethod
    def value(self, parameter: Parameter) -> np.ndarray | None:
        """Return the value on the first device, or None if there is none yet."""

    def when_initialized(self, parameter: Parameter, action: Callable[[], None]) -> None:
        """Run `action` as soon as the parameter has a value."""
        action()

    @abc.abstractmethod
    def is_trained(self, parameter: Parameter) -> bool: ...

    @abc.abstractmethod
    def gradient(self, parameter: Parameter) -> np.ndarray | None:
        """During `before_update`, return what the optimizer is given, if anything."""

    @abc.abstractmethod
    def gradient_scale(self, parameter: Parameter) -> float:
        """Return the optimizer's factor, which takes out the batch size and any loss scale."""

    def forgives_overflow(self) -> bool:
        """Whether a non-finite gradient now would only make AMP lower its loss scale."""
        return False

    @abc.abstractmethod
    def learning_rates(self) -> dict[str, float]:
        """During `after_update`, return the rate just used for each parameter that is trained."""

    def output_names(self, sites: Iterable[Site]) -> dict[str, list[Site]]:
        """Group sites by the name that their tensor has in the model's symbol."""
        groups: dict[str, list[Site]] = {}
        for site in sites:
            if site.output is not None:
                groups.setdefault(site.output, []).append(site)
        return groups
