"""Follows one model's passes and updates, and reads it at the steps that the schedule picks."""

from __future__ import annotations

import functools
import weakref
from typing import Callable, Collection, Iterable, Mapping

from ..models.interface import Listener, Model, Parameter, Pass, Site, Updater
from ..models.values import Gradient, Values
from ..process import shared
from ..runs.stage import Stage
from ..signals import Held
from . import guard
from .initial import InitialWeights
from .journal import Journal
from .options import Options
from .quantities import Sample
from .schedule import Schedule

_OWN_TO_EACH_RANK = ("gradients", "activations")


class Sampler(Listener):
    """A step is an update, or those of several Trainers with no training pass between them."""

    needs_updates = True

    def __init__(
        self, model: Model, options: Options, stage: Stage, resume_log: Callable[[int], None]
    ) -> None:
        if options.guard and not model.has_optimizer:
            raise ValueError("guard=True checks gradients, so it needs the net's trainer")
        self.model, self.schedule = model, Schedule(options.every)
        self._options, self._stage, self._resume_log = options, stage, resume_log
        self.journal = Journal(stage, options.prefix, functools.partial(_names, weakref.ref(self)))
        self.notices = self.journal.notices
        #: Is told of each step: its number, its first updater, and whether it was applied.
        self.on_step: Callable[[int, Updater, bool], None] | None = None
        self._sample: Sample | None = None
        self._initial: InitialWeights | None = None
        self._updaters: list[Updater] = []  # Those that have had their turn in the last step.
        self._is_finished = True
        self._rates: dict[str, float] = {}
        self._passes_under_way = 0
        self._has_trained = self._has_sampled = False
        stage.clock.note_model(model.subject)
        shared.samplers.add(self)
        model.attach(self)

    def detach(self) -> None:
        with Held():
            self.finish_step()
            self.journal.close()
            self.model.detach()
            self._sample = self._initial = None
            shared.samplers.discard(self)

    def resume(self, epoch: int) -> None:
        self._resume_log(epoch)
        self.note_resume(epoch)

    def note_resume(self, epoch: int) -> None:
        if self._stage.clock.has_just_resumed(epoch):
            self.schedule.sample_in(1)
        else:
            self.journal.resume_alone(epoch)

    def begin_pass(self, forward: Pass) -> bool:
        # With no optimizer every pass is a step, until training shows which are validation.
        self._has_trained |= forward.training
        forward.counts = forward.training or not (self._has_trained or self.model.has_optimizer)
        if not forward.counts:
            return False
        self.finish_step()
        self._updaters = []
        self._await_initial_weights()
        # Without an optimizer, passes on other devices that have not ended yet are steps too.
        ahead = 1 + self._passes_under_way * self.model.backlog.is_held
        self._passes_under_way = 0 if self.model.has_optimizer else ahead
        return self.schedule.is_due(self.journal.step + ahead, ahead) and self._logs("activations")

    def wants(self, site: Site) -> bool:
        return any(layer.names in self._options.selection for layer in site.layers)

    def activation(self, site: Site, values: Values) -> None:
        for layer in site.layers:
            if layer.names in self._options.selection and self.journal.is_open:
                self._open_sample().output("activation", layer, values)

    def end_pass(self, forward: Pass) -> None:
        if not (forward.counts and self.journal.is_open):
            return
        if not self.model.has_optimizer:
            with Held():
                self._passes_under_way = max(self._passes_under_way - 1, 0)
                self._begin_step()
                self._count_step()
                self.finish_step()
        elif self.journal.is_placed and self._initial is not None and not self._initial.awaited:
            self._write_initial_weights()

    def before_update(self, updater: Updater) -> None:
        if not self.journal.is_open:
            return
        if updater in self._updaters or not self._updaters:
            self._stage.note_training()
            self.finish_step()
            self._updaters = []
            self._begin_step()
        if self._options.guard and not updater.forgives_overflow():
            self._guard(updater)
        if (sample := self._sample) is not None:
            with self.notices.contain("gradients"):
                if self._logs("gradients"):
                    self._read_gradients(sample, updater.gradients())
                for parameter in updater.parameters() if self._logs("updates") else ():
                    self._read(
                        parameter, functools.partial(sample.before_update, parameter.names.name)
                    )

    def after_update(self, updater: Updater, applied: bool) -> None:
        if not self.journal.is_open:
            return
        if self.on_step is not None and not self._updaters:
            self.on_step(self.journal.step + 1, updater, applied)
        if not applied:
            self._sample = self._sample if self._updaters else None
            return
        if not self._updaters:
            self._count_step()
        self._updaters.append(updater)
        if self._sample is not None and self._logs("learning_rates"):
            with self.notices.contain("learning rates"):
                self._rates.update(updater.learning_rates())
        if not any(other.gradients() for other in self._waiting(updater)):
            self.finish_step()

    def finish_step(self) -> None:
        """Log the step that was last counted, if that has not been done."""
        if self._is_finished:
            return
        self._is_finished, sample, self._sample = True, self._sample, None
        if sample is not None:
            with self.notices.contain("a sampled step"):
                self._read_parameters(sample, self.model.has_optimizer)
                self._warn_of_gaps()
                self._write(sample, self.journal.step)

    def _begin_step(self) -> None:
        if not self.journal.is_placed and self.journal.place():
            self._initial = InitialWeights(self.model, [], self.notices)
        self._await_initial_weights()
        self._write_initial_weights()
        if self.schedule.is_due(self.journal.step + 1):
            with self.notices.contain("parameters"):
                self.model.refresh()
            self._open_sample()

    def _count_step(self) -> None:
        self.journal.count_update()
        self.schedule.count_update()
        self._is_finished, self._rates = False, {}
        if self._initial is not None:
            self._initial.stop()

    def _waiting(self, updater: Updater) -> list[Updater]:
        """Return the other updaters, which may yet take part in this step."""
        done = (updater, *self._updaters)
        return [other for other in self.model.updaters() if other not in done]

    def _logs(self, kind: str) -> bool:
        return kind in self._options.kinds and (kind in _OWN_TO_EACH_RANK or not self._stage.rank)

    def _new_sample(self) -> Sample:
        return Sample(self.journal.layers, self._options.rule, self._stage.needs_values)

    def _open_sample(self) -> Sample:
        self._sample = self._sample or self._new_sample()
        return self._sample

    def _selected(self) -> Iterable[Parameter]:
        return (each for each in self.model.parameters() if each.names in self._options.selection)

    def _read(self, parameter: Parameter, take: Callable[[Values], None]) -> None:
        with self.notices.contain(parameter.names.name):
            is_selected = parameter.names in self._options.selection
            if is_selected and (values := self.model.value(parameter)) is not None:
                take(values)

    def _await_initial_weights(self) -> None:
        if self._initial is None:
            with self.notices.contain("parameters"):
                self.model.refresh()
                chosen = list(self._selected()) if self._logs("parameters") else []
                self._initial = InitialWeights(self.model, chosen, self.notices)

    def _write_initial_weights(self) -> None:
        if self._initial is None or not (copies := self._initial.take()):
            return
        with self.notices.contain("the initial weights"):
            sample = self._new_sample()
            for parameter in self.model.parameters():
                if parameter.names.name in copies:
                    with self.notices.contain(parameter.names.name):
                        sample.parameter(parameter, copies.pop(parameter.names.name), True)
            self.journal.write(sample.finish(self.journal.step, ()), is_initial=True)

    def _read_gradients(
        self, sample: Sample, gradients: Mapping[str, Gradient], also: Collection[str] = ()
    ) -> None:
        chosen = {parameter.names.name for parameter in self._selected()}.union(also)
        for name in reversed(list(gradients)):  # The last are ready first, while backward goes on.
            with self.notices.contain(name):
                sample.gradient(name, gradients[name], name in chosen)

    def _read_parameters(self, sample: Sample, is_updated: bool) -> None:
        logs_values, logs_updates = self._logs("parameters"), is_updated and self._logs("updates")
        logs_rates = is_updated and self._logs("learning_rates")
        for parameter in self._selected():
            name, is_frozen = parameter.names.name, is_updated and self.model.is_frozen(parameter)
            if logs_rates and (is_frozen or name in self._rates):
                sample.learning_rate(name, 0.0 if is_frozen else self._rates[name])
            if logs_updates and is_frozen and self.model.value(parameter) is not None:
                sample.frozen(name)
            self._read(
                parameter, functools.partial(sample.parameter, parameter, logs_values=logs_values)
            )

    def _guard(self, updater: Updater) -> None:
        """Check all gradients of the step, before any of its updaters has touched a weight."""
        error, step = None, self.journal.step + (not self._updaters)
        with self.notices.contain("the guard's check"):
            gradients = updater.gradients()
            for other in self._waiting(updater):
                gradients = {**other.gradients(), **gradients}
            error = guard.find_fault(self.model, updater, gradients, step)
            if error is not None:
                sample, self._sample = self._open_sample(), None
                self._read_gradients(sample, gradients, also=error.names)
                self._read_parameters(sample, is_updated=False)
                self._write(sample, step)
        if error is not None:
            raise error

    def _warn_of_gaps(self) -> None:
        if self._has_sampled:
            return
        self._has_sampled = True
        if self.model.has_optimizer and self._logs("activations") and not self._has_trained:
            self.notices.warn(
                "no pass",
                "no training pass of the watched model was seen, so it has no activations; if it "
                "is part of a hybridized net, watch that net and select the part with node_names",
            )
        with self.notices.contain("the names of layers"):
            names = [each.names for each in self.model.parameters()] + self.model.layer_names()
            self._options.selection.warn_of_unmatched(names, self.notices)

    def _write(self, sample: Sample, step: int) -> None:
        self.journal.write(sample.finish(step, self.model.parameter_names()))

    def tensor_names(self) -> set[str]:
        return {*self.model.parameter_names(), *(each.name for each in self.model.layer_names())}


def _names(sampler: weakref.ref[Sampler]) -> Collection[str]:
    return each.tensor_names() if (each := sampler()) else ()
