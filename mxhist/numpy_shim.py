"""What MXNet needs in order to run on a NumPy that is newer than itself."""

from __future__ import annotations

import numpy as np


def restore_numpy_aliases() -> None:
    """Put back the aliases that NumPy 1.24 removed, which MXNet and its libraries still use."""
    if "1.24.0" <= np.lib.NumpyVersion(np.__version__) < "2.0.0a0":
        for alias in (bool, int, float, complex, object, str):
            vars(np).setdefault(alias.__name__, alias)
