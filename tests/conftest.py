import logging
import os

# Tests run two at a time, and MXNet's threads spin while they wait for a core.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("MXNET_SUBGRAPH_VERBOSE", "0")

import mxhist

import hypothesis
import pytest

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture
def log(tmp_path):
    with mxhist.LogMetricsCallback(tmp_path) as callback:
        yield callback


@pytest.fixture
def warned(caplog):
    """Call it for the warnings that mxhist has given so far."""
    return lambda: [
        record.getMessage()
        for record in caplog.records
        if record.name == "mxhist" and record.levelno >= logging.WARNING
    ]


@pytest.fixture
def numpy_mode():
    import mxnet as mx

    mx.npx.set_np()
    yield
    mx.npx.reset_np()
