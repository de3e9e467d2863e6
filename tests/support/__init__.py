import os
import socket
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def python(code, *arguments, executable=sys.executable, check=True, **options):
    """Run `code` in a process of its own, where `support` can be imported."""
    options["env"] = {**os.environ, "PYTHONPATH": str(ROOT / "tests"), **options.get("env", {})}
    return command(executable, "-c", textwrap.dedent(code), *arguments, check=check, **options)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def command(*words, check=True, timeout=300, **options):
    done = subprocess.run(
        [str(word) for word in words], capture_output=True, text=True, timeout=timeout, **options
    )
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done
