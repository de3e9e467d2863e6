"""NaN that never reaches a gradient, because the loop drops the batch."""

from __future__ import annotations

from ..evidence import Evidence
from ..rule import Rule, Symptom


def _skipped_passes(run: Evidence) -> Symptom | None:
    task = run.latest.task
    if task is None or task.skipped is None:
        return None
    passes, phase, name, sentence = task.skipped
    count = "a training pass" if passes == 1 else f"{passes:,} training passes"
    text = f"{count} gave NaN or inf, which the loop skipped and so learnt nothing from. "
    text += sentence.rstrip(".") or "With guard=True, mxhist names the layer where it began"
    return Symptom(name or "output", passes, text, is_input=phase == "input")


RULES = [Rule("non_finite", _skipped_passes, applies=lambda table: table.task is not None)]
