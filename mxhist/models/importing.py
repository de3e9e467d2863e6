"""Runs something as soon as MXNet has been imported, without importing it.

A script may set MXNet's environment variables before its import, and they have to count.
"""

from __future__ import annotations

import contextlib
import importlib.util
import sys
from typing import Any, Callable


class WhenImported:
    def __init__(self, action: Callable[[], None]) -> None:
        self._action = action
        self._is_looking = False
        if "mxnet" in sys.modules:
            action()
        else:
            sys.meta_path.insert(0, self)

    def cancel(self) -> None:
        with contextlib.suppress(ValueError):
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "mxnet" or self._is_looking:
            return None
        try:
            self._is_looking = True
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_looking = False
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_act(module: Any) -> None:
                execute(module)
                if self in sys.meta_path:
                    self.cancel()
                    self._action()

            spec.loader.exec_module = execute_and_act
        return spec
