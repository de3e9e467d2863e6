"""What old code needs in order to run on today's packages."""

from __future__ import annotations

import importlib.machinery
import sys
import types

import numpy as np

from .pictures import make_image_grid
from .summary_writer import SummaryWriter


def restore_numpy_aliases() -> None:
    """Put back the aliases that NumPy 1.24 removed, which MXNet and its libraries still use."""
    if np.lib.NumpyVersion(np.__version__) >= "1.24.0":
        for alias in (bool, int, float, complex, object, str):
            vars(np).setdefault(alias.__name__, alias)


def as_mxboard() -> None:
    """Make `import mxboard` give mxhist's writer, whether or not mxboard is installed.

    Call it before the code that imports mxboard:

        mxhist.as_mxboard()
        callback = mx.contrib.tensorboard.LogMetricsCallback("logs")
    """
    _publish(
        "mxboard",
        __path__=[],
        __version__="0.1.0",
        SummaryWriter=SummaryWriter,
        utils=_publish("mxboard.utils", make_image_grid=make_image_grid),
        writer=_publish("mxboard.writer", SummaryWriter=SummaryWriter),
    )


def _publish(name: str, **members: object) -> types.ModuleType:
    module = sys.modules[name] = types.ModuleType(name, "mxhist, standing in for mxboard.")
    vars(module).update(members, __spec__=importlib.machinery.ModuleSpec(name, None))
    return module
