"""Imports tensorboardX without PyTorch, which it would load for the sake of a type annotation.

That takes seconds and hundreds of megabytes, in every program on a machine that has PyTorch.
"""

import importlib
import sys

if "torch" not in sys.modules:
    sys.modules["torch"] = None  # type: ignore[assignment]  # An import of it now fails.
    try:
        importlib.import_module("tensorboardX")
    finally:
        del sys.modules["torch"]
