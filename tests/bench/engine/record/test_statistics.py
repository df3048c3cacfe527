import math
import statistics

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lanebench.bench.engine.record import stats
from lanebench.bench.engine.run.histogram import Histogram, Recorder
from lanebench.native.bindings import lib

RECORDER = Recorder()


def histogram_of(values):
    for value in values:
        lib.histogram_add(RECORDER.pointer, value)
    return RECORDER.take()


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(0, 2**56), min_size=1, max_size=200), st.integers(0, 200))
def test_percentiles_are_within_half_a_percent_however_the_values_are_split(values, cut):
    merged = Histogram.merge([histogram_of(values[:cut]), histogram_of(values[cut:])])
    for percent in (1, 50, 99, 100):
        exact = sorted(values)[math.ceil(len(values) * percent / 100) - 1]
        assert merged.percentile(percent) == pytest.approx(exact, rel=0.005)
    assert (merged.max_ns, merged.sum_ns, merged.total) == (max(values), sum(values), len(values))


@pytest.mark.parametrize("step_ns", [10, 41])
def test_a_median_is_read_between_the_steps_of_the_clock(step_ns):
    for true_ns in range(130, 180):
        starts_ns = range(10 * step_ns)
        readings = [((it + true_ns) // step_ns - it // step_ns) * step_ns for it in starts_ns]
        stepped = msgspec.structs.replace(histogram_of(readings), step_ns=step_ns)
        merged = Histogram.merge([Histogram(), stepped])
        assert merged.percentile(50) == pytest.approx(true_ns, abs=step_ns / 10)
        found = [merged.percentile(each) for each in (1, 25, 50, 75, 99, 100)]
        assert found == sorted(found)


def test_an_early_stall_stays_in_the_tail():
    histogram = histogram_of([10**9] * 20 + [100] * 10_000)
    assert [histogram.percentile(each) for each in (50, 99, 100)] == [100, 100, 10**9]
    assert histogram.percentile(99.9) == pytest.approx(10**9, rel=0.005)


@pytest.mark.parametrize(("freedom", "value"), [(1, 12.706), (2, 4.303), (5, 2.571), (30, 2.042)])
def test_students_t_matches_the_tables(freedom, value):
    assert stats.t_critical(0.95, freedom) == pytest.approx(value, abs=0.001)


def interval(values, step=0):
    return stats.interval(values, statistics.median(values), step)


def test_one_stalled_trial_in_a_dozen_does_not_widen_an_interval():
    assert interval([100, 101, 99, 100, 102, 900] + [100] * 6) == pytest.approx((100, 100), abs=1)


def test_trials_that_drift_are_trusted_less_than_the_same_ones_shuffled():
    rising, shuffled = (stats.mean_of(it) for it in (range(8), (3, 7, 0, 5, 2, 6, 1, 4)))
    assert rising.value == shuffled.value and rising.margin() > 1.5 * shuffled.margin()


def test_one_narrow_interval_does_not_end_a_run():
    values = [100, 104, 96, 103, 100]
    low, high = interval(values)
    assert high - low < 10 and not stats.stays_within(values, 0.05)
    assert stats.stays_within([*values, 100], 0.05)


def test_a_coarse_clock_is_no_proof_of_precision():
    assert interval([200] * 9, step=40) == (180, 220)


def test_too_few_trials_give_no_interval():
    assert interval([1, 2]) is None and stats.signed_interval([1, 2]) is None


def test_trials_that_agree_by_chance_are_not_trusted_beyond_the_drift():
    assert stats.interval([100] * 4, 100, drift=0.1) == pytest.approx((95, 105))
    assert stats.interval([100] * 100, 100, drift=0.1) == pytest.approx((99, 101))
