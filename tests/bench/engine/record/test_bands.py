"""Banding, on made-up blocks: a real host may stay in one band for many minutes."""

import random

import pytest
from made_blocks import block, result_of

from lanebench.bench.engine.passes import Manner

#: By floor: the true round trip.
TRUTH = {55: 3000, 120: 5000, 500: 45_000}


def trials(seed, weights=(1, 6, 3), count=12, rounds=8, stay=0.8):
    rng = random.Random(seed)
    state = rng.choices(list(TRUTH), weights)[0]
    for _ in range(count):
        pages, blocks = rng.gauss(1, 0.03), []
        for number in range(rounds):
            before = state
            state = state if rng.random() < stay else rng.choices(list(TRUTH), weights)[0]
            time_ns = (TRUTH[before] + TRUTH[state]) / 2 * pages * rng.gauss(1, 0.02)
            floors = [each * rng.gauss(1, 0.05) for each in (before, state)]
            blocks.append(block(Manner.HEADLINE, number, time_ns, floors))
        yield blocks


def test_each_band_has_its_own_true_figures_and_none_is_a_mixture():
    held = total = 0
    for seed in range(40):
        result = result_of(trials(seed))
        shares = [band.share for band in result.bands]
        assert shares == sorted(shares, reverse=True) and 1 < len(shares) <= 3
        assert sum(shares) + result.unbanded_share == pytest.approx(1)
        assert (result.floor_ns, result.latency_ns.p50) == (
            result.bands[0].floor_ns,
            result.bands[0].latency_ns.p50,
        )
        for band in result.bands:
            floor = min(TRUTH, key=lambda each: abs(each / band.floor_ns - 1))
            assert band.floor_ns == pytest.approx(floor, rel=0.15)
            assert band.latency_ns.p50 == pytest.approx(TRUTH[floor], rel=0.1)
            if interval := band.ci95["p50_ns"]:
                held, total = held + (interval[0] <= TRUTH[floor] <= interval[1]), total + 1
    assert held / total > 0.9


def test_a_quiet_host_has_one_band_and_no_word_of_it():
    result = result_of(trials(1, weights=(0, 1, 0)))
    assert [band.share for band in result.bands] == [1]
    assert not (result.warnings or result.set_aside_trials or result.unbanded_share)


def test_a_block_whose_probes_disagree_counts_only_in_max():
    steady = block(Manner.HEADLINE, 0, 200, (100, 101))
    moved = block(Manner.HEADLINE, 1, 900, (100, 500), stall_ns=10**6)
    result = result_of([[steady, moved]])
    assert (result.latency_ns.p99, result.latency_ns.max) == (200, 10**6 + 900)
    assert (result.unbanded_share, result.trials[0].blocks) == (0.5, [200, None])


def test_a_case_that_never_saw_a_steady_floor_says_so():
    result = result_of([[block(Manner.HEADLINE, 0, 200, (100, 500))]])
    assert (result.latency_ns.p50, result.bands) == (200, [])
    assert [each.code for each in result.warnings] == ["floor_moved"]


def test_every_trial_is_listed_though_only_those_of_the_band_count():
    near, far = ([block(Manner.HEADLINE, 0, 2 * floor, (floor, floor))] for floor in (100, 500))
    result = result_of([near, far, near])
    assert [trial.band for trial in result.trials] == [0, 1, 0]
    assert result.latency_ns.p50 == 200 and result.ci95["p50_ns"] is None


def test_a_traces_latency_is_given_only_for_the_band_in_which_it_kept_to_its_times():
    def trial(timed_floor):
        flat_out = [block(Manner.HEADLINE, n, 1000, [it, it]) for n, it in enumerate((120, 500))]
        return [*flat_out, block(Manner.TIMED, 0, TRUTH[timed_floor], [timed_floor] * 2)]

    result = result_of(map(trial, [120, 500] * 4))
    found = {round(band.floor_ns): band.latency_ns.p50 for band in result.bands}
    assert found == pytest.approx({120: TRUTH[120], 500: TRUTH[500]}, rel=0.02)
