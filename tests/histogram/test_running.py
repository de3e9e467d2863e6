from mxhist.histogram.running import RunningHistogram, merged
from mxhist.histogram.tensor import Tensor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays


def running(batches, bins=64):
    tally = RunningHistogram(bins)
    for batch in batches:
        tally.add(Tensor([np.asarray(batch)]))
    return tally


def assert_within(result, values, bins):
    """A value that is over `bins` away from an edge is counted on its true side of that edge."""
    values, below = np.sort(values.astype(np.float64)), np.append(0, result.counts.cumsum())
    slack = bins * (result.max / len(result.counts) - result.min / len(result.counts))
    assert below[-1] == result.count == values.size
    assert (result.min, result.max) == (values[0], values[-1])
    assert (values.searchsorted(result.edges - slack, "left") <= below).all()
    assert (below <= values.searchsorted(result.edges + slack, "right")).all()


@given(
    st.lists(arrays.arrays("f4", st.integers(0, 30)), min_size=1, max_size=6), st.integers(1, 99)
)
def test_no_count_is_over_a_quarter_of_a_bin_from_its_place(batches, bins):
    result, values = running(batches, bins).histogram(), np.concatenate(batches)
    assert result.non_finite == np.count_nonzero(~np.isfinite(values))
    if result.count:
        assert_within(result, values[np.isfinite(values)], bins=0.2501)


@given(st.lists(arrays.arrays("f8", st.integers(0, 9)), min_size=1, max_size=4))
def test_any_doubles_are_all_counted(batches):
    result = running(batches).histogram()
    assert result.counts.sum() == np.isfinite(np.concatenate(batches)).sum()
    assert (result.counts >= 0).all()


def test_zeros_then_a_growing_range_then_an_outlier_in_fixed_memory():
    generator = np.random.RandomState(0)
    batches = [np.zeros(500), *(generator.normal(0, 1.3**n, 500) for n in range(100)), [1e13]]
    batches = [np.float32(batch) for batch in batches]
    tally, values = running(batches), np.concatenate(batches).astype(np.float64)
    result = tally.histogram()
    assert_within(result, values, bins=0.2501)
    assert len(result.counts) == 64
    assert len(tally._cells) <= 9 * 64
    assert (result.mean, result.std) == pytest.approx((values.mean(), values.std(ddof=1)), rel=1e-9)


def test_absorbing_equals_seeing_everything():
    batches = [np.random.RandomState(n).normal(n, 10.0**n, 200) for n in range(3)]
    joined = running([np.zeros(9)])
    for batch in batches:
        joined.absorb(running([batch]))
    whole = running([np.zeros(9), *batches])
    assert joined.histogram().counts.tolist() == whole.histogram().counts.tolist()


def test_shards_merge_to_within_a_bin_and_a_quarter():
    shards = [np.random.RandomState(n).normal(3 * n, n + 1, 2000) for n in range(3)] + [np.ones(50)]
    result = merged([running([shard]).histogram() for shard in shards])
    assert_within(result, np.concatenate(shards), bins=1.2501)
