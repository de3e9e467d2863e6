from mxhist.histogram import counting

import pytest


@pytest.fixture(autouse=True, params=[None, 0, 1, 2], ids=["numpy", "plain", "avx2", "avx512"])
def counting_path(request, monkeypatch):
    """Run on the NumPy path, and on each build of the kernel up to what this processor has."""
    if request.param is not None:
        assert counting._LEVEL is not None, "the C kernel was not built"
    monkeypatch.setattr(counting, "_LEVEL", request.param)
