"""The entry point of mxhist's tab in TensorBoard.

TensorBoard dies if an entry point fails to import, but goes on if a loader fails. So this lies
outside the package, and imports it only in `load`.
"""

from __future__ import annotations

from tensorboard.plugins import base_plugin


class Loader(base_plugin.TBLoader):
    def load(self, context: base_plugin.TBContext) -> base_plugin.TBPlugin | None:
        from mxhist.views.tab import plugin_for

        return plugin_for(context)
