"""The handle that `watch` returns."""

from __future__ import annotations

import weakref
from typing import Any

from ..health.finding import Finding
from ..process import shared
from .recorder import Recorder
from .sampler import Sampler


class Attachment:
    """Refers to the sampler weakly, so that a log doesn't keep alive each net that it watched."""

    def __init__(self, sampler: Sampler) -> None:
        self.sampler = weakref.ref(sampler)
        self.recorder: Recorder = sampler.recorder

    @property
    def subject(self) -> Any:
        """The model, for as long as it is watched."""
        sampler = self.sampler()
        return sampler.model.subject if sampler and sampler.count.is_open else None

    def flush(self) -> None:
        if (sampler := self.sampler()) is not None:
            sampler.flush()
        self.recorder.flush_all(is_final=False)

    def detach(self) -> None:
        if (sampler := self.sampler()) is not None:
            sampler.detach()
        elif shared.taps is not None:  # The net was dropped while it was watched.
            shared.taps.remove_if_idle()
        self.recorder.close()


class Watcher:
    """What `watch` returns. It watches until it is detached, whether you keep it or not.

    Example:
        with log.watch(net, trainer) as watcher:
            train()
        for finding in watcher.findings:
            print(finding.message)
    """

    def __init__(self, attachment: Attachment) -> None:
        self._attachment = attachment

    def __reduce__(self) -> Any:
        return _Copy, (self.findings,)

    @property
    def findings(self) -> list[Finding]:
        """What has looked wrong so far, with the root of a fault first."""
        self._attachment.flush()
        return self._attachment.recorder.findings()

    def sample_next(self) -> None:
        """Sample the coming step, whatever `every` says."""
        self._attachment.recorder.count.sample_in(1)

    def detach(self) -> None:
        """Stop watching. This is safe at any moment, and more than once."""
        self._attachment.detach()

    def __enter__(self) -> Watcher:
        return self

    def __exit__(self, *exception: object) -> None:
        self.detach()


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
