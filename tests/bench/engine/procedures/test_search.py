"""--rate max: on a made-up lane whose capacity is known, and on real ones."""

import csv
import json
import math
import random

import pytest
from support import QUICK, flags, lanebench, own_codes, plan_of, saved

from lanebench.bench.engine.analysis.capacity import answers
from lanebench.bench.engine.analysis.requirements import read_requirements
from lanebench.bench.engine.passes import Manner, Pass
from lanebench.bench.engine.procedures import capacity
from lanebench.bench.engine.procedures.search import Search
from lanebench.bench.engine.record.bands import Bands
from lanebench.bench.engine.record.figures import LOAD_STEP
from lanebench.bench.engine.record.types import Result
from lanebench.bench.engine.run.blocks import Block
from lanebench.bench.engine.run.histogram import Recorder
from lanebench.bench.engine.run.protocol import Measurement
from lanebench.bench.engine.run.trial import Played
from lanebench.bench.engine.workload import Input, Knob
from lanebench.native.bindings import lib

MOST_PER_S, SERVICE_NS = 20_000, 50_000
_RECORDER = Recorder()


class Lane:
    """Its latency is the service time over the idle share, and overload builds a queue.

    The host stops it for `stall_ns` once in every `every_s`, first at `first_s`. With a seed, the
    gaps between its stalls are random, and that is their mean.
    """

    def __init__(self, slows=True, stall_ns=0, every_s=math.inf, first_s=0.0, seed=None):
        self.slows, self.stall_ns, self.every_s = slows, stall_ns, every_s
        self.next_s = first_s if stall_ns else math.inf
        self.luck = seed and random.Random(seed)

    def block(self, plan):
        per_s = min(plan.load or MOST_PER_S, MOST_PER_S)
        idle = max(1 - per_s / MOST_PER_S, 0.001) if self.slows else 1
        ops, waiting_ns = round(per_s * plan.duration_s), 0
        for _ in range(ops):
            self.next_s -= 1 / per_s
            waiting_ns = max(waiting_ns - idle * 1e9 / per_s, 0)
            if self.next_s <= 0:
                self.next_s = self.luck.expovariate(1 / self.every_s) if self.luck else self.every_s
                waiting_ns += self.stall_ns
            lib.histogram_add(_RECORDER.pointer, round(SERVICE_NS / idle + waiting_ns))
        window_ns = round(ops / per_s * 1e9 + waiting_ns)
        span_ns = round(ops / plan.load * 1e9) if plan.load else 0
        spent = {"window_ns": window_ns, "span_ns": span_ns, "latency": _RECORDER.take()}
        asked = Measurement(requests=ops, ops=ops, **spent)
        return Block(plan.manner, 0, [asked], [], window_ns / 1e9, [])


def search(limit, lane=None, trials=1):
    """The result, and the blocks that the last trial took."""
    plan, limits = plan_of(transport="shm", size=8, rate="max"), read_requirements(limit)
    (case,), lane, searches = plan.cases, lane or Lane(), []
    for _ in range(trials):
        played, blocks = Played(0, case, None), 0
        for (step,) in Search(plan.site, case, Input(), Bands(), limits).explore(played):
            played.blocks.append(lane.block(step))
            blocks += 1
            assert blocks < 100
        searches.append(played.outcome)
    capacity.conclude(result := Result(case=case), searches, Knob(), limits)
    return result, blocks


@pytest.mark.parametrize(
    ("limit", "truth"),
    [("p99<500us", 18_000), ("p99<500us,mean<100us", 10_000), ("p50<52us", 769)],
)
def test_it_finds_the_highest_step_that_holds(limit, truth):
    found, blocks = search(limit)
    assert truth / LOAD_STEP / 1.1 ** (truth < 1000) <= found.capacity_per_s <= truth * 1.01
    assert blocks < 35 and not found.capacity.stalls


@pytest.mark.parametrize("first_s", [0.1, 0.3, 0.5, 0.7])
@pytest.mark.parametrize("limit", ["max<60ms", "p99<60ms", "p999<1ms"])
def test_stalls_that_break_the_limit_at_any_load_leave_no_capacity(limit, first_s):
    found, _ = search(limit, Lane(stall_ns=10**8, every_s=0.8, first_s=first_s), trials=2)
    stalls = found.capacity.stalls
    assert found.capacity_per_s is None and found.latency_ns.max >= 10**8
    assert stalls.typical_ns == pytest.approx(10**8, rel=0.1) and 0.3 < stalls.per_s < 1.6
    ((text, held),) = answers([found])
    assert not held and "the host stalled it" in text and "It could keep" in text
    assert min(found.capacity.attainable_ns.values()) > 60e6


def test_a_stall_in_one_trial_of_many_still_breaks_a_limit_on_the_maximum():
    calm, _ = search("max<60ms", trials=5)
    stalled, _ = search("max<60ms", Lane(stall_ns=10**8, first_s=0.7), trials=5)
    assert calm.capacity_per_s and not stalled.capacity_per_s


@pytest.mark.parametrize("every_s", [0.97, 1.5, 2.3])
def test_a_long_plain_run_at_four_fifths_of_the_answer_meets_the_limit(every_s):
    stalling = {"stall_ns": 2 * 10**6, "every_s": every_s}
    found, _ = search("p99<500us", Lane(**stalling), trials=5)
    plain = Lane(**stalling).block(Pass(Manner.HEADLINE, 10, load=0.8 * found.capacity_per_s))
    assert plain.asked.latency.percentile(99) < 500_000 and found.capacity_per_s > 2000
    assert found.latency_ns.max >= 2 * 10**6


def test_short_plain_runs_at_four_fifths_of_the_answer_outlast_random_stalls():
    met, capped = [], 0
    for seed, every_s in enumerate([0.4, 0.8, 1.5, 3] * 5, 1):
        lane = Lane(stall_ns=2 * 10**6, every_s=every_s, seed=seed)
        found, _ = search("p99<500us", lane, trials=5)
        ((text, held),) = answers([found])
        capped += "That leaves room for stalls: the host stalled it" in text
        assert held or (every_s < 1 and found.capacity.attainable_ns["p99"] > 500_000)
        plain = Pass(Manner.HEADLINE, 0.5, load=held and 0.8 * found.capacity_per_s)
        met += [lane.block(plain).asked.latency.percentile(99) < 500_000 for _ in range(20 * held)]
    assert capped and sum(met) >= 0.9 * len(met)


def test_one_long_stall_in_a_long_search_still_leaves_a_capacity():
    found, _ = search("p99<500us", Lane(stall_ns=3 * 10**7, first_s=30), trials=30)
    assert found.capacity.stalls.longest_ns >= 3 * 10**7 and found.capacity_per_s > 5000


def test_a_loose_limit_does_not_let_a_lane_live_on_its_queue():
    found, _ = search("p99<10s", Lane(slows=False))
    assert MOST_PER_S / LOAD_STEP <= found.capacity_per_s <= MOST_PER_S


def test_a_limit_below_the_service_time_is_given_up_at_a_light_load():
    found, _ = search("p99<40us")
    assert not found.capacity_per_s and found.capacity.offered_per_s <= 200
    assert found.capacity.attainable_ns["p99"] == pytest.approx(50_500, rel=0.02)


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
    # A real stall may fall in so short a search, and is then named as the cause.
    cause = "the host stalled it" if record["results"][0]["capacity"]["stalls"] else "even at "
    assert f"shm holds no rate with p99 under 40 µs: {cause}" in said


@pytest.mark.full
@pytest.mark.parametrize(
    "settings",
    [{"workload": "stream"}, {"workload": "lookup", "rows": 100, "layer": "ps"}, {"clients": 2}],
)
def test_other_workloads_and_several_clients_are_searched_too(settings, tmp_path):
    # The delay makes the lightest load so light that a busy machine can keep up with it too.
    done, _, record = run(tmp_path / "run", "p50<50ms", inject="sync=50us", **settings)
    assert done.returncode == 0 and record["results"][0]["capacity_per_s"]
