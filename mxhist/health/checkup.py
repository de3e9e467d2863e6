"""Applies the rules to one model's steps, so that one fault gives one story."""

from __future__ import annotations

import math
from typing import Callable, Iterable, Mapping

from ..stats.curves import Curve
from ..stats.table import StepStatistics
from . import causes, symptoms
from .causes import Cause
from .evidence import Evidence
from .finding import Finding
from .spikes import Spikes, StepNorm
from .symptoms import Symptom

_MOST_SPIKES = 100
_LEFT_OVER = 0.4
_CHECK_THE_DATA = "Check the data of that batch."


class Checkup:
    """Each method takes what is new, and returns the findings that come of it."""

    def __init__(self, metrics: Callable[[], Mapping[str, Curve]] = dict) -> None:
        self.findings: list[Finding] = []
        self._run, self.spikes = Evidence(metrics), Spikes()
        self._root: str | None = None  # The cause of a lasting fault, once one is known.
        self._is_ruined = False  # Nothing that follows NaN in the weights means anything.

    def add(self, table: StepStatistics) -> list[Finding]:
        run, known = self._run, len(self.findings)
        if self._is_ruined:
            return []
        if symptom := symptoms.non_finite(table):
            layers = table["parameter", "non_finite"]
            # A batch that the guard has stopped may still have spoiled running statistics.
            is_mild = symptom.name in layers and layers == table.having(
                "parameter", "non_finite", "statistic"
            )
            if not (is_mild and self._has("non_finite")):
                self._is_ruined = not is_mild
                run.previous, run.now = run.now, table
                return self._report(symptom, table.step, self._why_non_finite(table))
        run.add(table)
        for rule in symptoms.RULES if table.step and self._root is None else ():
            symptom = rule(run)
            if symptom is None or self._has(symptom.kind):
                continue
            cause = causes.cause_of(symptom.kind, run)
            if cause or not (symptom.needs_cause or self._has_lasting_fault()):
                self._report(symptom, table.step, cause)
                self._root = cause[0] if cause else None
                break
        return self.findings[known:]

    def add_norm(self, this: StepNorm) -> list[Finding]:
        run = self._run
        if self._is_ruined:
            return []
        if not this.is_finite:
            self._is_ruined = True
            names = [name for name, square in this.squares.items() if not math.isfinite(square)]
            text = "the gradient holds non-finite values (NaN or inf)"
            text += f", and likewise in {len(names) - 1} more" * (len(names) > 1)
            symptom = Symptom("non_finite", names[0], len(names), text)
            return self._report(symptom, this.step, self._why_non_finite(this.inputs()))
        if len(run.reached) < len(this.squares):
            run.reached.update(name for name, square in this.squares.items() if square > 0)
        run.norms.append(this.norm)
        run.first_norm = run.first_norm or this.norm
        is_spike = self.spikes.begins(this.norm) and self._root in (None, "bad_batch")
        return self._spike(this) if is_spike else []

    def add_stopped(
        self, table: StepStatistics, phase: str, name: str | None, sentence: str
    ) -> list[Finding]:
        """The guard has stopped this step, so the weights are sound and the other rules go on."""
        counts = table["gradient", "non_finite"]
        name = name or next(iter(counts), "gradient_norm")
        if any((each.kind, each.name) == ("non_finite", name) for each in self.findings):
            return []
        run, cause = self._run, None
        if phase == "input":
            cause = "bad_batch", _CHECK_THE_DATA
        elif phase == "parameter":
            cause = ("initialization", "Load sound weights.") if table.step == 1 else None
        elif phase != "unknown":
            last, run.now = run.now, table
            cause, run.now = self._why_non_finite(table), last
            cause = causes.arithmetic(run) if cause is None or cause[0] == "numerics" else cause
        text = (
            f"the guard stopped an update with non-finite gradients (NaN or inf). {sentence[:-1]}"
        )
        return self._report(
            Symptom("non_finite", name, sum(counts.values()), text), table.step, cause
        )

    def add_leftover(self, name: str, share: float, step: int) -> list[Finding]:
        if share < _LEFT_OVER or self._run.leftover or self._root or self._is_ruined:
            return []
        self._run.leftover, self._root = (name, share), "accumulation"
        text = f"about {share:.0%} of the gradient was left over from earlier updates"
        return self._report(
            Symptom("leftover_gradient", name, share, text), step, causes.accumulation(self._run)
        )

    def _spike(self, this: StepNorm) -> list[Finding]:
        count = sum(each.kind == "spike" for each in self.findings)
        if count >= _MOST_SPIKES:
            return []
        name = max(this.squares, key=this.squares.__getitem__)
        share = this.squares[name] / this.norm**2 if math.isfinite(this.norm) else 1.0
        text = (
            f"the gradient norm leapt to {this.norm:.3g} from at most "
            f"{max(self.spikes.course):.3g} before, and {share:.0%} of its square is here"
        )
        inputs, cause = this.inputs(), None
        if unusual := self._run.unusual_input(inputs):
            self._run.bad_batch, cause = this.step, ("bad_batch", f"{unusual} {_CHECK_THE_DATA}")
        elif inputs["input", "count"]:
            text += ". The inputs looked as usual, so check that batch's labels, and the rate"
        text += ". Later spikes are not reported" * (count + 1 == _MOST_SPIKES)
        return self._report(Symptom("spike", name, this.norm, text), this.step, cause)

    def _why_non_finite(self, inputs: StepStatistics) -> Cause:
        if unusual := self._run.unusual_input(inputs):
            return "bad_batch", f"{unusual} {_CHECK_THE_DATA}"
        if self._root is not None:
            return self._root, "It follows from the fault above."
        if inputs.step == 0:
            return "initialization", "Load sound weights."
        return causes.cause_of("non_finite", self._run) if self._run.now.layers else None

    def _has(self, kind: str) -> bool:
        return any(each.kind == kind for each in self.findings)

    def _has_lasting_fault(self) -> bool:
        return any(each.kind not in ("spike", "non_finite") for each in self.findings)

    def _report(self, symptom: Symptom, step: int, cause: Cause) -> list[Finding]:
        kind, name, value, text = symptom[:4]
        message = f"In `{name}` at step {step}, {text}." + (f" {cause[1]}" if cause else "")
        self.findings.append(Finding(kind, name, step, float(value), message, cause and cause[0]))
        return self.findings[-1:]


def story(findings: Iterable[Finding], metrics: Mapping[str, Curve]) -> list[Finding]:
    """Add the metrics that have turned to NaN, and put a known root before what has no cause."""
    told = list(findings)
    # Where the model's own NaN is known, the metrics only repeat it.
    known_from = min((each.step for each in told if each.kind == "non_finite"), default=math.inf)
    turned = filter(None, (metric_finding(name, curve) for name, curve in metrics.items()))
    told += [each for each in turned if each.step + 1 < known_from]
    has_root = any(each.cause not in (None, "bad_batch") for each in told)
    return sorted(told, key=lambda each: has_root and each.cause is None)


def metric_finding(name: str, curve: Curve) -> Finding | None:
    if curve.turned is None:
        return None
    step, value = curve.turned
    message = f"The metric `{name}` turned to {value} at step {step}, and has stayed non-finite."
    return Finding("non_finite", name, step, value, f"{message} `watch(guard=True)` finds where.")
