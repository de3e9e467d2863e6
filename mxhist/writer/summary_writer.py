"""SummaryWriter: mxboard's interface. It checks arguments, and leaves the formats to `board`."""

from __future__ import annotations

import os
import time
from typing import Any, Mapping

import numpy as np

from .. import arguments as checks
from ..board import events, graph, images, projector, summaries
from ..board.eventfile import EventFile
from ..board.paths import inner_path, local_path, replacing
from ..board.scalar_store import ScalarStore
from ..histogram.bins import histogram_of, parse_bins
from ..histogram.tensor import Tensor
from ..histogram.value import Histogram
from ..models.arrays import as_number, as_numpy, is_ndarray, stored
from ..notices import Notices, logger
from ..runs.record import Entry


class SummaryWriter:
    """Writes TensorBoard's files in `logdir`. When a call returns, the system has its event.

    Nothing is queued, so `max_queue` and `flush_secs` have no effect. `purge_step` makes
    TensorBoard forget what the folder holds from that step on.

        with SummaryWriter("logs") as writer:
            writer.add_scalar("loss", 0.25, global_step=1)
            writer.add_histogram("weight", net.weight.data(), global_step=1)
    """

    def __init__(
        self,
        logdir: str | os.PathLike,
        max_queue: int = 10,
        flush_secs: float = 120,
        filename_suffix: str | None = None,
        verbose: bool = True,
        *,
        purge_step: int | None = None,
    ) -> None:
        self._logdir = local_path(logdir)
        self._folder = os.path.abspath(self._logdir)  # The script may change its directory.
        self._suffix = checks.text("filename_suffix", filename_suffix or "")
        if any(separator in self._suffix for separator in "/\\\0"):
            raise ValueError(f"filename_suffix can't be part of a file name: {self._suffix!r}")
        self._purge_step = None if purge_step is None else checks.step_number(purge_step)
        self._purged: set[str] = set()
        self._files: dict[str, EventFile] = {}
        self._scalars = ScalarStore(self._folder)
        self._notices = Notices()
        self.reopen()
        if verbose:
            logger.info("mxhist: writing events to %s", self._logdir)

    def __enter__(self) -> SummaryWriter:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def get_logdir(self) -> str:
        return self._logdir

    def flush(self) -> None:
        """Do nothing, as nothing is ever pending."""

    def close(self) -> None:
        """Let go of the files. A later write opens a new one."""
        self._files = {}

    def reopen(self) -> None:
        self._file("")

    def add_scalar(self, tag: str, value: Any, global_step: Any = None) -> None:
        """Log a number. `(name, number)` and `{name: number}` go to sub-runs `<tag>/<name>`."""
        cleaned, step = _cleaned(tag), checks.step_number(global_step)
        exported_step, now = None if global_step is None else step, time.time()
        if not isinstance(value, (tuple, list, dict)):
            number = as_number(value)
            self._file("").append(events.scalar(now, step, cleaned, number))
            self._scalars.add(f"{self._logdir}/{tag}", now, exported_step, number)
            return
        if not isinstance(value, dict) and len(value) != 2:
            raise ValueError(f"expected (name, value), not {len(value)} elements")
        pairs = value.items() if isinstance(value, dict) else [value]
        for run, number in [(f"{tag}/{name}", as_number(each)) for name, each in pairs]:
            self._file(run).append(events.scalar(now, step, cleaned, number))
            self._scalars.add(f"{self._logdir}/{run}", now, exported_step, number)

    def export_scalars(self, path: str | os.PathLike) -> None:
        """Save this writer's scalars as JSON: `{"<logdir>/<tag>": [[time, step, value], ...]}`."""
        with replacing(local_path(path)) as file:
            self._scalars.export(file)

    def clear_scalar_dict(self) -> None:
        """Leave the scalars so far out of later exports."""
        self._scalars = ScalarStore(self._folder)

    def add_histogram(
        self, tag: str, values: Any, global_step: Any = None, bins: Any = "default"
    ) -> None:
        """Log the exact histogram of an array or a list, or a `Histogram` as it is."""
        entry, rule = Entry(checks.step_number(global_step)), parse_bins(bins)
        if not isinstance(values, Histogram):
            values = histogram_of(Tensor(*stored(values)), rule)
        entry.add_histogram(_cleaned(tag), values, None)
        entry.warn_of_non_finite(self._notices)
        self._write(entry)

    def add_image(
        self, tag: str, image: Any, global_step: Any = None, *, dataformats: str | None = None
    ) -> None:
        """Log an image, or a batch as a grid. `dataformats`, such as "NHWC", names the axes."""
        batch = images.as_batch(as_numpy(image), dataformats)
        self._add(summaries.image(_cleaned(tag), batch), global_step)

    def add_audio(
        self, tag: str, audio: Any, sample_rate: int = 44100, global_step: Any = None
    ) -> None:
        """Log one channel of samples in [-1, 1]. Any outside it are clipped, with a warning."""
        tag, samples = _verbatim(tag), np.atleast_1d(as_numpy(audio).squeeze())
        if samples.ndim != 1:
            raise ValueError(f"audio must be squeezable to one axis, not of shape {samples.shape}")
        if not 1 <= as_number(sample_rate) < 1 << 30:
            raise ValueError(f"sample_rate must be a positive number of hertz, not {sample_rate}")
        if not -1 <= samples.min(initial=0) <= samples.max(initial=0) <= 1:
            self._notices.warn(("audio", tag), f"{tag} has samples outside [-1, 1]; clipped")
            samples = np.nan_to_num(samples).clip(-1, 1)
        self._add(summaries.audio(tag, samples, round(as_number(sample_rate))), global_step)

    def add_text(self, tag: str, text: str, global_step: Any = None) -> None:
        """Log text, which TensorBoard renders as Markdown."""
        self._add(summaries.text(_verbatim(tag), checks.text("text", text)), global_step)

    def add_embedding(
        self,
        tag: str,
        embedding: Any,
        labels: Any = None,
        images: Any = None,
        global_step: Any = None,
    ) -> None:
        """Log one vector for each point, for the Projector tab.

        `labels` has one item or one row for each point, and may have a header row before those.
        """
        name, vectors = _verbatim(tag), as_numpy(embedding)
        if vectors.ndim != 2 or not vectors.size:
            raise ValueError(f"an embedding is a matrix with a row a point, not {vectors.shape}")
        if global_step is not None:
            name += "_" + str(checks.step_number(global_step)).zfill(6)
        if labels is not None:
            labels = list(as_numpy(labels) if is_ndarray(labels) else labels)
        self.reopen()
        projector.save(self._folder, name, vectors, labels, _thumbnails(images))

    def add_pr_curve(
        self,
        tag: str,
        labels: Any,
        predictions: Any,
        num_thresholds: int,
        global_step: Any = None,
        weights: Any = None,
    ) -> None:
        """Log precision and recall, for labels of 0 or 1 and predictions in [0, 1]."""
        tag, thresholds = _verbatim(tag), checks.whole_number("num_thresholds", num_thresholds, 2)
        labels, scores = as_numpy(labels), as_numpy(predictions)
        if labels.shape != scores.shape:
            raise ValueError(f"labels have shape {labels.shape}, and predictions {scores.shape}")
        if not np.all((scores >= 0) & (scores <= 1)):
            self._notices.warn(("pr", tag), f"{tag} has predictions outside [0, 1]; clipped")
            scores = np.nan_to_num(scores).clip(0, 1)
        weights = None if weights is None else np.broadcast_to(as_numpy(weights), labels.shape)
        self._add(summaries.pr_curve(tag, labels, scores, thresholds, weights), global_step)

    def add_graph(self, net: Any) -> None:
        """Log the graph of a Symbol, a Module or a HybridBlock, which need not have run."""
        from ..models.gluon.tracing import symbol_json

        self._file("").append(events.graph(time.time(), graph.graph_def(*symbol_json(net))))

    def add_hparams(
        self,
        hparam_dict: Mapping[str, Any],
        metric_dict: Mapping[str, Any],
        name: str | None = None,
        global_step: Any = None,
    ) -> None:
        """Log one trial for the HParams tab, in the sub-run `name` (by default, the time)."""
        if not isinstance(hparam_dict, Mapping) or not isinstance(metric_dict, Mapping):
            raise TypeError("hparam_dict and metric_dict must be dictionaries")
        settings = {_verbatim(str(key)): _setting(value) for key, value in hparam_dict.items()}
        step, now = checks.step_number(global_step), time.time()
        records = [events.summary(now, 0, each) for each in summaries.hparams(settings)]
        for tag, value in metric_dict.items():
            records.append(events.scalar(now, step, _cleaned(tag), as_number(value)))
        self._file(str(name or now)).append(b"".join(records))

    def _write(self, entry: Entry) -> None:
        step, now = entry.step, time.time()
        scalars = entry.scalars
        records = [events.scalar(now, step, tag, value) for tag, value in scalars.items()]
        for tag, histogram in entry.histograms.items():
            if histogram.non_finite:
                count_tag = events.NON_FINITE + tag
                records.append(events.scalar(now, step, count_tag, histogram.non_finite))
            if histogram.count:  # An empty one would be plotted as zero.
                records.append(events.histogram(now, step, tag, histogram))
        for tag, text in entry.texts.items():
            records.append(events.summary(now, step, summaries.text(tag, text)))
        if entry.layout is not None:
            records.append(events.summary(now, 0, entry.layout))
        self._file("").append(b"".join(records))
        for tag, value in scalars.items():
            self._scalars.add(f"{self._logdir}/{tag}", now, step, value)

    def _restart(self, step: int) -> None:
        self._file("").append(events.restart(time.time(), step))

    def _add(self, summary: bytes, global_step: Any) -> None:
        record = events.summary(time.time(), checks.step_number(global_step), summary)
        self._file("").append(record)

    def _file(self, run: str) -> EventFile:
        file = self._files.get(run)
        if file is None:
            inner = inner_path("/".join(filter(None, run.split("/")))) if run else ""
            file = EventFile.shared(os.path.join(self._folder, inner), self._suffix)
            if self._purge_step is not None and inner not in self._purged:
                file.append(events.restart(time.time(), self._purge_step))
                self._purged.add(inner)
            self._files[run] = file
        return file


def _cleaned(tag: str) -> str:
    cleaned = events.clean_tag(checks.text("tag", tag))
    if not cleaned:
        raise ValueError(f"the tag {tag!r} is empty")
    return cleaned


def _verbatim(tag: str) -> str:
    """mxboard cleans the tags of scalars, histograms and images only."""
    _cleaned(tag)
    return summaries.encodable(tag)


def _thumbnails(pictures: Any) -> np.ndarray | None:
    if pictures is None:
        return None
    array = as_numpy(pictures)
    return images.as_batch(array, "NHW" if array.ndim == 3 else None)


def _setting(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, (bool, int, float)):
        return value
    return summaries.encodable(getattr(value, "__name__", None) or str(value))
