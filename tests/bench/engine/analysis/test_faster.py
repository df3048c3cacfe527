import math
import random

import made_records as made
import pytest

from lanebench.bench.engine.analysis import faster, ranking
from lanebench.bench.engine.record.figures import OPS, P50


def lanes(rng, factor, **keys):
    """Both wander by 30% from trial to trial, together, and by 1% apart."""
    shared = [1000 * rng.lognormvariate(0, 0.3) for _ in range(6)]
    times = ([each * by * rng.gauss(1, 0.01) for each in shared] for by in (factor, 1))
    return made.banded({100: next(times)}, **keys), made.banded({100: next(times)})


def test_turns_tell_apart_what_separate_trials_cannot():
    paired = faster.between(*lanes(random.Random(1), 1.1)).estimate()
    assert 1.05 < paired.low < 1.1 < paired.high < 1.15
    assert faster.between(*lanes(random.Random(1), 1.1, first_number=6)).estimate().low < 1
    one, other = lanes(random.Random(1), 1.1)
    assert faster.between_runs([one], [other], P50).estimate().low < 1


@pytest.mark.parametrize(("steady", "factor"), [(4, 2), (11, 1.05)])
def test_a_stalled_trial_does_not_hide_a_lead(steady, factor):
    stalled = made.banded({100: [90_000] + [1000] * steady})
    found = faster.between(made.result(1000 * factor, steady + 1), stalled).estimate()
    assert 1 < found.low < factor < found.high


@pytest.mark.parametrize("lost", [[5830, 5880], [7500]])
def test_the_trials_that_a_lane_lost_count_against_it(lost):
    times_ns = [4500, 4480, 4520, 4510][: 5 - len(lost)] + lost
    assert not ranking.judge([made.banded({100: times_ns}), made.banded({100: [5000] * 5})]).clear


def test_a_rate_counts_the_blocks_that_stalled():
    steady, stalling = (made.result(1000, 10, workload="stream") for _ in "ab")
    for trial in stalling.trials:
        trial.blocks[0] /= 5
        trial.ops_per_s *= 0.8
    assert faster.between(stalling, steady).estimate().value == pytest.approx(1.25)
    assert faster.between_variants(stalling, steady, OPS).estimate().low > 1.2


def test_variants_use_the_trials_of_every_band():
    def variant(by):
        return made.banded({100: [by * 200] * 2 + [None] * 2, 500: [None] * 2 + [by * 900] * 2})

    found = faster.between_variants(variant(1.06), variant(1), P50).estimate()
    assert 1.05 < found.low < 1.06 < found.high < 1.07


def test_variants_on_other_cpus_are_compared_though_their_floors_differ():
    found = faster.between_variants(made.result(3000, floor_ns=500), made.result(), P50)
    assert found.estimate().value == pytest.approx(3)


def test_two_trials_show_nothing():
    verdict = ranking.judge([made.result(100, 2), made.result(50_000, 2, transport="tcp")])
    assert (verdict.lead, verdict.clear, verdict.lack) == (None, False, "fewer than 3 trials")


def test_a_trial_that_met_two_bands_counts_once():
    twice = made.banded({100: [200, 200], 500: [900, 900]})
    assert faster.between(twice, twice).lack and faster.between_variants(twice, twice, P50).lack


def test_trials_whose_floor_moved_show_nothing():
    moved = made.result()
    moved.bands = []
    for trial in moved.trials:
        trial.band = None
    assert faster.between(moved, made.result(9000)).lack == "no p50 at a steady floor"


def test_a_lane_does_not_win_by_its_band():
    lucky = made.banded({100: [300] * 6, 500: [1000] * 4})
    better = made.banded({500: [700] * 6}, transport="other")
    verdict = ranking.judge([lucky, better])
    assert ranking.floors_differ([lucky, better])
    assert verdict.ranked[0] is better and verdict.lead.value == pytest.approx(1000 / 700)
    apart = ranking.judge([made.result(300), made.result(700, floor_ns=500)])
    assert not apart.clear and "different distances" in apart.lack


def test_one_step_of_the_clock_is_no_lead():
    contest = [made.banded({100: [time_ns] * 9}) for time_ns in (170, 180)]
    step_ns = faster.clock_step_ns(made.record([], hosts=[{"clock": {"step_ns": 20}}]))
    assert ranking.judge(contest).clear and not ranking.judge(contest, step_ns).clear
    assert faster.clock_step_ns(made.record([])) == 0


def test_the_higher_rate_wins():
    slow, fast = (made.result(time_ns, workload="stream") for time_ns in (3000, 1000))
    verdict = ranking.judge([slow, fast])
    assert verdict.ranked[0] is fast and math.isclose(verdict.lead.value, 3)


def test_only_like_cases_meet():
    results = [made.result(), made.result(transport="tcp", wait="block"), made.result(rate=9.0)]
    results += [made.result(transport="null"), made.result(cpus=(2, 3)), made.failure()]
    assert ranking.contests(results) == [results[:2], [results[2]], [results[4]]]
