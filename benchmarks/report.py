"""The report of a made-up log with about as many tensors as ResNet-110's, and 600 samples."""

import os
import sys
import tempfile
import time
from pathlib import Path

import mxhist

import numpy as np

from timing import megabytes, reset_peak, row, seconds

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from support.browser import chromium, wait_for

TENSORS = {"parameter": 554, "gradient": 334, "activation": 336}

with tempfile.TemporaryDirectory() as folder:
    random, page = np.random.RandomState(0), os.path.join(folder, "report.html")
    pool = [(random.normal(size=512) * random.lognormal(-3)).astype("float32") for _ in range(5000)]
    with mxhist.SummaryWriter(folder, verbose=False) as writer:
        for step in range(0, 60_000, 100):
            for kind, count in TENSORS.items():
                for layer, at in enumerate(random.randint(len(pool), size=count).tolist()):
                    writer.add_histogram(f"{kind}_histogram/{layer}.weight", pool[at], step)
                    if kind == "gradient":
                        writer.add_scalar(f"update_ratio/{layer}.weight", at / 1e6, step)
    size, before = sum(each.stat().st_size for each in os.scandir(folder)) / 1e6, megabytes()
    reset_peak()
    making = seconds(lambda: mxhist.report(folder).save(page))
    print(f"A report of {sum(TENSORS.values())} tensors, from a log of {size:.0f} MB")
    row("making it", f"{making:.0f} s", "", f"+{megabytes('VmHWM') - before:.0f} MB of memory")
    row("the page", f"{os.path.getsize(page) / 1e6:.1f} MB", "<= 15 MB")
    with chromium() as browser:
        began = time.perf_counter()
        browser.get(f"file://{page}")
        wait_for(browser, "return document.body.dataset.ready")
        row("opening it in Chromium", f"{time.perf_counter() - began:.1f} s")
