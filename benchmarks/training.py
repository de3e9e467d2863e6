"""What `watch` adds to training: a small MLP, where fixed costs show, and a ResNet-18.

Each setting has a process of its own, since a watcher also wraps some of MXNet's classes. They
take turns in shuffled order, so that all meet the same noise.
"""

import json
import random
import statistics
import subprocess
import sys
from operator import truediv
from pathlib import Path

from timing import table

PERIOD = 100
EVERY_STEP = "All kinds at every step"
SETTINGS = {
    "plain": None,
    "Nothing: a second plain net, which shows the noise": None,
    "Its defaults": {},
    "`recorder=False`": {"recorder": False},
    "`guard=True`": {"guard": True},
    "`autolog` in place of `watch`": "autolog",
    "Parameters and gradients at every step": {"every": 1, "kinds": ["parameters", "gradients"]},
    EVERY_STEP: {"every": 1},
}
#: The net, how its loop waits, the steps of a turn, the turns that warm up, and those that count.
LOOPS = {
    "MLP, `asscalar`": ("mlp", "asscalar", PERIOD, 1, 15),
    "MLP, `waitall`": ("mlp", "waitall", PERIOD, 1, 7),
    "ResNet-18": ("resnet", "asscalar", 1, 3, 13),
}


def start(*arguments):
    command = [sys.executable, str(Path(__file__).with_name("loops.py")), json.dumps(arguments)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def turn(process):
    print(file=process.stdin, flush=True)
    return float(process.stdout.readline())


def measure(net, waits, steps, warm_up, rounds, settings=SETTINGS):
    """Return a plain step's time, and each setting's median ratio to it in the same round."""
    processes = {name: start(net, waits, steps, options) for name, options in settings.items()}
    times = {name: [] for name in settings}
    for _ in range(warm_up + rounds):
        for name in random.sample(list(settings), len(settings)):
            times[name].append(turn(processes[name]))
    for process in processes.values():
        process.communicate()
    plain = times.pop("plain")[warm_up:]
    added = {n: statistics.median(map(truediv, t[warm_up:], plain)) - 1 for n, t in times.items()}
    for name in added:
        # The median of single steps is an ordinary one, so a sample's share has to be added.
        if steps < PERIOD and settings[name] is not None and "every" not in settings[name]:
            added[name] += (added[EVERY_STEP] - added[name]) / PERIOD
    return statistics.median(plain) / steps, added


if __name__ == "__main__":
    results = {title: measure(*loop) for title, loop in LOOPS.items()}
    rows = [["A plain step takes", *(f"{step * 1e3:.1f} ms" for step, _ in results.values())]]
    for name in list(SETTINGS)[1:]:
        rows.append([name, *(f"{added[name]:+.0%}" for _, added in results.values())])
    table(["`watch` with", *results], rows)
