"""A run's configuration, as the hparams that TensorBoard's own tab shows."""

from __future__ import annotations

import math
import numbers
import sys
from typing import Dict, Mapping, Union

from tensorboardX.proto.plugin_hparams_pb2 import HParamsPluginData

from . import summaries

Config = Dict[str, Union[bool, int, float, str]]


def encoded(config: Mapping[str, object]) -> bytes:
    """Return a Summary. No end is claimed for the session, since the run has only begun."""
    settings = {summaries.encodable(name): _setting(value) for name, value in config.items()}
    start, _end = summaries.hparams(settings)
    return start


def with_script(config: Mapping[str, object], script: Mapping[str, object]) -> dict[str, object]:
    """Add the script's options. One whose name is taken for another value gets a longer name."""
    joined = {**config, "mxhist_version": sys.modules["mxhist"].__version__}
    for name, value in script.items():
        joined[name if joined.get(name, value) == value else f"script_{name}"] = value
    return joined


def updated(config: Config, later: Config) -> Config:
    """A second net adds to a run's settings, and a new run into the same folder replaces them."""
    return later if "mxhist_version" in later else {**config, **later}


def decoded(plugin_content: bytes) -> Config:
    """Read any writer's settings. They hold every number as a float."""
    config: Config = {}
    settings = HParamsPluginData.FromString(plugin_content).session_start_info.hparams
    for name, setting in sorted(settings.items()):
        form = setting.WhichOneof("kind")
        if form == "number_value" and setting.number_value.is_integer():
            config[name] = int(setting.number_value)
        elif form in ("number_value", "string_value", "bool_value"):
            config[name] = getattr(setting, form)
    return config


def _setting(value: object) -> bool | float | str:
    """TensorBoard sends the settings as JSON, which has no NaN or inf."""
    if isinstance(value, bool):
        return value
    if isinstance(value, numbers.Real) and math.isfinite(value):
        return float(value)
    return summaries.encodable(str(value))
