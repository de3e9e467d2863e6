"""See inside an MXNet model while it trains, in TensorBoard.

    log = mxhist.LogMetricsCallback("logs")
    log.watch(net, trainer)

The names in `__all__` are the public interface. The modules that hold them are not.
"""

from .activation_files import read_histograms
from .board.reader import Run, Series, read
from .callback import LogMetricsCallback
from .compat import as_mxboard
from .compat import restore_numpy_aliases as _restore_numpy_aliases
from .guard import NonFiniteError
from .health import Finding
from .histogram.value import Histogram
from .observer import ActivationObserver
from .pictures import make_image_grid
from .watch import Watcher
from .writer import SummaryWriter

__version__ = "0.1.0"
__all__ = [
    "ActivationObserver",
    "Finding",
    "Histogram",
    "LogMetricsCallback",
    "NonFiniteError",
    "Run",
    "Series",
    "SummaryWriter",
    "Watcher",
    "as_mxboard",
    "make_image_grid",
    "read",
    "read_histograms",
]

_restore_numpy_aliases()
