"""Describes the batches that are due: their fingerprints, labels, losses and ids."""

from __future__ import annotations

import numpy as np

from ..models.events import Backward, Contents, Lookup
from ..models.values import Values
from ..notices import Notices
from ..stats import batches
from ..stats.losses import described
from ..stats.probe import Examples
from ..stats.task import Batch, Head, Loss, Probe, Task

#: So many batches show whether the data is shuffled, and whether ranks share it.
EARLY_STEPS = 20
#: A loop may go on calling `backward`, and never update again.
_MOST_READ_IN_A_STEP = 32
_MOST_REMEMBERED_ROWS = 4096


class _Described:
    """The backward passes whose gradients the next update will use."""

    def __init__(self) -> None:
        self.batch: Batch | None = None
        self.losses: tuple[Loss, ...] = ()
        self.head: Head | None = None
        self.labels: list[tuple[str, Values]] = []
        self.lookups: list[Lookup] = []


class Batches:
    def __init__(self, notices: Notices) -> None:
        #: Fingerprints of some examples that the net was trained on.
        self.rows: set[int] = set()
        #: The last step's fingerprint, if the next batch is to be compared with it.
        self.to_compare: int | None = None
        self._examples = Examples()
        self._notices, self._known, self._read_in_this_step = notices, _Described(), 0

    @property
    def labels(self) -> list[tuple[str, Values]]:
        """Copies of a sampled step's labels."""
        return self._known.labels

    @property
    def has_room(self) -> bool:
        return self._read_in_this_step < _MOST_READ_IN_A_STEP

    def add(self, event: Backward, is_early: bool) -> None:
        if event.contents is not None:
            self._read_in_this_step += 1
            with self._notices.contain("the batch"):
                self._read(event.contents, event, is_early)

    def forget(self) -> None:
        """The gradients are not going to be used."""
        self._known = _Described()

    def end_step(self) -> None:
        self._known, self._read_in_this_step = _Described(), 0

    def probe(self) -> Probe | None:
        """Try simple predictors on the early batches, which are then let go."""
        examples, self._examples = self._examples, Examples()
        with self._notices.contain("the baseline"):
            return examples.probe()
        return None

    def put_into(self, task: Task) -> Task:
        known = self._known
        task = task._replace(batch=known.batch, losses=known.losses, head=known.head)
        with self._notices.contain("the ids of an Embedding"):
            task = task._replace(embeddings=batches.ids_of(known.lookups))
        return task

    def _read(self, contents: Contents, event: Backward, is_early: bool) -> None:
        known = self._known
        if event.is_sampled:
            known.labels += [(name, each.lasting()) for name, each in contents.labels.items()]
            known.lookups += [each._replace(ids=each.ids.lasting()) for each in contents.lookups]
        if known.batch is not None:  # One device's batch is enough.
            return
        inputs = batches.first_rows(contents.inputs)
        known.batch = Batch(event.examples, batches.fingerprint(inputs.values()))
        if event.is_sampled or is_early:
            known.batch = self._with_details(known.batch, contents, inputs)
        if is_early and inputs and contents.labels:
            labels = np.atleast_1d(next(iter(contents.labels.values())).numpy())
            self._examples.add(*next(iter(inputs.items())), labels, bool(known.batch.label_counts))
        if event.is_sampled:
            known.losses = tuple(described(call, inputs) for call in contents.losses)
            known.head = contents.heads and batches.head_of(contents.heads)

    def _with_details(
        self, batch: Batch, contents: Contents, inputs: dict[str, np.ndarray]
    ) -> Batch:
        rows, label = batches.row_fingerprints(inputs), next(iter(contents.labels.values()), None)
        known = len(rows & self.rows) / len(rows) if rows else 0.0
        if len(self.rows) < _MOST_REMEMBERED_ROWS:
            self.rows |= rows
        counts = None if label is None else batches.classes_in(label)
        return batch._replace(rows=batches.few_of(rows), label_counts=counts, known_share=known)
