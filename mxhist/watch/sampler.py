"""When to sample a model in training."""

from __future__ import annotations

import dataclasses
import functools
from typing import Callable, Sequence

import numpy as np

from ..health.symptoms import Checkup, Finding
from ..histogram.tensor import Tensor
from ..models.interface import Listener, Model, Parameter, Site
from ..notices import Notices, logger
from ..runs.clock import Clock
from ..runs.stage import Destination
from ..stats.history import snapshot_of
from .guard import find_fault
from .options import Options
from .quantities import Sample, layout

_OWN_TO_EACH_RANK = ("gradients", "activations")


class Watcher:
    """What `watch` returns. It watches until it is detached, whether you keep it or not.

    with log.watch(net, trainer) as watcher:
        train()
    for finding in watcher.findings:
        print(finding.message)
    """

    def __init__(self, sampler: Sampler) -> None:
        self._sampler = sampler

    @property
    def findings(self) -> list[Finding]:
        return list(self._sampler.checkup.findings)

    def detach(self) -> None:
        """Stop watching. This is safe at any moment, and more than once."""
        self._sampler.detach()

    def __enter__(self) -> Watcher:
        return self

    def __exit__(self, *exception: object) -> None:
        self.detach()


@dataclasses.dataclass
class Roster:
    """One stage's prefixes: the sampler attached under each, and the step that each has reached."""

    attached: dict[str, Sampler] = dataclasses.field(default_factory=dict)
    steps: dict[str, int] = dataclasses.field(default_factory=dict)


class Sampler(Listener):
    """Counts one model's updates. A step's sample is gathered piece by piece, and written whole."""

    def __init__(
        self,
        model: Model,
        options: Options,
        destination: Destination,
        clock: Clock,
        roster: Roster,
        resume: Callable[[int], None],
    ) -> None:
        if options.prefix in roster.attached:
            raise ValueError(
                f"a model is being watched under the prefix {options.prefix!r} already; "
                "give this one another prefix"
            )
        if options.guard and not model.has_optimizer:
            raise ValueError("guard=True checks gradients, so it needs the net's trainer")
        self.model, self.notices, self.checkup = model, Notices(), Checkup()
        self._options, self._destination, self._clock = options, destination, clock
        self._roster, self._resume_clock = roster, resume
        self._step = self._first_step = clock.add_watcher(self, roster.steps.get(options.prefix))
        roster.attached[options.prefix], roster.steps[options.prefix] = self, self._step
        self._extra_step: int | None = None
        self._sample: Sample | None = None
        self._weights_before: dict[str, np.ndarray] = {}
        self._initial: dict[str, np.ndarray] | None = None
        self._has_trained = self._pass_counts = self._has_sampled = False
        model.attach(self)

    def detach(self) -> None:
        if id(self) in self._clock.watchers:
            self._clock.watchers.remove(id(self))
            del self._roster.attached[self._options.prefix]
        self.model.detach()
        self._sample, self._weights_before = None, {}

    def sample_after(self, updates: int) -> None:
        self._extra_step = self._step + updates

    def resume(self, epoch: int) -> None:
        self._resume_clock(epoch)
        if self._clock.has_just_resumed(epoch):
            self._step = self._first_step = self._clock.start

    def begin_pass(self, training: bool) -> bool:
        # With no optimizer every pass is a step, until training shows which are validation.
        self._has_trained |= training
        self._pass_counts = training or not (self._has_trained or self.model.has_optimizer)
        if not self._pass_counts:
            return False
        self._await_initial_weights()
        return self._is_due() and self._logs("activations")

    def wants(self, site: Site) -> bool:
        return any(layer.names in self._options.selection for layer in site.layers)

    def activation(self, site: Site, values: np.ndarray) -> None:
        for layer in site.layers:
            if layer.names in self._options.selection:
                self._open_sample().activation(layer, values)

    def end_pass(self) -> None:
        if self._pass_counts:
            self._write_initial_weights()
            if not self.model.has_optimizer:
                self.after_update(True)

    def before_update(self) -> None:
        self._destination.note_training()
        self._await_initial_weights()
        self._write_initial_weights()
        if self._options.guard and not self.model.forgives_overflow():
            self._guard()
        if self._is_due():
            self._read_gradients()
            if self._logs("updates"):
                self._each_selected(self._remember_weights)

    def after_update(self, applied: bool) -> None:
        if id(self) not in self._clock.watchers:
            return
        if applied and self._is_due():
            self._read_parameters()
            self._warn_of_gaps()
            self._write(self._open_sample())
        self._sample, self._weights_before = None, {}
        if applied:
            self._step = self._roster.steps[self._options.prefix] = self._step + 1
            if self._clock.watchers[0] == id(self):
                self._clock.jump(self._clock.step + 1)

    def _is_due(self) -> bool:
        coming, is_first = self._step + 1, self._step == self._first_step
        return is_first or coming % self._options.every == 0 or coming == self._extra_step

    def _logs(self, kind: str) -> bool:
        return kind in self._options.kinds and (
            kind in _OWN_TO_EACH_RANK or not self._destination.rank
        )

    def _new_sample(self, step: int) -> Sample:
        return Sample(self._destination.entry(step, self._options.prefix), self._options.bins)

    def _open_sample(self) -> Sample:
        self._sample = self._sample or self._new_sample(self._step + 1)
        return self._sample

    def _each(self, action: Callable[[Parameter], None], order: int = 1) -> None:
        with self.notices.contain("parameters"):
            for parameter in self.model.parameters()[::order]:
                with self.notices.contain(parameter.names.name):
                    action(parameter)

    def _each_selected(self, action: Callable[[Parameter], None]) -> None:
        self._each(lambda each: action(each) if each.names in self._options.selection else None)

    def _await_initial_weights(self) -> None:
        """Copy each one as soon as it exists: a first pass already moves BatchNorm's statistics."""
        if self._initial is not None:
            return
        self._initial = initial = {}

        def remember(parameter: Parameter) -> None:
            with self.notices.contain(parameter.names.name):
                if (
                    self._step == self._first_step
                    and (value := self.model.value(parameter)) is not None
                ):
                    initial[parameter.names.name] = value.copy()

        if self._logs("parameters"):
            self._each_selected(
                lambda p: self.model.when_initialized(p, functools.partial(remember, p))
            )

    def _write_initial_weights(self) -> None:
        initial = self._initial
        if initial:
            sample = self._new_sample(self._first_step)
            for name in (parameter.names.name for parameter in self.model.parameters()):
                if name in initial:
                    with self.notices.contain(name):
                        sample.parameter(name, initial[name])
            initial.clear()
            self._write(sample, same_on_all_ranks=True)

    def _remember_weights(self, parameter: Parameter) -> None:
        if self.model.is_trained(parameter) and (value := self.model.value(parameter)) is not None:
            self._weights_before[parameter.names.name] = value.copy()

    def _read_gradients(self, also: Sequence[str] = ()) -> None:
        sample = self._open_sample()

        def read(parameter: Parameter) -> None:
            name, gradient = parameter.names.name, self.model.gradient(parameter)
            if gradient is not None:
                tensor = Tensor([gradient], scale=self.model.gradient_scale(parameter))
                is_selected = name in also or parameter.names in self._options.selection
                sample.gradient(name, tensor, is_selected)

        if also or self._logs("gradients"):
            self._each(read, order=-1)  # The last layers are ready first, while backward goes on.

    def _read_parameters(self, updated: bool = True) -> None:
        sample, updated = self._open_sample(), updated and self.model.has_optimizer
        logs_values, logs_updates = self._logs("parameters"), updated and self._logs("updates")
        rates = None
        if updated and self._logs("learning_rates"):
            with self.notices.contain("learning rates"):
                rates = self.model.learning_rates()

        def read(parameter: Parameter) -> None:
            name = parameter.names.name
            if rates is not None:
                sample.learning_rate(name, rates[name] if self.model.is_trained(parameter) else 0.0)
            value = self.model.value(parameter) if logs_values or logs_updates else None
            if value is not None and logs_values:
                sample.parameter(name, value)
            if value is not None and logs_updates:
                sample.update(name, self._weights_before.get(name), value)

        self._each_selected(read)

    def _guard(self) -> None:
        error = None
        with self.notices.contain("the guard's check"):
            error = find_fault(self.model, self._step + 1)
        if error is not None:
            self._read_gradients(also=error.names)
            self._read_parameters(updated=False)
            self._write(self._open_sample())
            raise error

    def _warn_of_gaps(self) -> None:
        if self._has_sampled:
            return
        if self.model.has_optimizer and self._logs("activations") and not self._has_trained:
            self.notices.warn(
                "no pass",
                "no training pass of the watched model was seen, so it has no activations; if it "
                "is part of a hybridized net, watch that net and select the part with node_names",
            )
        with self.notices.contain("the names of layers"):
            selection, layers = self._options.selection, self.model.layer_names()
            parameters = [parameter.names for parameter in self.model.parameters()]
            selection.warn_of_unmatched(parameters + layers, self.notices)

    def _write(self, sample: Sample, same_on_all_ranks: bool = False) -> None:
        with self.notices.contain("a sampled step"):
            entry = sample.finish()
            if not (self._has_sampled or same_on_all_ranks):
                self._has_sampled, entry.layout = True, layout(self._roster.steps)
            with self.notices.contain("findings"):
                findings = self.checkup.add(snapshot_of(entry))
                for finding in findings:
                    logger.warning("mxhist: %s", finding.message)
                if findings:
                    entry.texts[entry.tag("health")] = "\n\n".join(f.message for f in findings)
            self._destination.write(entry, same_on_all_ranks=same_on_all_ranks)
