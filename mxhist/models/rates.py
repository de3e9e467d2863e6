"""The learning rates that an optimizer has just used."""

from __future__ import annotations

import copy
import pickle
from typing import Any, Sequence

from ..notices import Notices
from .workers import inner_optimizer, is_asynchronous, is_distributed


class Rates:
    """Follows the optimizer of one Trainer or Module, the `owner`, wherever it runs."""

    def __init__(self) -> None:
        self._on_server: Any = None

    def count_update(self, owner: Any, notices: Notices) -> None:
        if not is_updated_on_server(owner):
            return
        # The server got a pickle, and counts by itself. The worker's optimizer stands still.
        if self._on_server is None:
            self._on_server = pickle.loads(pickle.dumps(owner._optimizer))
        updates = owner._kvstore.num_workers if is_asynchronous(owner._kvstore) else 1
        self._on_server.num_update += updates
        if updates > 1 and self._on_server.lr_scheduler is not None:
            notices.warn(
                "asynchronous schedule",
                "under dist_async the schedule counts the updates of all workers, and only the "
                "server knows that count; the logged rates assume that the workers keep pace",
            )

    def of(self, owner: Any, keys: Sequence[int | str]) -> list[float]:
        optimizer = self._on_server or inner_optimizer(owner._optimizer)
        double = copy.copy(optimizer)
        double.param_dict = optimizer.param_dict
        double.lr_scheduler = copy.deepcopy(optimizer.lr_scheduler)  # Schedulers have state.
        return [float(rate) for rate in double._get_lrs(keys)]


def is_updated_on_server(owner: Any) -> bool:
    return bool(owner._update_on_kvstore) and is_distributed(owner._kvstore)
