"""Reading a long log, beside TensorBoard's Rust loader with its checksums on.

Each job has a process of its own, whose start is left out.
"""

import contextlib
import io
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile

import mxhist
from mxhist import cli
from mxhist.views.following import Follower

import tensorboard_data_server

import long_log
from timing import elsewhere, megabytes, reset_peak, seconds, table

SAMPLES, ROUNDS = 300, 3
JOBS = {
    "`read` of one tag": lambda log, _: mxhist.read(log, tags="loss"),
    "`read`": lambda log, _: mxhist.read(log),
    "`check`": lambda log, _: cli.main(["check", log]),
    "`report`": lambda log, _: mxhist.report(log).save(f"{log}.html"),
    "`diff` of two such logs": lambda *logs: cli.main(["diff", *logs]),
}
#: `read` returns all that it reads, so its memory has to grow.
FLAT_JOBS = [name for name in JOBS if name != "`read`"]


def rust_loader(log):
    """Return the seconds that it reports for its load."""
    options = ["--host=127.0.0.1", "--port=0", "--checksum", "--reload=once", "--verbose"]
    command = [tensorboard_data_server.server_binary(), f"--logdir={log}", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        line = next(line for line in server.stderr if "Finished load cycle" in line)
        server.terminate()
    number, unit = re.search(r"\(([\d.]+)(m?s)\)", line).groups()
    return float(number) / (1000 if unit == "ms" else 1)


def time_and_memory(job, *logs):
    before = megabytes()
    reset_peak()
    with contextlib.redirect_stdout(io.StringIO()):
        time = seconds(lambda: JOBS[job](*logs))
    return time, megabytes("VmHWM") - before


def following(log, *sizes):
    """Return the seconds to take in and judge each addition, as the tab does."""
    (name,) = os.listdir(log)
    sizes, times = list(map(int, sizes)), []
    with open(os.path.join(log, name), "rb+") as file:
        file.seek(sizes[0])
        additions = [file.read(stop - start) for start, stop in zip(sizes, sizes[1:])]
        file.truncate(file.seek(sizes[0]))
        follower = Follower([log])
        follower.read_once()
        for addition in additions:
            file.write(addition)
            file.flush()
            times.append(seconds(follower.read_once))
    return times


def additions(log, ends):
    """Return the seconds for one sample with its 100 steps, and for 30 of them."""
    sizes = [*ends[-36:-30], ends[-1]]
    *single, many = elsewhere(__file__, "following", log, *map(str, sizes))
    return statistics.median(single), many


def measure(folder, real, has_evidence):
    """Return a column of the table of times, and two of that of growth."""
    logs = [os.path.join(folder, name) for name in "ab"]
    ends, _ = [long_log.write(*each, SAMPLES, has_evidence) for each in zip(logs, real)]
    peer, found = [], {job: [] for job in JOBS}
    for _ in range(ROUNDS):
        for job, results in found.items():
            results.append(elsewhere(__file__, "time_and_memory", job, *logs))
        peer.append(rust_loader(logs[0]))
    peer = statistics.median(peer)
    times = {job: statistics.median(time for time, _ in found[job]) for job in JOBS}
    column = [f"{ends[-1] / 1e6:.0f} MB", f"{peer:.2f} s"]
    column += [f"{time / peer:.2f} ({time:.2f} s)" for time in times.values()]
    growth = [f"{max(memory for _, memory in found[job]):.0f} MB" for job in FLAT_JOBS]
    growth += [f"{time * 1e3:.0f} ms" for time in additions(logs[0], ends)]

    for log in logs:
        shutil.rmtree(log)
    ends, _ = [long_log.write(*each, 10 * SAMPLES, has_evidence) for each in zip(logs, real)]
    longer = [elsewhere(__file__, "time_and_memory", job, *logs) for job in FLAT_JOBS]
    longer = [
        f"{mb:.0f} MB in {time / times[job]:.1f} times the time"
        for job, (time, mb) in zip(FLAT_JOBS, longer)
    ]
    longer += [f"{time * 1e3:.0f} ms" for time in additions(logs[0], ends)]
    return column, growth, longer


def main():
    real, results = [long_log.real_events(seed) for seed in (1, 2)], []
    for has_evidence in (False, True):
        with tempfile.TemporaryDirectory() as folder:
            results.append(measure(folder, real, has_evidence))
    tags, evidence = results
    names = ["The log", "The Rust loader", *JOBS]
    table(["", "Tags only", "As `watch` writes it"], zip(names, tags[0], evidence[0]))
    names = [*FLAT_JOBS, "Following one more sample", "Following 30 more"]
    heads = ["", "Tags only", "Ten times as long", "As `watch` writes it", "Ten times as long"]
    table(heads, zip(names, *tags[1:], *evidence[1:]))


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
    else:
        main()
