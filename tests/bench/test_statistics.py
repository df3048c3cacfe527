import math
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lanebench.bench import stats
from lanebench.bench.histogram import Histogram
from lanebench.native.core import ffi, lib


def histogram_of(values):
    struct = ffi.new("struct histogram *")
    for value in values:
        lib.histogram_add(struct, value)
    return Histogram.from_json(Histogram.from_native(struct).to_json())


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(0, 2**56), min_size=1, max_size=200), st.integers(0, 200))
def test_percentiles_are_within_half_a_percent_however_the_values_are_split(values, cut):
    merged = Histogram.merge([histogram_of(values[:cut]), histogram_of(values[cut:])])
    percents = (1, 50, 99, 100)
    for percent, found in zip(percents, merged.percentiles(percents), strict=True):
        exact = sorted(values)[math.ceil(len(values) * percent / 100) - 1]
        assert found == pytest.approx(exact, rel=0.005)
    assert (merged.max_ns, merged.sum_ns) == (max(values), sum(values))


def test_an_early_stall_stays_in_the_tail():
    summary = histogram_of([10**9] * 20 + [100] * 10_000).summary()
    assert (summary["p50"], summary["p99"], summary["max"]) == (100, 100, 10**9)
    assert summary["p999"] == pytest.approx(10**9, rel=0.005)


@pytest.mark.parametrize(("freedom", "value"), [(1, 12.706), (2, 4.303), (5, 2.571), (30, 2.042)])
def test_students_t_matches_the_tables(freedom, value):
    assert stats.t_critical(0.95, freedom) == pytest.approx(value, abs=0.001)


def test_intervals_cover_the_truth_as_often_as_they_claim():
    generator = random.Random(1)

    def trials(median, spread):
        return [median * generator.lognormvariate(0, spread) for _ in range(5)]

    medians = [stats.median_interval(trials(100, 0.3)) for _ in range(2000)]
    ratios = [stats.ratio_interval(trials(200, 0.1), trials(100, 0.4)) for _ in range(2000)]
    assert 0.93 < sum(each.low <= 100 <= each.high for each in medians) / 2000 < 0.97
    assert 0.93 < sum(each.low <= 2 <= each.high for each in ratios) / 2000 < 0.98


def test_too_few_trials_give_no_interval():
    assert stats.median_interval([1, 2]) is None
    assert stats.ratio_interval([1000], [1, 1, 1]) is None
