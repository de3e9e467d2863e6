"""The table of findings in docs/diagnosis.md: every scenario of the tests, over five seeds."""

import collections
import logging
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support import scenarios

logging.getLogger("mxhist").setLevel(logging.ERROR)
faults = {name: options for name, (options, _, _) in scenarios.FAULTS.items()}
for name, options in {**faults, **scenarios.HEALTHY, **scenarios.ZOO}.items():
    outcomes = collections.Counter()
    for seed in range(5):
        with tempfile.TemporaryDirectory() as folder:
            findings = scenarios.run(folder, seed, **options)
        outcomes.update([f"{f.kind} in {f.name} at step {f.step}" for f in findings] or ["none"])
    print(f"{name}: " + "; ".join(f"{what} ({n} of 5)" for what, n in outcomes.items()), flush=True)
