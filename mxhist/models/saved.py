"""Parameter files, as Module and Gluon save them."""

from __future__ import annotations

import re
from typing import Any

import mxnet as mx


def load_parameters(path: str) -> dict[str, Any]:
    """Return a `.params` file's arrays by name, or raise ValueError with a one-line cause."""
    try:
        try:
            loaded = mx.nd.load(path)
        except mx.MXNetError as error:
            if "np_shape" not in str(error):
                raise
            with mx.util.np_shape(True):  # It was saved under `npx.set_np()`.
                loaded = {name: array.asnumpy() for name, array in mx.nd.load(path).items()}
    except (mx.MXNetError, UnicodeError, MemoryError) as error:
        cause = str(error).strip().splitlines()[-1].rsplit(": ", 1)[-1] if str(error) else "too big"
        raise ValueError(f"not a sound parameter file ({cause})") from None
    if not isinstance(loaded, dict):
        raise ValueError("it holds no named parameters")
    return {re.sub("^(arg|aux):", "", name): array for name, array in loaded.items()}
