"""`report`: one page that shows whole runs at a glance, and works offline."""

from __future__ import annotations

import html
import os

from ...arguments import Path
from ...board.paths import local_path, replacing
from .gathering import gather
from .page import page


class Report:
    """A page of HTML, which draws itself in a notebook."""

    def __init__(self, text: str) -> None:
        self._text = text

    def save(self, path: Path) -> None:
        """Write the page.

        Args:
            path: The file, which holds all that it needs and can be mailed.
        """
        with replacing(os.path.realpath(local_path(path))) as file:
            file.write(self._text.encode(errors="replace"))

    def __repr__(self) -> str:
        return f"Report({len(self._text) / 1e6:.1f} MB)"

    def _repr_html_(self) -> str:
        settings = 'sandbox="allow-scripts" style="width: 100%; height: 900px; border: 0"'
        return f'<iframe {settings} srcdoc="{html.escape(self._text)}"></iframe>'


def report(*logdirs: Path) -> Report:
    """Return a page with the findings, metrics, heat maps and histograms of some logs.

    Args:
        logdirs: Log folders, which are shown side by side on the same scales.

    Example:
        mxhist.report("logs/before", "logs/after").save("report.html")
    """
    if not logdirs:
        raise TypeError("report needs at least one log folder")
    return Report(page(gather([local_path(logdir) for logdir in logdirs])))
