"""Applies the rules to one model's steps."""

from __future__ import annotations

from ..stats.table import StepStatistics
from .finding import Finding
from .symptoms import CONSEQUENCES, RULES, non_finite


class Checkup:
    """Reports each kind of fault once."""

    def __init__(self) -> None:
        self.findings: list[Finding] = []
        self._first: StepStatistics | None = None

    def add(self, now: StepStatistics) -> list[Finding]:
        """Return the findings that are new at this step."""
        known = len(self.findings)
        if any(finding.kind == "non_finite" for finding in self.findings):
            return []  # Nothing that follows a NaN means anything.
        if self._first is None and (
            now.gradient_norm is not None or now["parameter", "update_ratio"]
        ):
            self._first = now
        first = self._first or now
        for rule in (non_finite,) if non_finite(now, first) else RULES:
            kinds = [finding.kind for finding in self.findings]
            finding = rule(now, first)
            if (
                finding
                and finding.kind not in kinds
                and not (kinds and finding.kind in CONSEQUENCES)
            ):
                self.findings.append(finding)
        return self.findings[known:]
