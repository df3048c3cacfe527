"""How often the one test is wrong, counted on seeded simulations whose truth is known.

Each count is of a few hundred runs or more. A limit is the rate that docs/method.md states.
"""

import functools
import math
import random
import statistics

import made_records as made
import msgspec
import pytest

from lanebench.bench.engine.analysis import compare, faster, ranking
from lanebench.bench.engine.record import stats
from lanebench.bench.engine.record.figures import Latency
from lanebench.bench.engine.record.types import Trial

TRIALS = (3, 4, 5, 7, 10, 15, 30)
EMPTY = made.record([])


def normal(rng, count):
    return [rng.gauss(0, 0.04) for _ in range(count)]


def heavy(rng, count):
    """Student's t with two degrees of freedom, whose variance is infinite."""
    return [0.03 * rng.gauss(0, 1) / math.sqrt(rng.expovariate(1)) for _ in range(count)]


def stalls(rng, count):
    """One trial in twenty is slower, typically by a factor of two."""
    return [each + (rng.random() < 0.05) * rng.expovariate(1) for each in normal(rng, count)]


def two_states(rng, count):
    """Each trial's processes land in a quick state or a slow one, a quarter apart."""
    return [each + rng.choice((-0.11, 0.11)) for each in normal(rng, count)]


def drift(rng, count):
    """Each trial keeps half of the last one's offset."""
    logs = normal(rng, count)
    for place in range(1, count):
        logs[place] = 0.5 * logs[place - 1] + math.sqrt(0.75) * logs[place]
    return logs


NOISES = (normal, heavy, stalls, two_states, drift)
every_noise = pytest.mark.parametrize("noise", NOISES)


@functools.cache
def template(**keys):
    return made.result(**keys)


def result(logs, first_number=0, **keys):
    """A result whose trials took 10 µs, times the exponentials of these."""
    times_ns = [10_000 * math.exp(log) for log in logs]
    trials = [
        Trial(latency_ns=Latency(p50=ns), blocks=[ns], number=number, band=0, ops=1000)
        for number, ns in enumerate(times_ns, first_number)
    ]
    latency_ns = Latency(p50=statistics.median(times_ns))
    return msgspec.structs.replace(template(**keys), trials=trials, latency_ns=latency_ns)


def in_turns(rng, noise, count, factor=1, scale=1):
    """Two sides with noise of their own, on a host that wanders by a fifth under both."""
    host = [5 * each for each in drift(rng, count)]
    return [
        [shared + scale * own + shift for shared, own in zip(host, noise(rng, count), strict=True)]
        for shift in (0, math.log(factor))
    ]


def until_precise(sides, precision):
    """The trials that a run would make before it stops at --precision."""
    times = [list(map(math.exp, logs)) for logs in sides]
    counts = range(5, len(times[0]))
    stops = (n for n in counts if all(stats.stays_within(it[:n], precision) for it in times))
    count = next(stops, None)
    return [logs[:count] for logs in sides]


def holds(logs):
    times = list(map(math.exp, logs))
    low, high = stats.interval(times, statistics.median(times))
    return low <= 1 <= high


def share(runs, event):
    rng = random.Random(1)
    return statistics.fmean(event(rng) for _ in range(runs))


#: Trials that resemble each other, or that fall in two states, can all lie on one side by chance.
LEAST_HELD = {normal: 0.95, heavy: 0.95, stalls: 0.95, two_states: 0.85, drift: 0.85}


@every_noise
def test_an_interval_holds_the_truth_as_often_as_is_stated(noise):
    held = [share(1000, lambda rng, n=count: holds(noise(rng, n))) for count in TRIALS]
    assert min(held) >= LEAST_HELD[noise] - 0.01 and statistics.fmean(held) >= LEAST_HELD[noise]
    assert min(held) < 0.985, "intervals this wide would hide what a run can show"


@every_noise
def test_an_interval_holds_in_a_run_that_stops_at_its_precision(noise):
    held = [
        share(300, lambda rng, asked=precision: holds(*until_precise([noise(rng, 30)], asked)))
        for precision in (0.03, 0.05, 0.1)
    ]
    assert statistics.fmean(held) >= LEAST_HELD[noise] - 0.01


@every_noise
def test_the_interval_of_a_stage_that_costs_nothing_holds_zero(noise):
    def held(rng):
        full, empty = in_turns(rng, noise, rng.choice(TRIALS))
        gaps_ns = [math.exp(one) - math.exp(other) for one, other in zip(full, empty, strict=True)]
        low, high = stats.signed_interval(gaps_ns)
        return low <= 0 <= high

    assert share(1000, held) >= (0.88 if noise is drift else 0.95)


def has_winner(sides):
    return ranking.judge([result(sides[0]), result(sides[1], transport="tcp")]).clear


@pytest.mark.parametrize("noise", [normal, heavy, stalls, two_states])
def test_equal_lanes_have_a_winner_in_at_most_one_run_in_twenty(noise):
    few = share(600, lambda rng: has_winner(in_turns(rng, noise, rng.randint(3, 7))))
    many = share(300, lambda rng: has_winner(in_turns(rng, noise, rng.randint(8, 30))))
    early = share(300, lambda rng: has_winner(until_precise([noise(rng, 20) for _ in "ab"], 0.08)))
    assert max(few, many, early) <= 0.05


@pytest.mark.parametrize(("noise", "count"), [(normal, 5), (heavy, 12), (stalls, 15)])
def test_a_lead_of_a_quarter_is_found(noise, count):
    assert share(200, lambda rng: has_winner(in_turns(rng, noise, count, 1.25))) >= 0.95


def test_many_sizes_give_equal_lanes_no_more_chances():
    def any_winner(rng):
        contests = [list(map(result, in_turns(rng, normal, 5))) for _ in range(6)]
        return any(each.clear for each in ranking.judge_all(contests))

    assert share(300, any_winner) <= 0.05


def run_apart(rng, noise, factor=1, **keys):
    """A whole run is off by 7%, with heavy tails, in a way that its trials do not show."""
    offset = 0.07 * rng.gauss(0, 1) / math.sqrt(rng.gammavariate(3, 1 / 2)) + math.log(factor)
    return result([offset + each for each in noise(rng, rng.randint(5, 9))], **keys)


@pytest.mark.parametrize("pairs", [1, 2, 4])
def test_a_sweep_seldom_parts_equal_classes(pairs):
    def parted(rng):
        classes = ([run_apart(rng, heavy) for _ in range(pairs)] for _ in "ab")
        lead = faster.between_places(*classes).estimate()
        return not lead.low <= 1 <= lead.high

    assert share(300, parted) <= 0.05


def compared(rng, noise, counts, factor=1):
    sides = (
        [msgspec.structs.replace(EMPTY, results=[run_apart(rng, noise, by)]) for _ in range(count)]
        for count, by in zip(counts, (1, factor), strict=True)
    )
    return compare.compare(*sides).gate(0.05)


@pytest.mark.parametrize("counts", [(1, 1), (2, 2), (5, 1), (3, 3), (5, 5)], ids=str)
def test_compare_cries_wolf_at_most_once_in_forty(counts):
    assert share(300, lambda rng: not compared(rng, rng.choice(NOISES), counts).passed) <= 1 / 40


@pytest.mark.parametrize(("counts", "factor"), [((1, 1), 2), ((5, 5), 1.3)], ids=str)
def test_compare_catches_what_its_runs_can_show(counts, factor):
    assert share(200, lambda rng: bool(compared(rng, normal, counts, factor).regressions)) >= 0.95


def moving_run(rng, factor=1):
    """Six cases on a host whose CPUs are near in some trials, far in others, and both in the rest.

    A whole run is off by 4%, and each of its cases by a further 3%. Only the first case is slowed.
    """
    met = rng.choices([[110], [480], [110, 480]], (2, 1, 3), k=rng.randint(5, 10))
    floors = sorted({it for each in met for it in each}, key=lambda f: -sum(f in e for e in met))
    whole, results = rng.gauss(0, 0.04), []
    for place in range(6):
        level = 10_000 * math.exp(whole + rng.gauss(0, 0.03)) * (1 if place else factor)
        trials = list(zip(stalls(rng, len(met)), met, strict=True))
        bands = {
            floor: [
                level * floor * math.exp(log) if floor in seen else None for log, seen in trials
            ]
            for floor in floors
        }
        results.append(made.banded(bands, intervals=False, size_bytes=64 << place))
    return msgspec.structs.replace(EMPTY, results=results)


def test_a_table_of_cases_on_a_host_that_moves_its_cpus():
    rng = random.Random(1)
    plain, slowed = ([moving_run(rng, by) for _ in range(200)] for by in (1, 1.3))

    def fails(count, news):
        old = rng.sample(plain[:100], count)
        return bool(compare.compare(old, rng.sample(news, count)).gate(0.05).regressions)

    assert sum(fails(count, plain[100:]) for count in (1, 5) for _ in range(80)) <= 160 / 40
    assert sum(fails(5, slowed) for _ in range(80)) >= 0.9 * 80


def gated(rng, noise, factor, scale):
    """The change that a run gated at 3% ends on, with time for 30 trials."""
    sides = list(map(result, in_turns(rng, noise, 30, factor, scale)))
    for count in range(compare.LEAST_GATED_TRIALS, 31):
        pair = tuple(msgspec.structs.replace(it, trials=it.trials[:count]) for it in sides)
        if (comparison := compare.compare_variants([pair])).settled(0.03):
            break
    return comparison.changes[0]


@pytest.mark.parametrize("noise", [normal, heavy, stalls])
def test_a_gated_run_keeps_its_rates_though_it_stops_early(noise):
    rng = random.Random(1)
    equal, slower = ([gated(rng, noise, by, 0.4) for _ in range(200)] for by in (1, 1.06))
    assert not any(each.against(0.03) == compare.OVER for each in equal)
    assert statistics.fmean(each.slowdown.low <= 1 <= each.slowdown.high for each in equal) >= 0.94
    assert statistics.fmean(each.against(0.03) == compare.OVER for each in slower) >= 0.95
    assert statistics.median(len(each.new.trials) for each in equal) < 20


def test_a_gate_in_heavy_noise_catches_a_slowdown_or_cannot_tell():
    rng = random.Random(1)
    equal, slower = ([gated(rng, heavy, by, 3) for _ in range(100)] for by in (1, 1.06))
    assert [each.against(0.03) for each in equal].count(compare.OVER) <= 2
    assert [each.against(0.03) for each in slower].count(compare.WITHIN) <= 2
