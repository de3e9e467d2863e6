"""A watcher's side of the log: its steps, its tags and its findings. It holds no model."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any, Callable, Collection, Hashable

from ..board import skim, summaries
from ..health.checkup import Checkup, story
from ..health.finding import Finding
from ..health.spikes import StepNorm
from ..notices import Notices, logger
from ..runs.axis import Axis
from ..runs.resume import Resume
from ..runs.stage import Stage
from ..stats import tags
from ..stats.curves import Curve
from ..stats.table import EVERY_STEP_NORM, FINDINGS, FROZEN, HEALTH, Key, Layers, StepStatistics
from ..writer.output import StepRecord

_FREE_LOOKS, _STEPS_FOR_A_LOOK = 5, 200
_CHARTS = {
    "Gradient size (std)": ("gradient", "std"),
    "Update ratio": ("parameter", "update_ratio"),
    "Share of dead ReLU units": ("activation", "dead"),
    "Share of saturated outputs": ("activation", "saturated"),
}


class Journal:
    def __init__(
        self,
        stage: Stage,
        prefix: str,
        names: Callable[[], Collection[str]],
        kinds: Collection[str],
    ) -> None:
        """`names` gives those of the model's tensors, whose tags are taken from now on."""
        self.notices, self._checkup = Notices(), Checkup(self._metrics)
        self._frozen: list[str] = []
        self._looks = 0
        self._logs_inputs = "inputs" in kinds
        self.layers: Layers = {}
        self._stage, self._clock, self._prefix, self._names = stage, stage.clock, prefix, names
        is_new = ("watch", prefix) not in stage.axes
        self._axis = Axis.of(stage, "watch", prefix)
        self._tags: dict[tuple[str, str], dict[str, str]] = {}
        self._described = 0
        self._has_begun = self._has_layout = False
        self._own_resume: Resume | None = None
        self._clock.add_watcher(self._axis, is_new)
        self._is_secondary = not self._clock.is_driven_by(self._axis)
        stage.book.reservations.append(self._is_kept)

    @property
    def step(self) -> int:
        return self._axis.step

    @property
    def is_open(self) -> bool:
        return self._axis in self._clock.watchers and self._is_kept in self._reservations

    @property
    def is_placed(self) -> bool:
        """Whether `step` is final. After a resume, it is so only from the first update on."""
        return self._own_resume is None and not self._axis.is_behind(self._clock.resume)

    def close(self) -> None:
        if self.is_open:
            self._reservations.remove(self._is_kept)
            self._clock.watchers.remove(self._axis)

    def resume_alone(self, epoch: int) -> None:
        """The model resumes though the log doesn't, so nothing says where that epoch ended."""
        if not self._has_begun and self.is_placed:
            self._own_resume = Resume(epoch, self.step, None)

    def place(self) -> bool:
        """Settle the step after a resume. Return whether the log has the weights of that step."""
        resume, self._own_resume = self._own_resume or self._clock.resume, None
        if resume is None or not self._axis.is_behind(resume):
            return False
        with self.notices.contain("from where the last run stopped"):
            self._axis.place_watcher(resume)
            return self.step > 0 and self._axis.has_points_at(self.step, "parameter")
        return False

    def count_update(self) -> None:
        self._begin()
        self._axis.step += 1
        if self._clock.is_driven_by(self._axis):
            self._clock.jump(self._clock.step + 1)
        elif not self._clock.by_epoch:
            self._axis.mark(self._clock.step)

    def findings(self) -> list[Finding]:
        return story(self._checkup.findings, self._metrics())

    def write_initial(self, table: StepStatistics) -> None:
        self._axis.write(self._judged(self._record(table), lambda: self._checkup.add(table)), True)

    def write(self, table: StepStatistics, frozen: list[str]) -> None:
        record = self._record(table)
        if frozen != self._frozen:
            self._frozen = record.notes[self._tag(FROZEN, "note")] = frozen
        if not self._has_layout:
            self._has_layout, record.layout = True, self._layout()
        self._axis.write(self._judged(record, lambda: self._checkup.add(table)))

    def write_stopped(
        self, table: StepStatistics, phase: str, name: str | None, sentence: str
    ) -> None:
        judge = functools.partial(self._checkup.add_stopped, table, phase, name, sentence)
        self._axis.write(self._judged(self._record(table), judge))

    def is_ordinary(self, norm: float) -> bool:
        return self._checkup.spikes.is_ordinary(norm)

    def write_norm(self, this: StepNorm) -> bool:
        """Return whether the step deserves a closer look. A noisy run gets only a few."""
        known = len(self._checkup.findings)
        record = StepRecord(this.step, {self._tag(EVERY_STEP_NORM): this.norm})
        self._axis.write(self._judged(record, lambda: self._checkup.add_norm(this)))
        if len(self._checkup.findings) == known:
            return False
        if self._looks >= _FREE_LOOKS + this.step // _STEPS_FOR_A_LOOK:
            self.notices.warn("looks", "spikes are so frequent that only some of them get a sample")
            return False
        self._looks += 1
        return True

    def write_inputs(self, table: StepStatistics) -> None:
        if self._logs_inputs:
            self._axis.write(self._record(table))

    def note_leftover(self, name: str, share: float) -> None:
        step = self.step + 1
        record = self._judged(
            StepRecord(step), lambda: self._checkup.add_leftover(name, share, step)
        )
        if record.notes:
            self._axis.write(record)

    def _metrics(self) -> dict[str, Curve]:
        """Those of this prefix, or else all the stage's, if this watcher counts the log's steps."""
        curves = self._stage.curves
        if self._prefix in curves or self._is_secondary:
            return curves.get(self._prefix, {})
        return {tag: curve for of_prefix in curves.values() for tag, curve in of_prefix.items()}

    def _record(self, table: StepStatistics) -> StepRecord:
        self._begin()
        record, unlogged = StepRecord(table.step), table.unlogged
        for column, figures in table.columns():
            if column in tags.FAMILIES:
                known = self._tags.setdefault(column, {})
                for layer, value in figures.items():
                    if (column[0], layer) not in unlogged:
                        record.scalars[known.get(layer) or self._tag(Key(*column, layer))] = value
        for key, histogram in table.histograms.items():
            if (key.kind, key.layer) not in unlogged:
                tag = self._tag(key, "histogram")
                record.histograms[tag] = histogram
                if key in table.values:
                    record.values[tag] = table.values.pop(key)
        if self._described < (described := sum(map(len, self.layers.values()))):
            self._described = described
            record.directives.append(self._directive(layers=self.layers))
        return record

    def _judged(self, record: StepRecord, judge: Callable[[], list[Finding]]) -> StepRecord:
        with self.notices.contain("findings"):
            self._add_findings(record, judge())
        return record

    def _add_findings(self, record: StepRecord, findings: list[Finding]) -> None:
        for finding in findings:
            logger.warning("mxhist: %s", finding.message)
        if findings:
            record.texts[self._tag(HEALTH, "text")] = "\n\n".join(f.message for f in findings)
            record.notes[self._tag(FINDINGS, "note")] = list(map(dataclasses.asdict, findings))

    def _begin(self) -> None:
        """Say that whatever the folder holds of this watcher's later steps is an older attempt."""
        if not self._has_begun:
            self._has_begun, begins = True, self.step + 1 if self.step else 0
            self._axis.write(StepRecord(self.step, directives=[self._directive(begins=begins)]))

    def _directive(self, **content: Any) -> dict[str, Any]:
        return {"axis": self._axis.name, "tags": {}, **content}

    def _tag(self, key: Key, kind: str = "scalar") -> str:
        known = self._tags.setdefault(key[:2], {})
        if key.layer not in known:
            wanted = tags.tag_of(self._prefix, key)
            known[key.layer] = self._axis.tag((self._prefix, key), kind, wanted, key)
        return known[key.layer]

    @property
    def _reservations(self) -> list[Any]:
        return self._stage.book.reservations

    def _is_kept(self, tag: str, name: Hashable) -> bool:
        if isinstance(name, tuple) and isinstance(name[-1], Key):
            return False  # A watcher's own.
        prefix, key = tags.parse(tag) or (None, HEALTH)
        return prefix == self._prefix and (key.kind == "model" or key.layer in self._names())

    def _layout(self) -> bytes:
        """TensorBoard keeps one layout for a run, so it has charts for all the folder's models."""
        axes = [each.get("axis", "") for each in skim.directives(self._stage.folder)]
        prefixes = [axis.partition(":")[2] for axis in axes if axis.startswith("watch:")]
        return summaries.layout(
            {
                f"Layers of {prefix}" if prefix else "Layers": {
                    title: tags.tag_of(prefix, Key(*column)) for title, column in _CHARTS.items()
                }
                for prefix in (*prefixes, self._prefix)
            }
        )
