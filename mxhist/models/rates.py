"""The learning rates that an optimizer has just used."""

from __future__ import annotations

import copy
import pickle
from typing import Any, Sequence

from .workers import is_distributed


class Rates:
    """Follows the optimizer of one Trainer or Module, wherever it runs."""

    def __init__(self, owner: Any) -> None:
        self._owner = owner
        self._on_server: Any = None

    def count_update(self) -> None:
        if self._owner._update_on_kvstore and is_distributed(self._owner._kvstore):
            # The server got a pickle, and counts by itself. The worker's optimizer stands still.
            if self._on_server is None:
                self._on_server = pickle.loads(pickle.dumps(self._owner._optimizer))
            self._on_server.num_update += 1

    def of(self, keys: Sequence[int | str]) -> list[float]:
        optimizer = self._on_server or self._owner._optimizer
        double = copy.copy(optimizer)
        double.param_dict = optimizer.param_dict
        double.lr_scheduler = copy.deepcopy(optimizer.lr_scheduler)  # Schedulers have state.
        return [float(rate) for rate in double._get_lrs(keys)]
