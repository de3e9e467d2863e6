"""Scores the findings on the corpus: `findings.py [tuning | held-out] [WORDS IN A NAME]`.

Every third program of each list is held out. The rules are never tuned on those.
"""

import collections
import logging
import multiprocessing
import os
import sys
import tempfile
import warnings

os.environ.update(OMP_NUM_THREADS="1", MXNET_SUBGRAPH_VERBOSE="0")

import mxhist

import mxnet as mx
import numpy as np

from corpus.faulty import FAULTY
from corpus.healthy import HEALTHY

EVERY = (10, 100)


class Log(mxhist.LogMetricsCallback):
    """Both settings watch the very same run."""

    def __init__(self, folder, every):
        super().__init__(os.path.join(folder, str(every)))
        self.every, self.watchers = every, []

    def watch(self, *args, **options):
        self.watchers.append(super().watch(*args, every=self.every, **options))


def run(program):
    """Return the final error, and the findings at each setting."""
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    mx.random.seed(0)
    np.random.seed(0)
    with tempfile.TemporaryDirectory() as folder:
        logs = [Log(folder, every) for every in EVERY]
        error = program(logs)
        for log in logs:
            log.close()
        return error, [[found for each in log.watchers for found in each.findings] for log in logs]


def judge(name):
    """Return (whether it is faulty, a verdict for each setting) for a program and any twin."""
    cause, *programs = FAULTY.get(name) or (None, HEALTHY[name])
    errors, verdicts, lines = [], [], []
    for expected, program in zip((cause, None), programs):
        error, settings = run(program)
        errors.append(error)
        verdicts.append([_verdict(expected, findings) for findings in settings])
        for every, verdict, findings in zip(EVERY, verdicts[-1], settings):
            if verdict not in ("right cause", "quiet"):
                lines.append(
                    f"    every={every}: {verdict}. {findings[0].message if findings else ''}"
                )
    if cause and not errors[0] > 1.3 * errors[1] + 0.01:
        lines.append(
            f"    its twin is not clearly better: errors {errors[0]:.2f} and {errors[1]:.2f}"
        )
    print("\n".join([name, *lines]) + "\n" if lines else "", end="", flush=True)
    return verdicts


def _verdict(expected, findings):
    causes = {finding.cause for finding in findings} - {None}
    if expected is None:
        return "false alarm" if findings else "quiet"
    if not causes:
        return "no cause" if findings else "missed"
    return "right cause" if causes == {expected} else "wrong cause"


def main(parts=("tuning", "held-out"), words=""):
    for part in [parts] if isinstance(parts, str) else parts:
        lists = [list(FAULTY), list(HEALTHY)]
        names = [
            n
            for each in lists
            for at, n in enumerate(each)
            if (at % 3 == 2) == (part == "held-out")
        ]
        names = [name for name in names if any(word in name for word in words.split("|"))]
        with multiprocessing.get_context("spawn").Pool(2) as pool:
            verdicts = [each for some in pool.imap_unordered(judge, names) for each in some]
        for every, column in zip(EVERY, zip(*verdicts)):
            print(f"{part}, every={every}: {dict(sorted(collections.Counter(column).items()))}")


if __name__ == "__main__":
    main(*sys.argv[1:])
