"""The findings of a run that is read back."""

from __future__ import annotations

import collections
from typing import Any, Callable, Iterator

from ..arguments import Path
from ..board.points import runs_in
from ..health.checkup import Checkup, story
from ..health.finding import Finding
from ..stats.curves import Curve
from ..stats.history import History, Meaning, Tables
from ..stats.table import FINDINGS, FROZEN

#: What the rules need, and what can't be judged without it.
_NEEDS = {
    "gradients": (("gradient", "histogram"), "vanishing or exploding gradients"),
    "activations": (("activation", "histogram"), "dead or saturated layers"),
    "updates": (("parameter", "update_ratio"), "the size of the updates"),
}


def histories_in(
    logdir: Path, on_progress: Callable[[int], object] = int
) -> Iterator[tuple[str, History]]:
    """Yield each run that holds anything, and raise if there is none."""
    is_empty = True
    for run, paths in runs_in(logdir).items():
        history = History(paths, on_progress)
        if history.length:
            is_empty = False
            yield run, history
    if is_empty:
        raise ValueError(f"no readable events in {logdir}")


class Judge:
    """Takes the findings that a watcher has kept in the log, and applies the rules to the rest.

    A live watcher sees more than it logs, so judging its tags again would find less.
    """

    def __init__(self, history: History) -> None:
        self._history, self._tables = history, Tables(history)
        self._checkups: dict[str | None, Checkup] = collections.defaultdict(
            lambda: Checkup(lambda: self.curves)
        )
        #: The metrics by tag, and each watcher's frozen parameters.
        self.curves: dict[str, Curve] = collections.defaultdict(Curve)
        self.frozen: dict[str, list[str]] = {}
        self._kept: list[tuple[str, Finding]] = []
        self._columns: dict[str | None, set[tuple[str, str]]] = collections.defaultdict(set)

    def add(self, meaning: Meaning, step: int, value: Any) -> None:
        prefix, key, _ = meaning
        self._columns[prefix].add(key[:2])
        if key == FINDINGS:
            self._kept += [(prefix or "", Finding(**fields)) for fields in value]
        elif key == FROZEN:
            self.frozen[prefix or ""] = value
        elif key[:2] == ("metric", "scalar"):
            self.curves[key.layer].add(step, value)
        elif prefix is None and key.statistic != "non_finite":
            return  # Of a histogram that no watcher wrote, there is nothing else to judge.
        elif prefix not in self._history.with_findings:
            table = self._tables.add(meaning, step, value)
            if table is not None:
                self._checkups[prefix].add(table)

    def findings(self) -> list[tuple[str, Finding]]:
        """Return each finding with its prefix. Call this once, after the last value."""
        for prefix, table in self._tables.unfinished().items():
            self._checkups[prefix].add(table)
        checkups = self._checkups.items()
        found = self._kept + [(prefix or "", f) for prefix, each in checkups for f in each.findings]
        prefixes = {id(finding): prefix for prefix, finding in found}
        told = story((finding for _, finding in found), self.curves)
        return [(prefixes.get(id(finding), ""), finding) for finding in told]

    def gaps(self) -> Iterator[dict[str, Any]]:
        """Say what there was nothing to judge by."""
        watchers = {prefix: seen for prefix, seen in self._columns.items() if prefix is not None}
        if not watchers:
            message = "Nothing was logged by `watch`, so there was only NaN and inf to look for."
            yield {"prefix": None, "missing": list(_NEEDS), "message": message}
        for prefix, seen in watchers.items():
            missing = {kind: what for kind, (column, what) in _NEEDS.items() if column not in seen}
            if missing:
                message = f"No {' or '.join(missing)} were logged, so these were not judged: "
                message += "; ".join(missing.values()) + "."
                yield {"prefix": prefix, "missing": list(missing), "message": message}
