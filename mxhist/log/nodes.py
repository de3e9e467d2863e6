"""The epoch-end callback that logs a histogram of each parameter."""

from __future__ import annotations

from typing import Any, Iterable, Mapping

from .. import arguments as checks
from ..board.events import NON_FINITE
from ..histogram.bins import histogram_of, parse_bins
from ..histogram.tensor import Tensor
from ..models import adapt
from ..models.arrays import stored
from ..models.interface import Names
from ..notices import Notices
from ..runs.clock import Restart
from ..runs.record import Entry
from ..runs.stage import Destination
from ..selection import Selection


class NodeHistograms:
    """Takes `(epoch, symbol, arg, aux)` from `Module.fit`, or `(epoch, block)` from a loop."""

    def __init__(self, destination: Destination, prefix: str, node_names: Any, bins: Any) -> None:
        self._destination, self._prefix = destination, prefix
        self._selection, self._bins = Selection(node_names), parse_bins(bins)
        self._notices = Notices()

    def __call__(self, epoch: Any, symbol: Any = None, arg: Any = None, aux: Any = None) -> None:
        if hasattr(epoch, "eval_metric"):
            raise TypeError(
                "node_histogram_visualization() was called after a batch; pass it to fit() as "
                "epoch_end_callback, or use watch() for histograms within an epoch"
            )
        entry = self._destination.entry(checks.step_number(epoch), self._prefix)
        arrays = _arrays(symbol, arg, aux)
        self._destination.note_training()
        if self._destination.rank:
            return
        seen, restart = [], None
        with self._notices.contain("node histograms"):
            for names, array in arrays:
                seen.append(names)
                with self._notices.contain(names.name):
                    if array is not None and names in self._selection:
                        tensor = Tensor(*stored(array))
                        entry.add_histogram(names.name, histogram_of(tensor, self._bins), tensor)
            if seen:
                self._selection.warn_of_unmatched(seen, self._notices)
            if entry.step > 0 and not self._destination.has_written and self._is_alone(entry):
                restart = Restart(entry.step)
        entry.warn_of_non_finite(self._notices)
        self._destination.write(entry, restart)

    def _is_alone(self, entry: Entry) -> bool:
        """A restart reaches every tag in the folder, so it is safe only if all of them are ours."""
        earlier = next(self._destination.earlier_runs())
        tags = {*earlier.histograms, *(tag.replace(NON_FINITE, "", 1) for tag in earlier.scalars)}
        return bool(tags) and tags <= set(entry.histograms)


def _arrays(symbol: Any, arg: Any, aux: Any) -> Iterable[tuple[Names, Any]]:
    if hasattr(symbol, "collect_params"):
        model = adapt(symbol)
        return ((parameter.names, model.value(parameter)) for parameter in model.parameters())
    if not all(each is None or isinstance(each, Mapping) for each in (arg, aux)):
        raise TypeError("arg and aux must be dictionaries of arrays, or None")
    from ..models.symbolic.module import named_arrays

    return named_arrays(symbol, arg, aux)
