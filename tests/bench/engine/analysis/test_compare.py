import made_records as made
import pytest
from support import ROOT

from lanebench.bench.engine.analysis import compare as comparing
from lanebench.bench.engine.analysis.compare import CANNOT_TELL, OVER, WITHIN, compare_variants
from lanebench.bench.engine.analysis.faster import Noise
from lanebench.bench.engine.record import reading
from lanebench.bench.engine.record.figures import CPU, KEYS, P50, P99

NEAR, FAR = 110, 480
SIDES = (("OLD", 1000), ("NEW", 3000))


def compare(old, new, on=()):
    return comparing.compare([old], [new], on)


def runs(*times_ns, **keys):
    return [made.record([made.result(each, **keys)]) for each in times_ns]


def warned(code):
    return {"warnings": [{"code": code, "message": "It was disturbed."}]}


def change(old, new, *on):
    (found,) = compare(made.record([old]), made.record([new]), on).changes
    return found


def exceeds(found, share):
    return found.against(share) == OVER


def test_one_run_a_side_shows_only_what_drift_cannot_explain():
    small, large = (change(made.result(1000, 30), made.result(ns, 30)) for ns in (1250, 1500))
    assert (small.verdict, small.against(0.05)) == (CANNOT_TELL, CANNOT_TELL)
    assert exceeds(large, 0.05) and large.tested.noise is Noise.ALLOWANCE


@pytest.mark.parametrize("news", [(1100, 1110, 1090, 1095, 1105), (1100,)])
def test_several_runs_are_judged_by_their_own_spread(news):
    (steady,) = comparing.compare(runs(1000, 1010, 990, 1005, 995), runs(*news)).changes
    assert exceeds(steady, 0.05) and steady.tested.noise is Noise.RUNS
    assert (steady.values, steady.ratio.value) == ((1000, 1100), pytest.approx(1.1))
    (loose,) = comparing.compare(runs(1000, 1300, 800, 1150, 900), runs(*news)).changes
    assert loose.verdict == CANNOT_TELL


def test_two_runs_that_disagree_widen_the_allowance():
    assert comparing.compare(runs(1000, 1010), runs(1600, 1610)).gate(0.05).regressions
    assert not comparing.compare(runs(700, 1400), runs(1600, 1610)).gate(0.05).regressions


def test_runs_are_compared_in_the_band_that_most_of_both_met():
    old = runs(200, 202, 198, floor_ns=NEAR) + runs(700, floor_ns=FAR)
    new = runs(700, 710, floor_ns=FAR) + runs(260, 262, 258, floor_ns=NEAR)
    (found,) = comparing.compare(old, new).changes
    assert exceeds(found, 0.05) and found.values == (200, 260)


@pytest.mark.parametrize("side", ["OLD", "NEW"])
@pytest.mark.parametrize(
    ("code", "doubted"),
    [("busy_cpu", "p50 p99"), ("throttled", "p50 p99"), ("steal_time", "p99"), ("inplace", "")],
)
def test_a_figure_in_doubt_gets_no_verdict(side, code, doubted):
    old, new = (runs(ns, **warned(code) if it == side else {}) for it, ns in SIDES)
    comparison = comparing.compare(old, new, [P50, P99])
    withheld = [each.figure.name for each in comparison.changes if each.verdict == CANNOT_TELL]
    assert withheld == doubted.split()
    assert [why for _, why in comparison.gate(0.05).blind] == [
        f"the warning {code} puts {side}'s {name} in doubt" for name in withheld
    ]


@pytest.mark.parametrize(("disturbed", "judged"), [(1, [True, False]), (2, [False, False])])
def test_a_few_disturbed_trials_put_only_the_tail_in_doubt(disturbed, judged):
    new = runs(3000, **warned("busy_cpu"))
    for trial in new[0].results[0].trials[:disturbed]:
        trial.warnings = ["busy_cpu"]
    changes = comparing.compare(runs(1000), new, [P50, P99]).changes
    assert [bool(each.tested) for each in changes] == judged


def test_a_disturbed_run_among_several_is_left_out():
    new = runs(1000, 1010, 990) + runs(9000, 9000, **warned("busy_cpu"))
    (found,) = comparing.compare(runs(1000, 1010, 990), new).changes
    assert (found.values, found.note) == ((1000, 1000), "busy_cpu left out 2 of NEW's 5 runs")


def test_latency_is_in_doubt_only_if_both_sides_fell_behind():
    def paced(time_ns, carried):
        return made.result(time_ns, rate=1000.0, ops_per_s=carried)

    assert exceeds(change(paced(1000, 1000), paced(9e6, 500)), 0.05)
    assert "fell behind" in change(paced(1e6, 500), paced(9e6, 500)).note


def test_one_failure_among_several_runs_is_a_regression_unless_old_failed_too():
    sound, failed = runs(1000, 1010, 990), [made.record([made.failure("corrupt")])]
    assert comparing.compare(sound, sound + failed).gate(0.05).regressions
    assert comparing.compare(failed + sound, sound + failed).gate(0.05).passed


def variants(*factors, **keys):
    baseline = made.banded({100: [1000] * len(factors)})
    return compare_variants([(baseline, made.banded({100: [1000 * f for f in factors]}, **keys))])


@pytest.mark.parametrize(
    ("factors", "outcome", "passed", "settled"),
    [
        ([1.06, 1.05] * 5, OVER, False, True),
        ([1.06, 1.05] * 2, OVER, False, False),
        ([1.02, 1.01] * 5, WITHIN, True, True),
        ([1.25, 0.9] * 5, CANNOT_TELL, False, False),
        ([1.1, 0.9] * 5, CANNOT_TELL, True, False),
    ],
)
def test_a_variant_against_a_limit_of_3_percent(factors, outcome, passed, settled):
    comparison = variants(*factors, **warned("busy_cpu"))
    assert comparison.changes[0].against(0.03) == outcome
    assert (comparison.gate(0.03).passed, comparison.settled(0.03)) == (passed, settled)


def test_another_band_is_no_regression_and_no_pass():
    old, new = made.result(200, floor_ns=NEAR), made.result(700, floor_ns=FAR)
    gate = compare(made.record([old]), made.record([new])).gate(0.05)
    assert not gate.regressions and not gate.passed
    assert gate.blind[0][1] == "the CPUs at different distances (110 ns against 480 ns)"


def test_headlines_from_different_bands_are_compared_in_a_common_one():
    old = made.banded({NEAR: [200] * 9, FAR: [700] * 3})
    found = change(old, made.banded({FAR: [700] * 9}))
    assert (found.slowdown.value, found.values) == (1, (700, 700)) and "480 ns" in found.note


@pytest.mark.parametrize("factor", [1.6, 2])
def test_a_regression_in_one_band_is_not_voted_away(factor):
    old = made.banded({NEAR: [200] * 12, FAR: [700] * 4})
    found = change(old, made.banded({NEAR: [200] * 12, FAR: [700 * factor] * 4}))
    assert exceeds(found, 0.05) and found.slowdown.value == pytest.approx(factor)
    assert found.values == (700, 700 * factor)


def test_a_floor_within_the_band_excuses_only_a_lane_that_could_follow_it():
    def slowed(time_ns):
        return change(made.result(time_ns), made.result(1.5 * time_ns, floor_ns=125))

    assert not exceeds(slowed(170), 0.05)
    assert exceeds(slowed(50_000), 0.05)


def test_a_change_within_the_limit_passes_however_sure():
    found = change(made.result(1000, 200), made.result(2000, 200))
    assert found.verdict == "worse" and exceeds(found, 0.5) and found.against(1.6) == WITHIN


def test_each_named_figure_is_judged():
    new = made.result()
    for trial in new.trials:
        trial.latency_ns.p99 *= 3
    changes = compare(made.record([made.result()]), made.record([new]), [P50, P99, CPU]).changes
    assert [exceeds(each, 0.05) for each in changes] == [False, True, False]


def test_a_lower_rate_is_worse():
    found = change(made.result(1000, workload="stream"), made.result(2000, workload="stream"))
    assert found.figure.name == "ops_per_s" and found.slowdown.value == pytest.approx(2)
    assert found.ratio.value == pytest.approx(found.values[1] / found.values[0])
    assert found.ratio.low < 0.5 < found.ratio.high < 1


def test_a_percentile_needs_its_operations():
    few = made.result(ops=10)
    assert change(few, few, P50).slowdown
    assert change(few, few, P99).blind and "100 operations" in change(few, few, P99).note


def test_a_case_without_the_named_figure_keeps_its_headline():
    assert exceeds(change(made.result(), made.result(2000), KEYS), 0.05)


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

    assert gate(1.2).passed and gate(1.2).unsure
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


@pytest.mark.parametrize(
    ("setting", "field", "counts"),
    [
        ("trace", "trace_file", {"messages": 9, "bytes": 99, "largest_bytes": 9, "span_s": None}),
        ("keys", "keys_file", {"lookups": 9, "distinct": 5, "empty": 0}),
    ],
)
def test_records_of_different_files_do_not_match(setting, field, counts):
    def read(path, **facts):
        return [{setting: path, field: counts | facts}]

    assert matched(read("t.csv"), read("t.csv"))
    assert not matched(read("t.csv"), read("t.csv", messages=8, lookups=8))
    assert matched(read("t.csv"), read("t.csv", digest="a"))
    assert matched(read("t.csv", digest="a"), read("renamed.csv.gz", digest="a"))
    assert not matched(read("t.csv", digest="a"), read("t.csv", digest="b"))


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
