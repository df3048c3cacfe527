import made_records as made
import pytest

from lanebench.bench.engine.analysis import doubts, fairness, findings, verdicts
from lanebench.bench.engine.analysis.requirements import read_requirements
from lanebench.bench.engine.record.figures import P50, P99, P999


def said(results, kind="ranking"):
    return " ".join(each.text for each in findings.findings(made.record(results), (kind,)))


def pair(**keys):
    return [
        made.result(200, warmup_s=1),
        made.result(6000, transport="tcp", **{"warmup_s": 1} | keys),
    ]


def required(results, text):
    record = made.record(results)
    return verdicts.requirement(record, read_requirements(text)[0].judge(results))


def notice(message, code="slow"):
    return [{"code": code, "message": message}]


def test_the_winner_is_named_with_its_lead():
    assert said(pair()).startswith(
        "For round trips of 64 B, use shm: it is fastest, 30 × as fast as tcp "
        "(200 ns against 6 µs; "
    )
    text = said(made.sizes())
    assert (
        "fastest at all 9 sizes, from 3.56 × as fast as uds at 1 MiB to 29.9 × as fast as tcp"
        in text
    )


def test_each_size_gets_its_own_winner():
    text = said([each for each in made.sizes() if each.case.transport != "shm"])
    assert "use tcp in 5 cases from 16 B to 4 KiB" in text
    assert "use uds at 16 KiB, 64 KiB, 256 KiB and 1 MiB" in text


@pytest.mark.parametrize(
    "keys",
    [
        {"layer": "ps-network"},
        {"loop": "python"},
        {"size_bytes": 8},
        {"depth": 2},
        {"emulated": True},
    ],
)
def test_unlike_lanes_are_not_ranked(keys):
    assert not said(pair(**keys))
    assert "shm has a median latency of 200 ns" in said(pair(**keys), "speed")


@pytest.mark.parametrize(
    ("keys", "one", "other"),
    [({"clients": 4}, "1 client", "4 clients"), ({"depth": 8}, "depth 1", "depth 8")],
)
def test_a_latency_and_a_rate_of_one_workload_each_say_their_conditions(keys, one, other):
    results = [made.result(200), made.result(900, **keys)]
    text = said(results, "speed")
    assert f"64 B ({one}), shm has a median latency" in text
    assert f"round trips ({other}), shm reaches" in text
    assert f"shm ({other}) has 900 ns" in required(results, "p50<500ns")


def test_a_lane_that_is_hardly_known_is_not_said_to_beat_others():
    unknown = made.result(90_000, trials=2, transport="uds")
    assert "shm and uds cannot be told apart, and shm beats the rest" in said([*pair(), unknown])


def test_rankings_carry_their_doubts():
    assert "Compare the figures with care: the host had moved" in said(pair(floor_ns=450))
    assert "400 ns for shm spin and 12 µs for tcp block" in said(pair(wait="block"))
    assert "cannot be told apart at all 9 sizes, with fewer than 3" in said(made.sizes(trials=1))
    level = said([*pair(), made.result(200.2, transport="uds")])
    assert "shm and uds cannot be told apart, and beat the rest" in level
    assert "use" not in said(made.sizes(emulated=True))


def test_a_band_with_another_winner_is_told():
    shm = made.banded({100: [200] * 5, 500: [9000] * 5})
    tcp = made.banded({100: [6000] * 5, 500: [6000] * 5}, transport="tcp")
    assert "another placement, the order changed: tcp was 1.5 × as fast as shm" in said([shm, tcp])


def test_a_size_is_said_once():
    text = " ".join(each.text for each in findings.findings(made.record(made.layers())))
    assert text.count("512 B × 500 keys") == 1
    assert "shm keeps 86% of the speed in the store alone; tcp keeps 25%" in text
    assert "shm spends 78% of the round trip in serve" in text


def test_crossover_and_load():
    assert said(made.sizes(), "crossover").endswith("uds overtakes tcp between 4 KiB and 16 KiB.")
    assert not said(made.sizes(trials=1), "crossover")
    load = "keeps up with 90k/s (p99 144 µs) and falls behind at 200k/s, where it carries 100k/s"
    assert load in said(made.loads(), "load")
    assert "from too few operations" in said([made.result(rate=10.0, samples=9)], "load")


@pytest.mark.parametrize(
    ("share", "ci95", "advised"),
    [
        (0.41, (0.38, 0.44), True),
        (0.41, (-0.1, 0.9), False),
        (0.41, None, False),
        (0.02, (0.01, 0.03), False),
        (-0.3, (-0.4, -0.2), False),
    ],
)
def test_only_a_saving_that_was_shown_is_advised(share, ci95, advised):
    saving = {"change": "--payload inplace", "share": share, "ci95": ci95}
    text = said([made.result(savings=[saving])], "advice")
    assert (
        text.partition("64 B, ")[2]
        == advised
        * "on shm, leaving the copies out (--payload inplace) saves 41% (38% to 44% at 95%)."
    )


def test_requirements_say_who_broke_them_and_who_did_not():
    assert required(made.loads(), "p99<20us") == (
        "p99<20us is NOT met by 3 of 8 cases; at the worst, tcp at 200k/s has 7.2 ms. "
        "It is met by tcp at 10k/s, and every case of shm."
    )
    assert required(pair(), "p50<1ms").endswith("by all 2 cases; at the closest, tcp has 6 µs.")
    assert required(pair(), "keys>1").endswith("NOT met: no case has that figure.")
    assert "within the 95% interval for tcp" in required(pair(), "p50<6.01us")
    assert "p99 rests on too few operations for tcp" in required(pair(samples=99), "p99<1s")


def test_each_percentile_needs_its_own_count():
    result = made.result(samples=100)
    assert [doubts.thin(result, each) for each in (P50, P99, P999)] == [False, False, True]
    banded = made.banded({100: [200] * 5, 500: [900, None, None, None, None]}, ops=50)
    assert [doubts.thin(banded, P99, band) for band in (0, 1)] == [False, True]


@pytest.mark.parametrize(
    ("keys", "words", "worry"),
    [
        ({"stopped_by": "precision", "precision": 0.05}, "on reaching --precision 5%", False),
        (
            {"stopped_by": "max-time", "precision": 0.01},
            "Raise --max-time to know more. The run stopped at --max-time",
            True,
        ),
        (
            {"ci95": {"p50_ns": (980, 1020)}},
            "±2% (95% confidence, 5 trials). Another run can differ by more. The run stopped at "
            "--repeat 5",
            False,
        ),
        ({"trials": 1}, "needs 3 trials. Use --repeat 3", True),
        ({"trials": 2, "stopped_by": "max-time"}, "needs 3 trials. Raise --max-time.", True),
    ],
)
def test_why_the_run_stopped(keys, words, worry):
    text, worried = doubts.sureness(record := made.record([made.result(**keys)]))
    text += f" {doubts.why_stopped(record)}"
    assert (words in text, worried) == (True, worry), text


def test_an_interrupted_run_says_so():
    record = made.record([made.result(stopped_by=None)], complete=False, planned_cases=4)
    assert "interrupted, with 0 of 4 cases finished" in doubts.sureness(record)[0]


def test_a_warning_keeps_its_own_numbers():
    results = [
        made.result(warnings=notice("all", "steal") + notice("did 7/s")),
        made.result(transport="tcp", warnings=notice("all", "steal") + notice("did 3/s")),
        made.result(transport="tcp", size_bytes=8, warnings=notice("all", "steal")),
    ]
    found = [each[1:] for each in doubts.warnings(made.record(results))]
    assert found == [("", "all"), ("shm", "did 7/s"), ("tcp at 64 B", "did 3/s")]


@pytest.mark.parametrize(
    ("keys", "check"),
    [
        ({"size_bytes": 8}, "Same size"),
        ({"clients": 4}, "Same scale"),
        ({"loop": "python"}, "Same loop"),
        ({"wait": "block"}, "Same wait"),
        ({"floor_ns": 450}, "Steady floor"),
        ({"trials": 1}, "Enough trials"),
        ({"warmup_s": 0}, "Warm-up"),
        ({"emulated": True}, "Real hardware"),
        ({"cpus": (None, None)}, "Affinity"),
        ({"warnings": notice("throttled")}, "No warnings"),
    ],
)
def test_fairness_is_evaluated(keys, check):
    def cautions(results):
        checks = fairness.checklist(made.record(results))
        return [each.name for each in checks if each.outcome == fairness.CAUTION]

    assert cautions(pair()) == []
    (found,) = cautions(pair(**keys))
    assert found.startswith(check)
