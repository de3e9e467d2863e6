"""Reads a model's parameters and gradients into a sample, as far as the options ask for them."""

from __future__ import annotations

import functools
from typing import Callable, Collection, Mapping

from ..models.interface import Layer, Model, Parameter, Updater
from ..models.norms import Norms
from ..models.values import Gradient, Values
from ..notices import Notices
from ..runs.stage import Stage
from ..selection import Names
from .options import Options
from .quantities import Sample

_OWN_TO_EACH_RANK = ("gradients", "activations", "inputs")


class Reader:
    def __init__(self, model: Model, options: Options, stage: Stage, notices: Notices) -> None:
        self._model, self._options, self._stage, self._notices = model, options, stage, notices

    def logs(self, kind: str) -> bool:
        return kind in self._options.kinds and (kind in _OWN_TO_EACH_RANK or not self._stage.rank)

    def selected(self) -> list[Parameter]:
        return [each for each in self._model.parameters() if each.names in self._options.selection]

    def inputs(self, sample: Sample, inputs: list[tuple[str, Values]]) -> None:
        """The rules see the inputs whether they are logged or not."""
        for name, values in inputs:
            with self._notices.contain(f"the input {name}"):
                sample.output("input", Layer(Names(name), "input"), values)
                if not (self.logs("inputs") and Names(name) in self._options.selection):
                    sample.table.unlogged.add(("input", name))

    def before_update(
        self, sample: Sample, updater: Updater, gradients: Mapping[str, Gradient]
    ) -> Norms | None:
        """Return the gradients' norms, if the sample has come by them."""
        # The weights first, since backward is still at work on the gradients.
        for parameter in updater.parameters() if self.logs("updates") else ():
            self._read(parameter, functools.partial(sample.before_update, parameter.names.name))
        if not self.logs("gradients"):
            return None
        self.gradients(sample, gradients)
        known = sample.squared_norms
        if not known.keys() >= gradients.keys():
            return None
        return Norms.known({name: known[name] for name in gradients})

    def gradients(
        self, sample: Sample, gradients: Mapping[str, Gradient], also: Collection[str] = ()
    ) -> None:
        chosen = {parameter.names.name for parameter in self.selected()}.union(also)
        for name in reversed(list(gradients)):  # The last are ready first, while backward goes on.
            with self._notices.contain(name):
                sample.gradient(name, gradients[name], name in chosen)

    def after_update(self, sample: Sample, updater: Updater) -> None:
        with self._notices.contain("learning rates"):
            sample.rates.update(updater.learning_rates())
            sample.table.put("model", "weight_decay", "", updater.weight_decay())

    def parameters(self, sample: Sample, is_updated: bool) -> None:
        logs_values, logs_updates = self.logs("parameters"), is_updated and self.logs("updates")
        logs_rates, put = is_updated and self.logs("learning_rates"), sample.table.put
        for parameter in self.selected():
            name, is_frozen = parameter.names.name, is_updated and self._model.is_frozen(parameter)
            if logs_rates and (is_frozen or name in sample.rates):
                put("parameter", "learning_rate", name, 0.0 if is_frozen else sample.rates[name])
            if logs_updates and is_frozen and self._model.value(parameter) is not None:
                put("parameter", "update_ratio", name, 0.0)
            if is_frozen and parameter.role != "statistic":
                sample.frozen.append(name)
            self._read(parameter, functools.partial(sample.parameter, parameter, logs_values))
        for statistic, figures in self._model.settings().items() if is_updated else ():
            for name, value in figures.items():
                put("setting", statistic, name, value)

    def initial_weights(self, sample: Sample, copies: dict[str, Values]) -> None:
        for parameter in self._model.parameters():
            if parameter.names.name in copies:
                with self._notices.contain(parameter.names.name):
                    sample.parameter(parameter, True, copies.pop(parameter.names.name))

    def warn_of_gaps(self, has_seen_training: bool, input_names: Collection[str]) -> None:
        if self._model.has_optimizer and self.logs("activations") and not has_seen_training:
            self._notices.warn(
                "no pass",
                "no training pass of the watched model was seen, so it has no activations; if it "
                "is part of a hybridized net, watch that net and select the part with node_names",
            )
        with self._notices.contain("the names of layers"):
            names = [each.names for each in self._model.parameters()] + self._model.layer_names()
            self._options.selection.warn_of_unmatched(
                [*names, *map(Names, input_names)], self._notices
            )

    def _read(self, parameter: Parameter, take: Callable[[Values], None]) -> None:
        with self._notices.contain(parameter.names.name):
            is_selected = parameter.names in self._options.selection
            if is_selected and (values := self._model.value(parameter)) is not None:
                take(values)
