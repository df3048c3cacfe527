import math
import random

import made_records as made
import pytest

from lanebench.bench.engine.analysis import faster, ranking


def lanes(rng, factor, **keys):
    """Both wander by 30% from trial to trial, together, and by 1% apart."""
    shared = [1000 * rng.lognormvariate(0, 0.3) for _ in range(6)]
    times = ([each * by * rng.gauss(1, 0.01) for each in shared] for by in (factor, 1))
    return made.banded({100: next(times)}, **keys), made.banded({100: next(times)})


def test_turns_tell_apart_what_separate_trials_cannot():
    paired = faster.between(*lanes(random.Random(1), 1.1)).estimate()
    assert 1.05 < paired.low < 1.1 < paired.high < 1.15
    assert faster.between(*lanes(random.Random(1), 1.1, first_number=6)).estimate().low < 1
    assert faster.between(*lanes(random.Random(1), 1.1), one_run=False).estimate().low < 1


@pytest.mark.parametrize("first_number", [0, 100], ids=["paired", "unpaired"])
def test_intervals_hold_the_truth_19_times_in_20(first_number):
    rng, held = random.Random(2), 0

    def lane(time_ns, first):
        times = [time_ns * rng.lognormvariate(0, 0.05) for _ in range(6)]
        return made.banded({100: times}, first_number=first, intervals=False)

    for _ in range(500):
        found = faster.between(lane(1200, first_number), lane(1000, 0)).estimate()
        held += found.low < 1.2 < found.high
    assert 460 <= held <= 490


@pytest.mark.parametrize("one_run", [True, False])
def test_a_stalled_trial_does_no_harm(one_run):
    stalled = made.banded({100: [990, 1000, 1010, 1000, 90_000]})
    found = faster.between(made.result(1200), stalled, one_run=one_run).estimate()
    assert 1.1 < found.low < 1.2 < found.high < 1.3


def test_two_trials_show_nothing():
    verdict = ranking.judge([made.result(100, 2), made.result(50_000, 2, transport="tcp")])
    assert (verdict.lead, verdict.clear, verdict.lack) == (None, False, "fewer than 3 trials")


def test_a_trial_that_met_two_bands_counts_once():
    twice = made.banded({100: [200, 200], 500: [900, 900]})
    assert faster.between(twice, twice).overall is None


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
    assert not apart.clear and "no band in common" in apart.lack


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
