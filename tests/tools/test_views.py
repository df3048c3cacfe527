import made_records as made
import pytest

from lanebench.tools.views import fairness, findings, terminal
from lanebench.tools.views.verdicts import verdicts


@pytest.fixture
def shown(capsys):
    def show(results):
        terminal.show(made.record(results))
        text = capsys.readouterr().out
        assert max(map(len, text.splitlines())) <= 100
        return " ".join(text.split())

    return show


def said(results, kind):
    return " ".join(each.text for each in findings.findings(results) if each.kind == kind)


def cautions(results, **keys):
    checks = fairness.checklist(made.record(results, **keys))
    return [check.name for check in checks if check.outcome == fairness.CAUTION]


def pair(**keys):
    return [made.result(200), made.result(6000, transport="tcp", **keys)]


def test_layers_are_named_and_retention_is_found(shown):
    text = shown(made.layers())
    assert "dense dense" not in text
    assert text.count("split:") == 3
    assert "shm keeps 0.86 of storage-only; serve is 78% of the round trip." in text


def test_every_stage_and_a_long_name_still_fit(shown):
    stages_ns = dict.fromkeys(("slot", "sync", "copy", "wire", "serve", "codec"), 12345)
    keys = {"stages_ns": stages_ns, "below_resolution": ["slot"]}
    text = shown([made.result(**keys), made.result(transport="x" * 130, **keys)])
    assert "wire serve codec split" in text
    assert "12.3 µs*" in text
    assert "* Below resolution" in text


def test_labels(shown):
    text = shown([*pair(), made.result(transport="null", cpus=[0, 0]), made.failure()])
    assert text.count("CPUs") == 1
    assert "shm, transport layer, pingpong, 64 B: timeout" in text
    assert "nobody touched" in shown([made.result(workload="stream", payload="inplace")])


@pytest.mark.parametrize(
    "keys", [{"layer": "x"}, {"loop": "python"}, {"size_bytes": 8}, {"depth": 2}, {"emulated": 1}]
)
def test_unlike_lanes_are_not_ranked(keys):
    assert "shm is fastest at 64 B (30 ×" in verdicts(pair())[0]
    assert verdicts(pair(**keys)) == []


def test_rankings_carry_their_doubts():
    assert "different floors at 64 B (shm 100 ns, tcp 450 ns)" in verdicts(pair(floor_ns=450))[0]
    assert "shm spin 400 ns, tcp block 12 µs" in verdicts(pair(wait="block"))[0]
    assert "--repeat 3" in verdicts(made.sizes(trials=1))[0]
    assert "cannot be told" in verdicts([made.result(200), made.result(201, transport="tcp")])[0]


def test_crossover_and_load():
    assert said(made.sizes(), "crossover").endswith("uds overtakes tcp between 4 KiB and 16 KiB.")
    assert not said(made.sizes(trials=1), "crossover")
    assert "keeps up with 90k/s (p99 144 µs) and falls behind at 200k/s" in said(
        made.loads(), "load"
    )


def test_coalescing_has_a_gain_and_a_cost(shown):
    trace = {"workload": "replay", "trace": "t.csv", "trace_file": {"span_s": 1}}
    results = [
        made.result(1000, coalesce_bytes=0, **trace),
        made.result(100, coalesce_bytes=4096, latency_ns={"p50": 51000}, **trace),
    ]
    assert "10 × the messages a second, and its p50 goes from 1 µs to 51 µs" in said(
        results, "coalescing"
    )
    text = shown(results)
    assert "10 ×" in text
    assert "+50 µs" in text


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
        ({"warnings": ["throttled"]}, "Affinity"),
    ],
)
def test_fairness_is_evaluated(keys, check):
    assert cautions(pair()) == []
    (found,) = cautions(
        [
            made.result(200),
            made.result(6000, transport="tcp", **keys) | {"trials": [{}] * keys.get("trials", 5)},
        ]
    )
    assert found.startswith(check)
