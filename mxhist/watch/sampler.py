"""Follows one model's passes and updates, and looks at each step as closely as is scheduled."""

from __future__ import annotations

import functools
import weakref
from typing import Callable, Collection

from ..models.interface import Listener, Model, Pass, Site, Updater
from ..models.norms import Norms, Reducer
from ..models.values import Gradient, Values
from ..process import shared
from ..runs.stage import Stage
from ..signals import Held
from .guard import Guard
from .initial import InitialWeights
from .journal import Journal
from .leftovers import Leftovers
from .options import Options
from .passes import KeptPasses
from .quantities import Sample
from .reading import Reader
from .recorder import Recorder
from .schedule import Detail, Schedule

_EARLY_STEPS = 10  # Gradients that are never zeroed can ruin a run before its second sample.
_MOST_SAMPLED_PASSES = 1000  # A loop may go on making passes, and never update again.


class Sampler(Listener):
    """A step is an update, or those of several Trainers with no training pass between them."""

    needs_updates = True

    def __init__(
        self, model: Model, options: Options, stage: Stage, resume_log: Callable[[int], None]
    ) -> None:
        if options.guard and not model.has_optimizer:
            raise ValueError("guard=True checks gradients, so it needs the net's trainer")
        self.model, self._options, self._stage, self._resume_log = model, options, stage, resume_log
        self.guards, self.shared_folder = options.guard, stage.root
        self._records = options.recorder and model.has_optimizer
        self.schedule = Schedule(options.every, Detail.NORMS if self._records else Detail.NONE)
        weakly = weakref.ref(self)
        self.journal = Journal(
            stage, options.prefix, functools.partial(_tensor_names, weakly), options.kinds
        )
        self.notices = self.journal.notices
        self._new_sample = functools.partial(Sample, self.journal.layers, options.rule, stage)
        has_finite_weights = functools.partial(_has_finite_weights, weakly)
        self.recorder = Recorder(self.journal, self.schedule, self._new_sample, has_finite_weights)
        #: Is told of each step: its number, its first updater, and whether it was applied.
        self.on_step: Callable[[int, Updater, bool], None] | None = None
        self._reader, self._reducer = Reader(model, options, stage, self.notices), Reducer()
        self._kept, self._leftovers = KeptPasses(options.guard), Leftovers(model)
        self._guard = Guard(model, self._kept, options.dump_dir, self.notices)
        self._initial: InitialWeights | None = None
        # The step under way: its sample, who has had a turn, and the current turn's norms.
        self._sample: Sample | None = None
        self._updaters: list[Updater] = []
        self._norms: Norms | None = None
        self._is_finished, self._passes, self._has_trained = True, 0, False
        stage.clock.note_model(model.subject)
        shared.samplers.add(self)
        model.attach(self)

    def detach(self) -> None:
        with Held():
            try:
                self.catch_up()
            finally:
                self.journal.close()
                self.model.detach()
                self._sample = self._initial = None
                shared.samplers.discard(self)

    def catch_up(self) -> None:
        self._finish_step()
        self.recorder.catch_up()

    def resume(self, epoch: int) -> None:
        self.catch_up()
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
        if not (forward.counts and self.journal.is_open):
            return False
        self._finish_step()
        self._updaters = []
        if self._records and self._reducer.is_on_host:  # In time for this step's activations.
            with self.notices.contain("the gradient norm"):
                self.recorder.catch_up_if_alarming()
        self._await_initial_weights()
        # Without an optimizer, the passes of other devices that have not ended are steps too.
        self._passes += 1
        ahead = 1 if self.model.has_optimizer or not self.model.backlog.is_held else self._passes
        detail = self.schedule.detail(self.journal.step + ahead, ahead)
        is_due = detail is Detail.HISTOGRAMS
        if is_due and self._passes > _MOST_SAMPLED_PASSES:
            is_due = False
            message = f"only the first {_MOST_SAMPLED_PASSES} passes between two updates are logged"
            self.notices.warn("passes", message)
        if detail or self._options.guard or self.schedule.updates < _EARLY_STEPS:
            with self.notices.contain("the inputs"):
                self._kept.begin(forward)
                if is_due and not self._kept.is_complete:
                    kept = len(self._kept.passes)
                    message = f"the inputs' histograms cover only a step's first {kept} passes"
                    self.notices.warn("inputs", message)
                if self._passes == 1 and (is_due or self.schedule.updates < _EARLY_STEPS):
                    self._leftovers.begin_step()
        forward.is_sampled = is_due
        return is_due and self._reader.logs("activations")

    def wants(self, site: Site) -> bool:
        return any(layer.names in self._options.selection for layer in site.layers)

    def activation(self, site: Site, values: Values) -> None:
        for layer in site.layers:
            if layer.names in self._options.selection and self.journal.is_open:
                self._open_sample().output("activation", layer, values)

    def end_pass(self, forward: Pass) -> None:
        if not (forward.counts and self.journal.is_open):
            return
        if forward.is_sampled and self._reader.logs("activations"):
            with self.notices.contain("the outputs"):
                if (
                    result := forward.result()
                ) is not None and forward.source is self.model.subject:
                    self._open_sample().result(result)
        if not self.model.has_optimizer:
            with Held():
                passes = self._passes
                self._begin_step()
                self._count_step()
                self._finish_step()
                self._passes = max(passes - 1, 0)
        elif self.journal.is_placed and self._initial is not None and not self._initial.awaited:
            self._write_initial_weights()

    def after_allreduce(self, updater: Updater) -> None:
        if self._records and self.journal.is_open:
            with self.notices.contain("the gradient norm"):
                self._norms = self._reducer.reduce(
                    updater.gradients(), False, updater.has_kvstore()
                )
                self._norms.factor /= updater.batch_scale()

    def before_update(self, updater: Updater) -> None:
        if not self.journal.is_open:
            return
        if updater in self._updaters or not self._updaters:
            self._stage.note_training()
            self._finish_step()
            self._updaters = []
            self._begin_step()
        guards = self._options.guard and not updater.forgives_overflow()
        if not (guards or self._records or self._sample or self.schedule.updates < _EARLY_STEPS):
            return
        norms = None
        with self.notices.contain("gradients"):
            gradients = updater.gradients()
            if self._sample is not None:
                norms = self._reader.before_update(self._sample, updater, gradients)
            if norms is None and (guards or (self._records and self._norms is None)):
                norms = self._reducer.reduce(gradients, guards, updater.has_kvstore())
            if self._norms is not None:  # From before the loop clipped them.
                self._norms.factor *= updater.batch_scale()
            self._norms = self._norms or norms
            if leftover := self._leftovers.share(gradients):
                self.journal.note_leftover(*leftover)
        # Outside the containment: an update that could not be checked must not be applied.
        if guards and (error := self._check(updater, norms)) is not None:
            raise error

    def after_update(self, updater: Updater, applied: bool) -> None:
        norms, self._norms = self._norms, None
        if not self.journal.is_open:
            return
        if self.on_step is not None and not self._updaters:
            self.on_step(self.journal.step + 1, updater, applied)
        if not applied:
            if not self._updaters:
                self._sample, self._passes = None, 0
                self._kept.end_step(applied=False)
            return
        if not self._updaters:
            self._count_step()
        self._updaters.append(updater)
        if self._records and norms is not None and not self._is_finished:
            self.recorder.add(norms)
        if self._sample is not None:
            self._reader.after_update(self._sample, updater)
        if not any(other.gradients() for other in self._waiting(updater)):
            self._finish_step()

    def _begin_step(self) -> None:
        self.recorder.catch_up()
        if not self.journal.is_placed and self.journal.place():
            self._initial = InitialWeights(self.model, [], self.notices)
        self._await_initial_weights()
        self._write_initial_weights()
        if self.schedule.detail(self.journal.step + 1) is Detail.HISTOGRAMS:
            with self.notices.contain("parameters"):
                self.model.refresh()
                self._reader.inputs(self._open_sample(), self._kept.inputs())

    def _count_step(self) -> None:
        self.journal.count_update()
        self.schedule.count_update()
        self._is_finished, self._passes = False, 0
        if self._initial is not None:
            self._initial.stop()

    def _finish_step(self) -> None:
        """Log the step that was last counted, if that has not been done."""
        if self._is_finished:
            return
        self._is_finished, sample, self._sample = True, self._sample, None
        step, inputs = self.journal.step, self._kept.inputs()
        self._kept.end_step(applied=True)
        if self._records:
            self.recorder.end_step(step, inputs, is_sampled=sample is not None)
        if sample is not None:
            with self.notices.contain("a sampled step"):
                self._reader.parameters(sample, self.model.has_optimizer)
                if self.schedule.updates == 1:
                    self._reader.warn_of_gaps(self._has_trained, [name for name, _ in inputs])
                self.journal.write(sample.finish(step, self.model.parameter_names()), sample.frozen)
            self.recorder.catch_up()

    def _check(self, updater: Updater, norms: Norms | None) -> Exception | None:
        """Check all gradients of the step, before any of its updaters has touched a weight."""
        step, updaters = (
            self.journal.step + (not self._updaters),
            [*self._waiting(updater), updater],
        )
        gradients: dict[str, Gradient] = {}
        loose: dict[str, Gradient] = {}
        for each in updaters:
            gradients.update(each.gradients())
            loose.update(each.loose_gradients())
        everything = {**loose, **gradients}
        if norms is None or len(everything) > len(norms.squares()):
            norms = Reducer().reduce(everything, True, updater.has_kvstore())
        loose_names = [name for each in updaters for name in each.loose_names()]
        stop = self._guard.check(updater, everything, loose_names, norms, step)
        if stop is None:
            return None
        error, sentence = stop
        with self.notices.contain("the step that was stopped"):
            if self._sample is None:
                self._reader.inputs(self._open_sample(), self._kept.inputs())
            sample, self._sample = self._open_sample(), None
            sample.forget_old_weights()
            self._reader.gradients(sample, gradients, also=error.names)
            self._reader.parameters(sample, is_updated=False)
            table = sample.finish(step, self.model.parameter_names())
            self.journal.write_stopped(table, error.origin.phase, error.origin.name, sentence)
        return error

    def _waiting(self, updater: Updater) -> list[Updater]:
        """Return the other updaters, which may yet take part in this step."""
        done = (updater, *self._updaters)
        return [other for other in self.model.updaters() if other not in done]

    def _open_sample(self) -> Sample:
        self._sample = self._sample or self._new_sample()
        return self._sample

    def _await_initial_weights(self) -> None:
        if self._initial is None:
            with self.notices.contain("parameters"):
                self.model.refresh()
                chosen = self._reader.selected() if self._reader.logs("parameters") else []
                self._initial = InitialWeights(self.model, chosen, self.notices)

    def _write_initial_weights(self) -> None:
        if self._initial is not None and (copies := self._initial.take()):
            with self.notices.contain("the initial weights"):
                self._reader.initial_weights(sample := self._new_sample(), copies)
                self.journal.write_initial(sample.finish(self.journal.step, ()))


def _tensor_names(reference: weakref.ref[Sampler]) -> Collection[str]:
    model = sampler.model if (sampler := reference()) else None
    return {*model.parameter_names(), *(n.name for n in model.layer_names())} if model else ()


def _has_finite_weights(reference: weakref.ref[Sampler]) -> bool:
    model = sampler.model if (sampler := reference()) else None
    values = (model.value(parameter) for parameter in model.parameters()) if model else ()
    return model is not None and not any(each and each.moments().non_finite for each in values)
