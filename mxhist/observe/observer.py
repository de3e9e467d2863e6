"""ActivationObserver: histograms of activations over a whole data set."""

from __future__ import annotations

import os
import re
from typing import Any, Dict, Iterable, Iterator

import numpy as np

from .. import arguments as checks
from ..board.paths import local_path
from ..histogram.bins import parse_bins
from ..histogram.running import RunningHistogram
from ..histogram.tensor import Tensor
from ..histogram.value import Histogram
from ..models import adapt, workers
from ..models.interface import Layer, Listener, Model, Names, Site
from ..notices import Notices
from ..selection import Selection
from .files import Line, claim, with_ending, write_histograms

_ENTROPY_BINS = 8001  # MXNet's own number. It has to be odd.
_MOST_FOR_ENTROPY = 2**31 - 1

_Tallies = Dict[Site, RunningHistogram]


class ActivationObserver:
    """Gathers each layer's outputs over all forward passes, in fixed memory.

    `path` is a file or a folder, written on `detach` or at the end of a `with` block.
    `dump_every=k` also writes `<stem>_1`, `<stem>_2`, ... for each k passes.

        with ActivationObserver(net, path="hist/encoder.txt") as observer:
            for batch in data:
                net(batch)
        print(observer.histograms["features.0"].quantile(0.999))
    """

    def __init__(
        self,
        model: Any,
        node_names: Any = None,
        *,
        bins: int = 2048,
        path: str | os.PathLike | None = None,
        dump_every: int | None = None,
    ) -> None:
        parse_bins(checks.whole_number("bins", bins, 1))
        if dump_every is not None:
            checks.whole_number("dump_every", dump_every, 1)
            if path is None:
                raise ValueError("dump_every needs a path to write to")
        self._model, selection = adapt(model), Selection(node_names)
        self._path = None if path is None else self._claim(path, dump_every is not None)
        self._collector = _Collector(self._model, selection, int(bins), self._path, dump_every)
        self._is_attached = True
        self._model.attach(self._collector)

    def __enter__(self) -> ActivationObserver:
        return self

    def __exit__(self, *exception: object) -> None:
        self.detach()

    @property
    def histograms(self) -> dict[str, Histogram]:
        """Equal bins over [min, max] for each layer, under the names that `watch` gives them."""
        return {line.name: line.histogram for line in self._collector.lines()}

    def detach(self) -> None:
        """Stop observing, and write the final file if there is a `path`."""
        self._model.detach()
        if self._is_attached and self._path is not None:
            _write(self._path, self._collector.lines())
        self._is_attached = False

    def reset(self) -> None:
        """Forget all that was seen so far."""
        self._collector.reset()

    def dump(self, path: str | os.PathLike) -> str:
        """Write the histograms so far to a file, or into a folder, and return the file's path."""
        return _write(self._claim(path), self._collector.lines())

    def min_max_dict(self, percentile: float = 100) -> dict[str, tuple[float, float]]:
        """Return ranges for MXNet's naive calibration, by symbol output name.

        Below 100, `100 - percentile` percent of the values are cut from each end.
        """
        if not 50 <= percentile <= 100:
            raise ValueError(f"percentile must be from 50 to 100, not {percentile}")
        shares = [1 - percentile / 100, percentile / 100]
        return {
            name: tuple(tally.cells().quantile(shares).tolist())
            for name, tally in self._collector.by_output_name()
        }

    def hist_dict(self) -> dict[str, tuple[np.ndarray, np.ndarray, float, float, float]]:
        """Return (counts, edges, min, max, threshold) for MXNet's entropy calibration."""
        result = {}
        for name, tally in self._collector.by_output_name():
            moments = tally.moments
            threshold = max(abs(moments.min), abs(moments.max))
            edges = np.linspace(-1, 1, _ENTROPY_BINS + 1) * (threshold or 0.5)
            counts = tally.counts_between(edges)
            if moments.finite > _MOST_FOR_ENTROPY:  # Rounded up, so that rare values remain.
                counts = -(-counts // (2 * moments.finite // _MOST_FOR_ENTROPY + 1))
            result[name] = (counts, edges, moments.min, moments.max, threshold)
        return result

    def _claim(self, path: str | os.PathLike, has_windows: bool = False) -> str:
        file = claim(local_path(path), self._model.subject, self._model.name(), has_windows)
        os.makedirs(os.path.dirname(file), exist_ok=True)
        return file


class _Collector(Listener):
    """Keeps a tally for each site. They are joined by layer or by output name when asked for."""

    def __init__(
        self, model: Model, selection: Selection, bins: int, path: str | None, window: int | None
    ) -> None:
        self.notices = Notices()
        self._model, self._selection, self._bins = model, selection, bins
        self._path, self._window_length, self._windows = path, window, 0
        self.reset()

    def reset(self) -> None:
        self._passes = 0
        self._put_off: list[tuple[Site, np.ndarray]] = []
        self._earlier: _Tallies = {}
        self._window: _Tallies = {}

    def begin_pass(self, training: bool) -> bool:
        return True

    def wants(self, site: Site) -> bool:
        if any(layer.names in self._selection for layer in site.layers):
            return True
        # A tensor that is no layer's output matters only if it has a name in the symbol.
        return (site.output or site.key) is not None and Names(site.output or "") in self._selection

    def activation(self, site: Site, values: np.ndarray) -> None:
        self._put_off.append((site, values))
        if not values.flags.owndata:
            self.catch_up()

    def catch_up(self) -> None:
        while self._put_off:
            site, values = self._put_off.pop(0)
            self._tally(self._window, site).add(Tensor([values]))

    def end_pass(self) -> None:
        with self.notices.contain("activations"):
            self.catch_up()
        self._passes += 1
        if self._passes == 1:
            with self.notices.contain("the names of layers"):
                outputs = [Names(site.output) for site in self._window if site.output]
                self._selection.warn_of_unmatched(self._model.layer_names() + outputs, self.notices)
        if self._path and self._window_length and self._passes % self._window_length == 0:
            self._windows += 1
            with self.notices.contain(f"to {self._path}"):
                _write(self._path, self.lines(window_only=True), f"_{self._windows}")
            for site, tally in self._window.items():
                self._tally(self._earlier, site).absorb(tally)
            self._window = {}

    def lines(self, window_only: bool = False) -> list[Line]:
        groups: dict[str, tuple[Layer, list[RunningHistogram]]] = {}
        for tallies in [self._window] if window_only else [self._earlier, self._window]:
            for site, tally in tallies.items():
                for layer in site.layers:
                    if (
                        layer.names in self._selection
                        or Names(site.output or "") in self._selection
                    ):
                        groups.setdefault(layer.names.name, (layer, []))[1].append(tally)
        lines: list[Line] = []
        operators: dict[str, int] = {}
        for name, (layer, parts) in groups.items():
            index = operators.setdefault(re.sub(r"/\d+$", "", name), len(operators))
            histogram = self._joined(parts).histogram()
            lines.append(Line(index, layer.operator, layer.output_index, name, histogram))
        return lines

    def by_output_name(self) -> Iterator[tuple[str, RunningHistogram]]:
        both = (self._earlier, self._window)
        for name, sites in self._model.output_names({**self._earlier, **self._window}).items():
            tally = self._joined(each[site] for each in both for site in sites if site in each)
            if tally.moments.finite:
                yield name, tally

    def _tally(self, tallies: _Tallies, site: Site) -> RunningHistogram:
        return tallies.get(site) or tallies.setdefault(site, RunningHistogram(self._bins))

    def _joined(self, parts: Iterable[RunningHistogram]) -> RunningHistogram:
        total = RunningHistogram(self._bins)
        for part in parts:
            total.absorb(part)
        return total


def _write(path: str, lines: list[Line], ending: str = "") -> str:
    rank = workers.rank(training=False)
    path = with_ending(path, f"-rank-{rank}{ending}" if rank else ending)
    write_histograms(path, (line for line in lines if line.histogram.count))
    return path
