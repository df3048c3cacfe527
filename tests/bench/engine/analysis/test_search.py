"""--rate max: on a made-up lane whose capacity is known, and on real ones."""

import csv
import itertools
import json

import pytest
from support import QUICK, flags, lanebench, own_codes, plan_of, saved

from lanebench.bench.engine.analysis.requirements import read_requirements
from lanebench.bench.engine.analysis.search import Search
from lanebench.bench.engine.record.capacity import decisive
from lanebench.bench.engine.record.figures import LOAD_STEP
from lanebench.bench.engine.run.blocks import Block
from lanebench.bench.engine.run.histogram import Recorder
from lanebench.bench.engine.run.protocol import Measurement
from lanebench.bench.engine.run.trial import Played
from lanebench.bench.engine.workload import Input
from lanebench.native.bindings import lib

MOST_PER_S, SERVICE_NS, OPS = 20_000, 50_000, 100
_RECORDER = Recorder()


def made_block(plan, stalled, slows):
    """Its latency is the service time over the idle share, and overload builds a queue."""
    per_s = min(plan.load or MOST_PER_S, MOST_PER_S)
    idle = max(1 - per_s / MOST_PER_S, 0.001) if slows else 1
    for number in range(OPS):
        stall_ns = 10**8 * (stalled and number > OPS / 2)
        lib.histogram_add(_RECORDER.pointer, round(SERVICE_NS / idle) + stall_ns)
    window_ns = round(OPS / per_s * 1e9) + 10**8 * stalled
    span_ns = round(OPS / plan.load * 1e9) if plan.load else 0
    spent = {"window_ns": window_ns, "span_ns": span_ns, "latency": _RECORDER.take()}
    asked = Measurement(requests=OPS, ops=OPS, **spent)
    return Block(plan.manner, 0, [asked], [], window_ns / 1e9, [])


def search(limit, stall_at=None, slows=True):
    (case,) = plan_of(transport="shm", size=8, rate="max").cases
    played = Played(0, case, None)
    rounds = Search(played, Input(), read_requirements(limit)).rounds()
    for number, (plan,) in enumerate(itertools.islice(rounds, 100)):
        played.blocks.append(made_block(plan, number == stall_at, slows))
    return played.searched, number + 1


@pytest.mark.parametrize(
    ("limit", "truth"),
    [("p99<500us", 18_000), ("p99<500us,mean<100us", 10_000), ("p50<52us", 769)],
)
def test_it_finds_the_highest_step_that_holds(limit, truth):
    found, blocks = search(limit)
    assert found.held and truth / LOAD_STEP / 1.1 ** (truth < 1000) <= found.per_s <= truth * 1.01
    assert blocks < 35


def test_no_single_stall_changes_the_answer():
    calm, blocks = search("p99<500us")
    for number in range(blocks):
        found, _ = search("p99<500us", stall_at=number)
        assert (found.held, found.per_s) == (True, calm.per_s), number
        assert max(block.asked.latency.max_ns for block in found.kept) < 500_000


def test_it_tells_whether_it_left_a_stalled_block_out():
    calm, blocks = search("p99<500us")
    stalled = [search("p99<500us", stall_at=number)[0].stalled for number in range(blocks)]
    assert (calm.stalled, sum(stalled)) == (False, 5)


def test_a_loose_limit_does_not_let_a_lane_live_on_its_queue():
    found, _ = search("p99<10s", slows=False)
    assert MOST_PER_S / LOAD_STEP <= found.per_s <= MOST_PER_S


def test_a_limit_below_the_service_time_is_given_up_at_a_light_load():
    found, _ = search("p99<40us")
    assert not found.held and found.per_s <= 200 and found.kept


def test_most_trials_decide_whether_any_rate_holds():
    (held, _), (missed, _) = search("p99<500us"), search("p99<40us")
    assert decisive([held, missed, held]) == [True, False, True]
    assert decisive([missed, missed, held]) == [True, True, False]


@pytest.mark.parametrize("limit", [None, "ops>1k", "p99>1us"])
def test_a_search_without_a_limit_on_latency_is_refused(limit, tmp_path):
    done = lanebench("run", *flags(rate="max", require=limit, out=tmp_path / "run"))
    assert done.returncode == 2 and "--require 'p99<500us'" in done.stderr
    assert not (tmp_path / "run").exists()


def run(out, limit, **settings):
    service = {"size": "2KiB", "reply_size": "20KiB", "server_time": "50us", "rate": "max"}
    given = QUICK | service | {"transport": "shm", "duration": "5ms"} | settings
    done = lanebench("run", *flags(**given, require=limit, out=out))
    return done, " ".join(done.stdout.split()), saved(out)


def test_a_real_search_is_answered_drawn_and_compared(tmp_path):
    out = tmp_path / "run"
    done, said, record = run(out, "p50<50ms", rate="1k,max", arrivals="poisson", transport="uds")
    fixed, found = record["results"]
    assert done.returncode == 0 and not own_codes(record), done.stderr
    assert (fixed["capacity_per_s"], fixed["capacity"], found["rate"]) == (None, None, None)
    # No server that spends 50 µs on each can hold more.
    assert 0 < found["capacity_per_s"] < 20_000 and found["latency_ns"]["p50"] < 50e6
    assert found["ops_per_s"] <= found["capacity_per_s"] * 1.001
    assert found["stages_ns"]["serve"] == 50_000 and 0 < found["capacity"]["cpus"] < 2.5
    assert "uds holds " in said and "/s with p50 under 50 ms, on " in said
    row = list(csv.DictReader((out / "summary.csv").open()))[1]
    assert float(row["capacity_per_s"]) == found["capacity_per_s"]
    page = tmp_path / "report.html"
    assert lanebench("report", out, "--output", page).returncode == 0
    chart = page.read_text().partition("Latency, p50, against offered load")[2]
    assert "p50&lt;50ms</text>" in chart and "capacity</text>" in chart

    found["capacity_per_s"] = None
    (lost := tmp_path / "lost.json").write_text(json.dumps(record | {"results": [found]}))
    (change,) = json.loads(lanebench("compare", out, lost, "--json").stdout)["comparisons"]
    assert change["verdict"] == "worse"


def test_a_limit_that_no_rate_meets_is_said_to_be_so_and_exits_3(tmp_path):
    done, said, record = run(tmp_path / "run", "p99<40us", count=3, duration=None)
    assert done.returncode == 3 and record["results"][0]["capacity_per_s"] is None
    assert "p99<40us is NOT met at any rate" in said
    assert "shm holds no rate with p99 under 40 µs: even at " in said


@pytest.mark.full
@pytest.mark.parametrize(
    "settings",
    [{"workload": "stream"}, {"workload": "lookup", "rows": 100, "layer": "ps"}, {"clients": 2}],
)
def test_other_workloads_and_several_clients_are_searched_too(settings, tmp_path):
    done, _, record = run(tmp_path / "run", "p50<50ms", **settings)
    assert done.returncode == 0 and record["results"][0]["capacity_per_s"]
