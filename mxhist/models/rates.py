"""The learning rates that an optimizer has just used."""

from __future__ import annotations

import copy
import pickle
from typing import Any, Sequence

from .workers import inner_optimizer, is_distributed


class Rates:
    """Follows the optimizer of one Trainer or Module, the `owner`, wherever it runs."""

    def __init__(self) -> None:
        self._on_server: Any = None

    def count_update(self, owner: Any) -> None:
        if owner._update_on_kvstore and is_distributed(owner._kvstore):
            # The server got a pickle, and counts by itself. The worker's optimizer stands still.
            if self._on_server is None:
                self._on_server = pickle.loads(pickle.dumps(owner._optimizer))
            self._on_server.num_update += 1

    def of(self, owner: Any, keys: Sequence[int | str]) -> list[float]:
        optimizer = self._on_server or inner_optimizer(owner._optimizer)
        double = copy.copy(optimizer)
        double.param_dict = optimizer.param_dict
        double.lr_scheduler = copy.deepcopy(optimizer.lr_scheduler)  # Schedulers have state.
        return [float(rate) for rate in double._get_lrs(keys)]
