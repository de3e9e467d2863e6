"""One count of steps in one folder, and the tags that live on it."""

from __future__ import annotations

import functools
from typing import Any, Hashable

from ..board import skim
from ..board.events import NON_FINITE, clean_tag
from ..stats import tags
from ..stats.table import Key
from ..writer.output import StepRecord
from .resume import Replaced, Resume, last_step, step_before_mark, tags_of_axis
from .stage import Stage


class Axis:
    """`kind` is "metrics", "nodes" or "watch". Each tag is declared in the file when it is new."""

    def __init__(self, stage: Stage, kind: str, prefix: str) -> None:
        self.stage, self.prefix, self.name = stage, prefix, f"{kind}:{clean_tag(prefix)}"
        #: A watcher's count of updates. Metrics follow the log's clock, and nodes the epochs.
        self.step = 0
        self._tags: dict[str, Key | None] = {}
        self._declared: tuple[Any, int] = (None, 0)  # To which sink, and how many of the tags.
        self._followed: Resume | None = None

    @classmethod
    def of(cls, stage: Stage, kind: str, prefix: str) -> Axis:
        known = stage.axes.get((kind, prefix))
        return known or stage.axes.setdefault((kind, prefix), cls(stage, kind, prefix))

    def __reduce__(self) -> Any:
        return Axis.of, (self.stage, self.name.partition(":")[0], self.prefix)

    def tag(self, name: Hashable, kind: str, wanted: str, key: Key | None = None) -> str:
        tag = self.stage.book.tag(name, kind, wanted)
        self._tags.setdefault(tag, key)
        return tag

    def user_tag(self, name: str, kind: str, occurrence: int = 0) -> str:
        """Return the tag of a metric or node. Two metrics in one call may have one name."""
        full = tags.prefixed(self.prefix, name)
        return self.tag((full, occurrence) if occurrence else full, kind, clean_tag(full))

    def write(self, record: StepRecord, same_on_all_ranks: bool = False) -> None:
        def send(sink: Any) -> None:
            known, number = self._declared[1] * (self._declared[0] is sink), len(self._tags)
            if known < number:
                new = dict(list(self._tags.items())[known:])
                record.directives.append({"axis": self.name, "tags": new})
            sink.write(record)
            self._declared = (sink, number)

        self.stage.send(send, same_on_all_ranks)

    def follow(self, resume: Resume | None) -> None:
        """Forget what a resume of the log's own count does again, if that has not been done."""
        if self.is_behind(resume):
            self._followed = resume
            if resume is not None and resume.first_replaced is not None:
                self._restart(resume, resume.first_replaced)

    def is_behind(self, resume: Resume | None) -> bool:
        return resume is not None and resume is not self._followed

    def restart_tags(self, step: int, chosen: list[str]) -> None:
        """Forget only these histograms from `step` on."""
        with_counts = {*chosen, *(NON_FINITE + tag for tag in chosen)}
        replaced = Replaced(chosen, with_counts.__contains__)
        self.stage.send(lambda sink: sink.restart(step, lambda _: replaced))

    def mark(self, count: int) -> None:
        """Note where this watcher stands when the log's own count, or its epoch, is `count`."""
        tag = self._mark_tag()
        self.write(StepRecord(self.step, notes={self.tag((tag,), "note", tag): count}))

    def place_watcher(self, resume: Resume) -> None:
        """Go on from where this watcher stood at the point that the log resumes from."""
        clock, folder, first = self.stage.clock, self.stage.folder, resume.first_replaced
        self._followed = resume
        if first is None:
            step = None
        elif first == 0 or (clock.is_driven_by(self) and not clock.by_epoch):
            step = resume.step
        else:
            step = step_before_mark(
                folder, self._mark_tag(), first if clock.by_epoch else clock.step
            )
        if step is not None:
            self._restart(resume, step + 1 if step else 0)
        elif (step := last_step(folder, self.name)) is None:
            step = 0 if clock.by_epoch else resume.step
        self.step = step
        if (
            resume is clock.resume
            and clock.is_driven_by(self)
            and (clock.by_epoch or first is None)
        ):
            clock.step = resume.step = step

    def has_points_at(self, step: int, kind: str) -> bool:
        """Whether a watcher of this prefix has logged tensors of `kind` at `step` before."""
        parsed = (tags.parse(point[1]) for point, _ in skim.between(self.stage.folder, step, step))
        return any(each and (each[0], each[1].kind) == (self.prefix, kind) for each in parsed)

    def _mark_tag(self) -> str:
        unit = "epoch" if self.stage.clock.by_epoch else "step"
        return tags.prefixed(self.prefix, f"mxhist/at_{unit}")

    def _restart(self, resume: Resume, step: int) -> None:
        def send(sink: Any) -> None:
            if (sink.folder, self.name) not in resume.restarted:
                sink.restart(step, functools.partial(tags_of_axis, self.name))
                resume.restarted.add((sink.folder, self.name))

        self.stage.send(send)
