"""Trials whose truth is known: blocks made from a formula, on a host whose floor is scripted."""

from support import plan_of

from lanebench.bench.engine.passes import Manner
from lanebench.bench.engine.record.bands import Bands
from lanebench.bench.engine.record.results import Grain, Tally
from lanebench.bench.engine.record.types import Result
from lanebench.bench.engine.run.blocks import Block
from lanebench.bench.engine.run.histogram import Recorder
from lanebench.bench.engine.run.protocol import EndReport, Measurement
from lanebench.bench.engine.run.trial import Played
from lanebench.native.bindings import lib

CLOCK_NS, OPS = 20, 100
_RECORDER = Recorder()


def block(manner, number, time_ns, floors=(), lag_ns=0, stall_ns=0, client=(), server=()):
    """`client` and `server` give the true time of one operation in each stage that is stamped."""
    latencies = [round(time_ns + lag_ns)] * OPS
    latencies[0] += stall_ns
    for each in latencies:
        lib.histogram_add(_RECORDER.pointer, each)

    def end(stages, **more):
        spent = {name: round((it + CLOCK_NS) * OPS) for name, it in dict(stages).items()}
        return Measurement(requests=OPS, spent_ns=spent, stamps=dict.fromkeys(spent, OPS), **more)

    window_ns = round(time_ns * OPS) + stall_ns
    asked = end(client, ops=OPS, window_ns=window_ns, lag_ns=lag_ns * OPS, latency=_RECORDER.take())
    return Block(manner, number, [asked], [end(server)], window_ns / 1e9, list(floors))


def result_of(trials, link=None, warnings=(), **settings):
    """`trials` is a list of lists of blocks."""
    plan = plan_of(**{"transport": "tcp", "size": 1000, "wait": "block"} | settings)
    case, tally = plan.cases[-1], Tally(Bands())
    facts = {
        "cpus": [0],
        "lanes": {},
        "warnings": warnings,
        "emulated": False,
        "peak_rss_bytes": None,
    }
    report = EndReport(**facts, link_bytes_per_s=link, clock_cost_ns=CLOCK_NS)
    for number, blocks in enumerate(trials):
        tally.bands.learn(each.floors_ns for each in blocks if each.manner is Manner.HEADLINE)
        tally.add(Played(0, case, plan.site.cast(case), blocks, [report] * 2), number)
    tally.fill(result := Result(case=case), Grain())
    return result
