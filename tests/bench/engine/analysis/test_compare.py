import math
import random

import made_records as made
import pytest
from support import ROOT

from lanebench.bench.engine.analysis.compare import compare
from lanebench.bench.engine.record import reading
from lanebench.bench.engine.record.figures import CPU, FIGURES, P50, P99

NEAR, FAR = 110, 480
CASES = [(name, size) for name in made.COSTS for size in (64, 4096, 65536, 2**20)]


def default_run(rng, moving):
    """Twelve cases, each as a function of its true slowdown.

    Runs differ by 2% for shm and 3% for sockets. Trials vary by 2 to 8%, and a noisier run has
    more of them, as it stops at its precision. One trial in fifty stalls.
    """
    trials, whole = rng.randint(5, 15), rng.gauss(0, 0.01)
    met = rng.choices([[NEAR], [FAR], [NEAR, FAR]], (2, 1, 3) if moving else (1, 0, 0), k=trials)
    floors = sorted({f for each in met for f in each}, key=lambda f: -sum(f in e for e in met))
    floors = {each: each * rng.gauss(1, 0.02) for each in floors}

    def case(name, size):
        fixed, each = made.COSTS[name]
        level = math.log(fixed + each * size) + whole + rng.gauss(0, 0.01 + 0.01 * (name != "shm"))
        noise = rng.uniform(0.02, min(0.08, 0.02 * math.sqrt(trials)))
        logs = [level + rng.gauss(0, noise) + (rng.random() < 0.02) for _ in met]
        bands = {
            floors[floor]: [
                math.exp(log + rng.gauss(0, 0.01)) * (1 if floor == NEAR else 3) * (floor in seen)
                for log, seen in zip(logs, met, strict=True)
            ]
            for floor in floors
        }
        return lambda factor: made.banded(
            {floor: [factor * each or None for each in times] for floor, times in bands.items()},
            intervals=False,
            transport=name,
            size_bytes=size,
        )

    return [case(*each) for each in CASES]


# It takes the long run to show one false alarm in 40. The short one leaves room for chance.
@pytest.mark.parametrize(
    ("runs", "most_alarms"), [(30, 3), pytest.param(1000, 25, marks=pytest.mark.full)]
)
@pytest.mark.parametrize("moving", [False, True])
def test_the_gate_catches_a_fifth_and_seldom_cries_wolf(moving, runs, most_alarms):
    rng, alarms, caught, blind = random.Random(1), 0, 0, 0
    old = made.record(case(1) for case in default_run(rng, moving))
    for _ in range(runs):
        cases = default_run(rng, moving)
        new, slow = (made.record(case(factor) for case in cases) for factor in (1, 1.2))
        gate = compare(old, new).gate(0.05)
        alarms += bool(gate.regressions)
        blind += bool(gate.blind)
        # Each case counts alone, as if it were the only one that slowed.
        caught += len(compare(old, slow).gate(0.05).regressions)
        old = new
    assert alarms + blind <= most_alarms
    assert caught >= runs * len(CASES) * 19 / 20


def change(old, new, *on):
    (found,) = compare(made.record([old]), made.record([new]), on).changes
    return found


def test_another_band_is_no_regression_and_no_pass():
    old, new = made.result(200, floor_ns=NEAR), made.result(700, floor_ns=FAR)
    gate = compare(made.record([old]), made.record([new])).gate(0.05)
    assert not gate.regressions and not gate.passed
    assert gate.blind[0][1] == "no band in common (floors of 110 ns against 480 ns)"


def test_headlines_from_different_bands_are_compared_in_a_common_one():
    old = made.banded({NEAR: [200] * 9, FAR: [700] * 3})
    found = change(old, made.banded({FAR: [700] * 9}))
    assert (found.slowdown.value, found.values) == (1, (700, 700)) and "480 ns" in found.note


@pytest.mark.parametrize("factor", [1.2, 2])
def test_a_regression_in_one_band_is_not_voted_away(factor):
    old = made.banded({NEAR: [200] * 12, FAR: [700] * 4})
    found = change(old, made.banded({NEAR: [200] * 12, FAR: [700 * factor] * 4}))
    assert found.exceeds(0.05) and found.slowdown.value == pytest.approx(factor)
    assert found.values == (700, 700 * factor)


def test_a_floor_within_the_band_excuses_only_a_lane_that_could_follow_it():
    def slowed(time_ns):
        return change(made.result(time_ns), made.result(1.25 * time_ns, floor_ns=125))

    assert not slowed(170).exceeds(0.05)
    assert slowed(50_000).exceeds(0.05)


def test_a_change_within_the_limit_passes_however_sure():
    found = change(made.result(1000, 200), made.result(1450, 200))
    assert found.verdict == "worse" and found.exceeds(0.3) and not found.exceeds(0.5)


def test_each_named_figure_is_judged():
    new = made.result()
    for trial in new.trials:
        trial.latency_ns.p99 *= 2
    changes = compare(made.record([made.result()]), made.record([new]), [P50, P99, CPU]).changes
    assert [each.exceeds(0.05) for each in changes] == [False, True, False]


def test_a_lower_rate_is_worse():
    found = change(made.result(1000, workload="stream"), made.result(2000, workload="stream"))
    assert found.figure.name == "ops_per_s" and found.slowdown.value == pytest.approx(2)


def test_a_percentile_needs_its_operations():
    few = made.result(ops=10)
    assert change(few, few, P50).slowdown
    assert change(few, few, P99).blind and "100 operations" in change(few, few, P99).note


def test_a_case_without_the_named_figure_keeps_its_headline():
    assert change(made.result(), made.result(2000), FIGURES["keys_per_s"]).exceeds(0.05)


@pytest.mark.parametrize(
    ("old", "new", "regressions", "blind"),
    [
        ("skipped", "skipped", 0, 0),
        ("skipped", "ok", 0, 0),
        ("skipped", None, 0, 0),
        ("ok", "skipped", 0, 1),
        ("ok", None, 0, 1),
        ("timeout", "timeout", 0, 1),
        ("timeout", "ok", 0, 1),
        ("ok", "timeout", 1, 0),
    ],
)
def test_the_gate_on_cases_that_did_not_run(old, new, regressions, blind):
    def record(status):
        tcp = (
            made.result(transport="tcp")
            if status == "ok"
            else made.failure(status, transport="tcp")
        )
        return made.record([made.result(), tcp][: 2 if status else 1])

    gate = compare(record(old), record(new)).gate(0.05)
    assert (len(gate.regressions), len(gate.blind)) == (regressions, blind)


def test_noise_does_not_let_a_glaring_slowdown_pass():
    def gate(factor):
        runs = (made.banded({100: [by * 500, by * 1000, by * 2000]}) for by in (1, factor))
        return compare(*(made.record([each]) for each in runs)).gate(0.05)

    assert gate(1.2).passed and gate(1.2).doubtful
    assert not gate(3).regressions and "too noisy" in gate(3).blind[0][1]


def test_a_gate_that_judged_nothing_does_not_pass():
    skipped = made.record([made.failure("skipped")])
    assert not compare(skipped, skipped).gate(0.05).passed
    short = made.record([made.result(trials=1), made.failure("skipped", transport="rdma")])
    assert [why for _, why in compare(short, short).gate(0.05).blind] == ["fewer than 3 trials"]


def matched(olds, news, given=()):
    old, new = (made.record((made.result(**k) for k in side), given=given) for side in (olds, news))
    return [(old.results.index(c.old), new.results.index(c.new)) for c in compare(old, new).changes]


def test_cases_match_on_what_the_user_set():
    assert matched([{"slots": 2}], [{"slots": 48}]) == [(0, 0)]
    assert matched([{"slots": 2}], [{"slots": 48}], ["slots"]) == []
    both = [{"slots": 2}, {"slots": 64}]
    assert matched(both, both[::-1], ["slots"]) == [(1, 0), (0, 1)]
    assert matched([{}], [{"inject": "copy", "inject_s": 1e-6, "seed": 9, "precision": 0.01}])
    assert matched([{}], [{"cpus": (6, 7)}])
    assert not matched([{}], [{"cpus": (6, 7), "placement": "smt"}])
    assert not matched([{}], [{"rate": 1000.0}])
    assert matched([{"trace": "/a/t.csv"}], [{"trace": "/b/t.csv"}])
    assert not matched([{"trace": "/a/t.csv"}], [{"trace": "/a/u.csv"}])


def test_a_setting_that_one_version_lacks_parts_cases_only_if_it_was_changed():
    assert matched([{}], [{"qps": 4}, {"qps": 1}], ["qps"]) == [(0, 1)]
    assert matched([{}], [{"a_plug_ins": "auto"}])
    assert not matched([{}], [{"a_plug_ins": "fast"}], ["a_plug_ins"])


def test_a_changed_cpu_is_named_and_an_absent_fact_is_no_change():
    def changed(old, new):
        return compare(*(made.record([], hosts=[host]) for host in (old, new)))

    zen3, zen4 = ({"cpu_model": "AMD EPYC", "cpu_model_number": n} for n in (1, 17))
    assert changed(zen3, zen4).changed_cpu == [("cpu_model_number", 1, 17)]
    assert changed({"cpu_model": "AMD EPYC"}, zen4).host_differences == []
    quota = changed({"cpu_quota": None}, {"cpu_quota": 2})
    assert quota.host_differences and not quota.changed_cpu


@pytest.mark.parametrize("name", ["run", "sweep", "cluster"])
def test_a_released_record_equals_itself(name):
    record = reading.load(ROOT / "tests" / "released" / "0.1.0" / name)
    comparison = compare(record, record)
    assert [each.slowdown.value for each in comparison.changes] == [1] * len(record.results)
    assert comparison.gate(0.05).passed
