"""Which of a Gluon net's passes got a backward pass, and the losses computed from them."""

from __future__ import annotations

import collections
import threading
from typing import Any, Callable, Hashable, Sequence

import mxnet as mx

from ..backlog import Backlog
from ..events import Contents, Evaluated, Heads, LossCall, Shape
from ..interface import Listener, Pass
from ..rounds import Round, Rounds
from ..values import Values
from . import taps
from .blocks import Tree
from .embeddings import lookups_of
from .losses import Computed, Recorded, node_of

#: A round may have any number of passes and losses, and keeps only so much of them.
_MOST_LOSSES, _MOST_NODES, _MOST_OUTPUTS, _MOST_BROADCASTS = 8, 4096, 8, 4
_ONLY_AVERAGING = {"mean", "sum", "_npi_mean", "_np_sum", "_npi_sum"}


class GluonRound(Round):
    """The passes in training mode under one `record()`, or one recorded pass in any other mode."""

    def __init__(self, first: Pass, is_training_mode: bool, scope: object) -> None:
        super().__init__(first, is_training_mode)
        self.scope, self.thread = scope, threading.get_ident()
        #: The names of the recorded operators that gave the outputs.
        self.nodes: set[str] = set()
        self.losses: list[Computed] = []
        #: The outputs that are losses themselves.
        self.loss_outputs: list[tuple[str, Values]] = []
        self.lookups: list[tuple[Any, Any]] = []
        self.broadcasts: list[tuple[Shape, Shape]] = []

    def contents(self) -> Contents:
        return _contents(self.first.inputs(), [each.call() for each in self.losses])

    def results(self) -> list[tuple[str, Values]]:
        return self.loss_outputs or [_result_of(each) for each in self.losses]


class GluonRounds(Rounds):
    def __init__(
        self, backlog: Backlog, tree: Callable[[], Tree], is_muted: Callable[[], bool]
    ) -> None:
        super().__init__(backlog)
        self._tree, self._is_muted = tree, is_muted
        #: The nodes of the last round that was given up, in case a backward pass still comes.
        self._given_up: set[str] = set()
        #: Whether one has come. This loop's rounds then last until their backward pass.
        self._spans_scopes = False
        #: Where training calls `backward` on the net's own outputs: the kind of pass, and which.
        self._loss_outputs: tuple[Hashable, list[int]] = (None, [])
        # Of the latest unrecorded pass: its mode, its outputs' ids, and its losses by device.
        self._is_training_mode = False
        self._output_ids: list[int] = []
        self._losses_since: collections.Counter[Any] = collections.Counter()
        self._gradient_ids: set[int] | None = None

    def attach(self, listener: Listener | None) -> None:
        super().attach(listener)
        if self.listener is None:
            taps.leave(self)
        else:
            taps.join(self)

    def begin_pass(self, forward: Pass, is_training_mode: bool) -> GluonRound | None:
        if self.listener is None:
            return None
        taps.thread.begin_pass(self)
        if not mx.autograd.is_recording():
            self._begin_unrecorded(forward, is_training_mode)
            return None
        current, scope = self._open.get(forward.device), taps.thread.scope
        if isinstance(current, GluonRound) and self._goes_on(current, is_training_mode, scope):
            current.last = forward
            current.passes += 1
        else:
            self._begin_round(current := GluonRound(forward, is_training_mode, scope))
        self._become_latest(current)
        return current

    def end_pass(self, forward: Pass, its_round: GluonRound | None, outputs: list[Any]) -> None:
        if self.listener is None:
            return
        kind, indices = self._loss_outputs
        is_alike = indices and kind == _kind_of(forward, outputs)
        losses = [(f"output {i}", Values(outputs[i])) for i in indices] if is_alike else []
        if its_round is None:
            self._output_ids = [id(each) for each in outputs]
            if losses:
                event = Evaluated(0, self._is_training_mode, False, Contents({}, {}), losses)
                self._report_evaluation(event)
            return
        its_round.outputs, its_round.loss_outputs = outputs, losses
        if len(its_round.nodes) < _MOST_NODES:
            its_round.nodes.update(filter(None, map(node_of, outputs[:_MOST_OUTPUTS])))
        taps.thread.notes_broadcasts = forward.is_sampled

    def gave(self, array: Any) -> bool:
        if not mx.autograd.is_recording():
            return self._latest is True and id(array) in self._output_ids
        return any(array is output for each in self._rounds() for output in each.outputs)

    def loss(self, computed: Computed) -> None:
        if self._is_muted():
            return
        if mx.autograd.is_recording():
            if (current := self._round_for(computed.result)) and len(current.losses) < _MOST_LOSSES:
                current.losses.append(computed)
        elif self._latest is True and self.listener is not None:
            with self.listener.notices.contain("evaluation"):
                self._unrecorded_loss(computed)

    def broadcast(self, left: Any, right: Any) -> None:
        current, shapes = self._round_for(left), (left.shape, right.shape)
        if current and shapes not in current.broadcasts:
            current.broadcasts = [*current.broadcasts, shapes][:_MOST_BROADCASTS]

    def candidates(self) -> list[GluonRound]:
        """Return the rounds that a backward pass on this thread may be for."""
        if self._is_muted():
            return []
        rounds, here = self._rounds(), threading.get_ident()
        return [each for each in rounds if each.thread == here] or rounds

    def is_in_doubt(self) -> bool:
        return bool(self._given_up)

    def backward(self, call: taps.BackwardCall, graph: Recorded | None) -> None:
        """Without a `graph`, the one candidate is known to be reached."""
        if self.listener is None:
            return
        reaches_back = graph is not None and not self._given_up.isdisjoint(graph.indices)
        self._spans_scopes |= reaches_back
        for each in self.candidates():
            if graph is None or not each.nodes.isdisjoint(graph.indices):
                self._given_up, self._gradient_ids, contents = set(), None, None
                self._learn_loss_outputs(each, call)
                if each.reached_at is None and self.listener.wants_batch():
                    with self.listener.notices.contain("the loss"):
                        contents = self._described(each, call, graph)
                request = self._gradient_request() if call.writes_gradients else "null"
                self._report_backward(each, contents, request, reaches_back)

    def scaling(self, array: Any) -> None:
        """An array is about to be multiplied in place, as each way to clip a norm does."""
        if self.listener is None or all(each.reached_at is None for each in self._rounds()):
            return
        if self._gradient_ids is None:
            sources = (parameter.source for parameter in self._tree().parameters)
            self._gradient_ids = {id(each) for source in sources for each in source._grad or ()}
        if id(array) in self._gradient_ids:
            self._gradient_ids = set()  # Until the next backward pass.
            self._backlog.release_if_complete()
            self._backlog.run(self.listener.before_clipping)

    def _rounds(self) -> list[GluonRound]:
        return [each for each in list(self._open.values()) if isinstance(each, GluonRound)]

    def _round_for(self, array: Any) -> GluonRound | None:
        found = self._open.get(None) or self._open.get(array.context)
        return found if isinstance(found, GluonRound) and found.reached_at is None else None

    def _goes_on(self, current: GluonRound, is_training_mode: bool, scope: object) -> bool:
        if current.reached_at is not None or current.is_training_mode != is_training_mode:
            return False
        return self._spans_scopes or (is_training_mode and current.scope is scope)

    def _close(self, closed: Round) -> None:
        if isinstance(closed, GluonRound) and closed.reached_at is None:
            self._given_up = closed.nodes
        super()._close(closed)

    def _gradient_request(self) -> str:
        requests = (parameter.source.grad_req for parameter in self._tree().parameters)
        return next((each for each in requests if each != "null"), "write")

    def _begin_unrecorded(self, forward: Pass, is_training_mode: bool) -> None:
        if threading.current_thread() is threading.main_thread():
            self._is_training_mode = is_training_mode
            self._losses_since.clear()
            self._become_latest(True)
            contents = Contents(forward.inputs(), {})
            self._report_evaluation(Evaluated(1, is_training_mode, False, contents))

    def _unrecorded_loss(self, computed: Computed) -> None:
        """After a pass's first few losses, any more are those of a net that is not watched."""
        device = computed.result.context
        if (number := self._losses_since[device]) < _MOST_LOSSES:
            self._losses_since[device] += 1
            contents = _contents({}, [computed.call()], first_number=number)
            results = [] if self._loss_outputs[1] else [_result_of(computed)]
            self._report_evaluation(Evaluated(0, self._is_training_mode, False, contents, results))

    def _learn_loss_outputs(self, reached: GluonRound, call: taps.BackwardCall) -> None:
        heads = [id(head) for head in call.heads]
        indices = [index for index, output in enumerate(reached.outputs) if id(output) in heads]
        if indices and not call.has_own_gradient:
            self._loss_outputs = _kind_of(reached.last, reached.outputs), indices

    def _described(
        self, reached: GluonRound, call: taps.BackwardCall, graph: Recorded | None
    ) -> Contents:
        if not reached.first.is_sampled and len(reached.losses) < 2:
            return reached.contents()
        graph = graph or Recorded(call.heads)
        losses = [
            each.call(graph.operators(reached.nodes, node_of(each.arguments[0]) or ""))
            for each in reached.losses
            if node_of(each.result) in graph.indices  # And not, say, an unwatched net's.
        ]
        if not reached.first.is_sampled:
            return _contents(reached.first.inputs(), losses)
        operators = graph.operators(reached.nodes) or ()
        if operators and set(operators) <= _ONLY_AVERAGING and len(reached.outputs) == 1:
            self._loss_outputs = _kind_of(reached.last, reached.outputs), [0]
        heads = Heads(
            [Values(head) for head in call.heads],
            tuple(output.shape for output in reached.outputs[:_MOST_OUTPUTS]),
            operators,
            tuple(reached.broadcasts),
            call.has_own_gradient,
        )
        lookups = lookups_of(reached.lookups, self._tree())
        return _contents(reached.first.inputs(), losses)._replace(heads=heads, lookups=lookups)


def _contents(inputs: dict[str, Values], losses: list[LossCall], first_number: int = 0) -> Contents:
    """Labels are numbered as their losses were called."""
    numbered = enumerate(losses, first_number)
    labels = {str(number): call.label for number, call in numbered if call.label is not None}
    return Contents(inputs, labels, losses)


def _result_of(computed: Computed) -> tuple[str, Values]:
    return type(computed.loss).__name__, Values(computed.result)


def _kind_of(forward: Pass, outputs: Sequence[Any]) -> Hashable:
    """A net that returns its loss when it is given labels may return predictions when it isn't."""
    return id(forward.source), len(forward.inputs()), len(outputs)
