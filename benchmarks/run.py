"""Run every benchmark, or those named, each in a fresh process."""

import subprocess
import sys
from pathlib import Path

NAMES = (
    "histograms",
    "scalars",
    "training",
    "memory",
    "observer",
    "reading",
    "scaling",
    "report",
    "findings",
)

for name in sys.argv[1:] or NAMES:
    subprocess.run([sys.executable, str(Path(__file__).with_name(f"{name}.py"))], check=True)
