"""`check` sets the logs of a job's ranks side by side."""

import mxhist
from mxhist.process import shared

import pytest

from support.verdicts import batch, learner, step


def job(folder, monkeypatch, first_batches, has_parted=False, **options):
    """With no kvstore to share their gradients, the ranks stay alike only at a rate of 0."""
    for rank, first in enumerate(first_batches):
        monkeypatch.setattr(shared, "rank", rank)
        net, trainer = learner(rate=0.0)
        net(batch(0)[0])
        if rank and has_parted:
            net[0].weight.data()[:] += 0.1
        with mxhist.LogMetricsCallback(folder) as log:
            log.watch(net, trainer, **options)
            for number in range(first, first + 5):
                step(net, trainer, number)
    return [(each.kind, each.name, each.cause) for each in mxhist.check(folder).findings]


@pytest.mark.parametrize(
    ("first_batches", "has_parted", "expected"),
    [
        ((0, 10), False, []),
        ((0, 0), False, [("same_data", "rank-1", "workers")]),
        ((0, 0, 0), False, [("same_data", "rank-1", "workers")]),
        ((0, 10), True, [("parted_weights", "rank-1", "workers")]),
    ],
)
def test_ranks(tmp_path, monkeypatch, first_batches, has_parted, expected):
    assert job(tmp_path, monkeypatch, first_batches, has_parted) == expected
