"""What the benchmarks share."""

import json
import random
import statistics
import subprocess
import sys
import time
from pathlib import Path

MXBOARD_PYTHON = Path(__file__).resolve().parents[1] / ".venv-mxboard" / "bin" / "python"


def seconds(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def best(action, rounds=3):
    return min(seconds(action) for _ in range(rounds))


def medians(actions, rounds):
    """Give each action the same tries, in turn, so that a slow spell of the machine hits all."""
    times = {name: [] for name in actions}
    for _ in range(rounds):
        for name in random.sample(list(actions), len(actions)):
            times[name].append(seconds(actions[name]))
    return {name: statistics.median(each) for name, each in times.items()}


def megabytes(field="VmRSS"):
    """Return the resident memory, or with "VmHWM" its peak. Linux only."""
    line = next(x for x in Path("/proc/self/status").read_text().splitlines() if field in x)
    return int(line.split()[1]) / 1024


def reset_peak():
    Path("/proc/self/clear_refs").write_text("5")


def elsewhere(script, *arguments, python=sys.executable):
    """Run a script in a process of its own, and return the JSON that it prints last."""
    output = subprocess.run([str(python), script, *arguments], stdout=subprocess.PIPE, check=True)
    return json.loads(output.stdout.splitlines()[-1])


def row(what, figure, target="", detail=""):
    print(f"  {what:<46} {figure:>11}  {target:<10} {detail}", flush=True)


def table(heads, rows):
    """Print it as docs/performance.md holds it."""
    print()
    for cells in (heads, ["---"] * len(heads), *rows):
        print(f"| {' | '.join(map(str, cells))} |")
    print(flush=True)
