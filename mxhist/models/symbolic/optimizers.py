"""What a Module's optimizers are given, and the rates that they use."""

from __future__ import annotations

import contextlib
import functools
import sys
from typing import Any, Callable, Iterator

import numpy as np

from ...notices import Notices
from .. import workers
from ..configuration import optimizer_settings
from ..interface import Model, Parameter, Updater
from ..norms import Gradient
from ..patching import Patches
from ..rates import Rates, is_updated_on_server
from .passes import leaves


class Optimizers(Updater):
    """Buckets share an optimizer, and the members of a SequentialModule may each have one."""

    is_alone = True

    def __init__(self, model: Model, other_ranks: workers.OtherRanks) -> None:
        self._model, self._other_ranks = model, other_ranks
        self._rates: dict[Any, Rates] = {}
        self._noted_rates: dict[str, float] = {}

    def parameters(self) -> list[Parameter]:
        model, running = self._model, self._leaves()
        return [p for p in model.parameters() if p.source[0] in running and not model.is_frozen(p)]

    def gradients(self) -> dict[str, Gradient]:
        scales = {leaf: _own_scale(leaf._optimizer) for leaf in self._leaves()}
        return {
            names.name: Gradient(leaf._exec_group.grad_arrays[place], scales[leaf])
            for names, _, (leaf, place) in self.parameters()
        }

    def weight_decay(self) -> float:
        return float(workers.inner_optimizer(self._leaves()[0]._optimizer).wd)

    def configuration(self) -> dict[str, float | str]:
        return optimizer_settings(workers.inner_optimizer(self._leaves()[0]._optimizer))

    @contextlib.contextmanager
    def noting_shared_schedules(self, notices: Notices) -> Iterator[None]:
        """Each member of a sequence moves a shared schedule on, so its rates are read at once."""

        def update_and_note(leaf: Any, update: Callable[..., Any], /, *args: Any, **kw: Any) -> Any:
            result = update(*args, **kw)
            with notices.contain("learning rates"):
                self._noted_rates.update(self._rates_of(leaf, Rates()))
            return result

        self._noted_rates = {}
        sharing = self._leaves_sharing_a_schedule()
        if not sharing:
            yield
            return
        patches = Patches()
        try:
            for leaf in sharing:
                patches.add(leaf, "update", functools.partial(update_and_note, leaf))
            yield
        finally:
            patches.remove()

    def count_update(self, notices: Notices) -> None:
        owners = {leaf._optimizer: leaf for leaf in self._leaves()}
        self._rates = {key: self._rates.get(key) or Rates() for key in owners}
        for key, rates in self._rates.items():
            if owners[key]._update_on_kvstore:
                rates.count_update(owners[key], notices)

    def learning_rates(self) -> dict[str, float]:
        rates: dict[str, float] = {}
        for leaf in self._leaves():
            rates.update(self._rates_of(leaf, self._rates[leaf._optimizer]))
        return {**rates, **self._noted_rates}

    def has_kvstore(self) -> bool:
        has_own = any(leaf._kvstore is not None for leaf in self._leaves())
        return has_own or "horovod.mxnet" in sys.modules

    def is_asynchronous(self) -> bool:
        return workers.is_asynchronous(self._leaves()[0]._kvstore)

    def on_any_rank(self, flags: np.ndarray) -> np.ndarray:
        first = self._leaves()[0]
        if workers.is_horovods(first._optimizer, "DistributedOptimizer"):
            return workers.on_any_horovod_rank(first._optimizer, flags)
        return self._other_ranks.on_any(first._kvstore, flags)

    def _leaves(self) -> list[Any]:
        return leaves(self._model.subject)

    def _leaves_sharing_a_schedule(self) -> list[Any]:
        parts = self._leaves()
        if len(parts) == 1:
            return []
        local = [leaf for leaf in parts if not is_updated_on_server(leaf)]
        schedules = [leaf._optimizer.lr_scheduler for leaf in local]
        return [
            leaf
            for leaf, schedule in zip(local, schedules)
            if schedule is not None and schedules.count(schedule) > 1
        ]

    def _rates_of(self, leaf: Any, rates: Rates) -> dict[str, float]:
        """Ask by the keys that MXNet asks by, which a shared optimizer takes for another's."""
        names = leaf._exec_group.param_names
        if is_updated_on_server(leaf):  # The kvstore has numbered the names as they came.
            sharing = [each for each in self._leaves() if each._kvstore is leaf._kvstore]
            numbered = [name for each in sharing for name in each._exec_group.param_names]
            numbers = {name: number for number, name in enumerate(numbered)}
            keys = [numbers[name] for name in names]
        elif leaf._update_on_kvstore:
            keys = names
        else:
            keys = [index * len(leaf._context) for index in range(len(names))]
        return dict(zip(names, rates.of(leaf, keys)))


def _own_scale(optimizer: Any) -> float:
    if "horovod.mxnet" in sys.modules and workers.is_horovods(optimizer, "DistributedOptimizer"):
        return workers.inner_optimizer(optimizer).rescale_grad * workers.horovods_divisor(optimizer)
    return float(optimizer.rescale_grad)
