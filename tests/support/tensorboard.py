"""The real TensorBoard, served on this machine."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
import urllib.parse
import urllib.request

from . import free_port

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Board:
    def __init__(self, url):
        self.url = url

    def get(self, route, until=bool, **query):
        """Ask until the answer satisfies `until`, since data loads in the background."""
        address = f"{self.url}/data/{route}?{urllib.parse.urlencode(query)}"
        deadline, answer = time.monotonic() + 60, None
        while time.monotonic() < deadline:
            with contextlib.suppress(OSError), _DIRECT.open(address, timeout=20) as reply:
                answer = reply.read()
                if reply.headers.get_content_type() == "application/json":
                    answer = json.loads(answer)
                if until(answer):
                    return answer
            time.sleep(0.1)
        raise AssertionError(f"{address} last gave {answer!r}")

    def series(self, plugin, run, tag, until=bool):
        return self.get(f"plugin/{plugin}/{plugin}", until, run=run, tag=tag)


@contextlib.contextmanager
def serving(logdir, fast=True, prefix="", env=None):
    port = free_port()
    options = ["--host=127.0.0.1", f"--port={port}", f"--load_fast={str(fast).lower()}"]
    options.append(f"--path_prefix={prefix}")
    process = subprocess.Popen(
        [sys.executable, "-m", "tensorboard.main", f"--logdir={logdir}", *options],
        env=env,
        start_new_session=True,  # So that its data server ends with it.
    )
    try:
        yield Board(f"http://127.0.0.1:{port}{prefix}")
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
