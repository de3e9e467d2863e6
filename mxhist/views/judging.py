"""Feeds a log that is read back to the judge that a live run has."""

from __future__ import annotations

import dataclasses
import heapq
import math
from typing import Any, Iterator, Sequence

from ..board.history import Column
from ..health import coverage
from ..health.coverage import Gap
from ..health.finding import Finding
from ..health.judge import Judge, Watched
from ..health.rules import RULES
from ..stats import statistic as of
from ..stats.attempts import Attempt
from ..stats.metric import Metric
from ..stats.stored import Entry, StoredRun
from ..stats.table import StepStatistics

Row = dict


def judge_of(runs: Sequence[StoredRun], last_step: int | None = None) -> Judge:
    """The runs are merged by time, since a metric in one may describe a model in another."""
    judge = Judge()
    feeds = [_Feed(judge, run) for run in runs]
    for feed, entry in heapq.merge(*(each.entries() for each in feeds), key=lambda p: p[1].time):
        if last_step is None or entry.step <= last_step:
            feed.add(entry)
    for feed in feeds:
        feed.finish()
    return judge


def verdict_rows(judge: Judge, more_gaps: Sequence[Gap] = ()) -> dict[str, list[Row]]:
    """Return the findings, what was judged, and what could not be, as plain values."""
    gaps = [*coverage.gaps(judge), *more_gaps]
    return {
        "findings": [
            {**dataclasses.asdict(finding), "prefix": prefix, "run": run}
            for run, prefix, finding in judge.findings()
        ],
        "judged": [each._asdict() for each in coverage.judged(judge)],
        "unjudged": [each._asdict() for each in sorted(gaps, key=lambda gap: gap.run)],
    }


def gaps_in_files(runs: Sequence[StoredRun]) -> list[Gap]:
    gaps = []
    for run in runs:
        if run.lost:
            gaps.append(coverage.lost_records(run.name, run.lost))
        if run.history.damaged:
            message = "A file is damaged or cut short, and what it has lost was not judged."
            gaps.append(Gap(run.name, None, ["records"], [], message))
        if run.holds_earlier_attempt():
            message = (
                "The folder also holds an earlier run of the same steps, which was not judged."
            )
            gaps.append(Gap(run.name, None, ["earlier run"], [], message))
    return gaps


class _Feed:
    """Format 3 holds each step's table. Before it, and from other writers, there are only tags."""

    def __init__(self, judge: Judge, run: StoredRun) -> None:
        self._judge, self._run = judge, run
        self._models: dict[Attempt, Watched] = {}
        #: For each watcher, the step whose evidence was last read, or the table that its tags fill.
        self._noted: dict[Watched, int] = {}
        self._tables: dict[Watched, StepStatistics] = {}
        self._unclipped: dict[Watched, float] = {}
        self._last_count: tuple[str, int] | None = None
        for prefix, attempts in run.watchers.items():
            for each in attempts:
                if each.log is not None and each.outdated_from > each.first_step:
                    self._model_of(each, prefix)

    def entries(self) -> Iterator[tuple[_Feed, Entry]]:
        columns = [column for column in self._run.keys if self._is_needed(column)]
        return ((self, entry) for entry in self._run.entries(columns))

    def add(self, entry: Entry) -> None:
        prefix, statistic, _ = entry.key
        if prefix is None:
            self._add_other(entry)
            return
        model = self._model_of(entry.attempt, prefix)
        if entry.attempt.log is None:
            self._add_tag(model, entry)
        elif statistic is of.EVIDENCE:
            layers = entry.attempt.layers_at(entry.place)
            table = StepStatistics.from_note(entry.step, layers, self._run.content(entry))
            model.checkup.add(table)
            if table.norm is not None:
                self._noted[model] = entry.step
        elif statistic is of.NORM_BEFORE_CLIPPING:  # It comes just before the norm that was left.
            self._unclipped[model] = entry.value
        elif statistic is of.EVERY_STEP_NORM:
            norm = self._unclipped.pop(model, entry.value)
            if self._noted.pop(model, None) != entry.step:
                model.checkup.add(StepStatistics(entry.step, {}, norm=norm))

    def finish(self) -> None:
        while self._tables:
            model, table = self._tables.popitem()
            model.checkup.add(table)

    def _is_needed(self, column: Column) -> bool:
        prefix, statistic, _ = self._run.keys[column]
        if prefix is None or statistic in (
            of.EVIDENCE,
            of.EVERY_STEP_NORM,
            of.NORM_BEFORE_CLIPPING,
        ):
            return True
        described = [each.place for each in self._run.watchers[prefix] if each.log is not None]
        return not described or column.places[0] < described[0]

    def _model_of(self, attempt: Attempt, prefix: str) -> Watched:
        if attempt not in self._models:
            # A watcher of format 2 has stored its findings, and saw more than its tags hold.
            has_findings = attempt.log is None and attempt.place >= 0
            id_ = attempt.model or f"{self._run.name}:{prefix}"
            model = self._judge.watch(id_, self._run.name, prefix, [] if has_findings else RULES)
            self._models[attempt] = model
        return self._models[attempt]

    def _add_tag(self, model: Watched, entry: Entry) -> None:
        _, statistic, layer = entry.key
        if statistic is of.FINDINGS:
            model.stored += [Finding(**fields) for fields in self._run.content(entry)]
        if statistic in (of.FINDINGS, of.FROZEN, of.NORM_BEFORE_CLIPPING):
            return
        table = self._tables.get(model)
        if table is None or table.step != entry.step:
            if table is not None:
                model.checkup.add(table)
            layers = self._run.layers[model.prefix]
            table = self._tables[model] = StepStatistics(entry.step, layers)
        table.is_sample |= statistic is not of.EVERY_STEP_NORM and statistic.subject != "input"
        if statistic is of.EVERY_STEP_NORM:
            table.norm = entry.value
        elif statistic.name != "histogram":
            table.put(statistic, layer, entry.value)
        elif math.isnan(entry.value):  # Another tool has let them in, and not counted them.
            table.put(of.TENSORS[statistic.subject].non_finite, layer, 1)
        else:
            histogram = self._run.content(entry).decoded(with_buckets=False)
            table.put_figures_of(statistic.subject, layer, histogram)

    def _add_other(self, entry: Entry) -> None:
        run, statistic = self._run.name, entry.key.statistic
        metric = entry.attempt.metric or self._guessed_metric(entry)
        if statistic is of.METRIC:
            self._judge.add_metric(run, metric, entry.step, entry.value)
        # A count of non-finite values comes just before its histogram, which then has none.
        elif statistic.name == "non_finite" or self._last_count != (entry.tag, entry.step):
            self._judge.add_tensor(run, metric, entry.step, entry.value)
        self._last_count = (entry.tag, entry.step) if statistic.name == "non_finite" else None

    def _guessed_metric(self, entry: Entry) -> Metric:
        """Where the log doesn't say, a tag describes the model of its prefix, or else the first."""
        tag, measures = entry.tag, "" if entry.key.statistic is of.METRIC else "tensor"
        latest = {model.prefix: model for model in self._models.values()}
        for prefix, model in latest.items():
            if prefix and tag.startswith(f"{prefix}-"):
                return Metric(tag, tag[len(prefix) + 1 :], measures, False, model.id)
        first: Any = latest.get("") or next(iter(latest.values()), None)
        return Metric(tag, tag, measures, False, first.id if first else self._run.name)
