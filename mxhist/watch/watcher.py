"""The handle that `watch` returns."""

from __future__ import annotations

import weakref
from typing import Any

from ..health.finding import Finding
from .sampler import Sampler


class Watcher:
    """What `watch` returns. It watches until it is detached, whether you keep it or not.

    Example:
        with log.watch(net, trainer) as watcher:
            train()
        for finding in watcher.findings:
            print(finding.message)
    """

    def __init__(self, sampler: Sampler) -> None:
        # Weakly, so that a log doesn't keep alive each net that it has ever watched.
        self._sampler, self._journal = weakref.ref(sampler), sampler.journal
        self._recorder = sampler.recorder

    def __reduce__(self) -> Any:
        return _Copy, (self.findings,)

    @property
    def findings(self) -> list[Finding]:
        """What has looked wrong so far, with the root of a fault first."""
        self._catch_up()
        return self._journal.findings()

    def sample_next(self) -> None:
        """Sample the coming step, whatever `every` says."""
        if (sampler := self._sampler()) is not None:
            sampler.schedule.sample_in(1)

    def detach(self) -> None:
        """Stop watching. This is safe at any moment, and more than once."""
        if (sampler := self._sampler()) is not None:
            sampler.detach()
        self._recorder.catch_up()
        self._journal.close()

    def __enter__(self) -> Watcher:
        return self

    def __exit__(self, *exception: object) -> None:
        self.detach()

    @property
    def _subject(self) -> Any:
        """The model, for as long as it is watched."""
        sampler = self._sampler()
        return sampler.model.subject if sampler and self._journal.is_open else None

    def _catch_up(self) -> None:
        if (sampler := self._sampler()) is not None:
            sampler.catch_up()
        self._recorder.catch_up()


class _Copy(Watcher):
    """The copy of a watcher has its findings, and watches nothing."""

    def __init__(self, findings: list[Finding]) -> None:
        self._findings = findings

    @property
    def findings(self) -> list[Finding]:
        return list(self._findings)

    def sample_next(self) -> None:
        pass

    def detach(self) -> None:
        pass
