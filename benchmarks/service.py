"""A service against queueing theory, and whether --rate max is quick, repeatable and true."""

import itertools
import statistics
import time
from collections.abc import Mapping, Sequence

from benchmarks.harness import Bench, Target
from lanebench.bench.engine.analysis.capacity import HEADROOM
from lanebench.bench.engine.record.types import Result
from lanebench.units import format_rounded, format_time

_WORK_NS, _LIMIT_NS = 50_000, 500_000
_SERVICE: Mapping[str, object] = {"server_time": f"{_WORK_NS}ns", "arrivals": "poisson"}
_QUESTION = {**_SERVICE, "size": "2KiB", "reply_size": "200KiB"}
#: At 70% load, fewer than one request in a million waits this long without a stall.
_UNDISTURBED_NS = 20 * _WORK_NS
_MOST_SEARCHES, _PLAIN_RUNS = 3, 10
_MET = Target(least=0.9)


def run(bench: Bench) -> None:
    for load in (0.5, 0.7):
        _queue(bench, load)
    _capacity(bench)


def _queue(bench: Bench, load: float) -> None:
    rate, trials = load * 1e9 / _WORK_NS, 4 * bench.rounds
    (result,) = bench.record(transport="shm", size=64, rate=rate, repeat=trials, **_SERVICE).results
    calm = [each for each in result.trials if (each.latency_ns.max or 0) < _UNDISTURBED_NS]
    name, target = f"queue at {load:.0%} load / M/D/1", Target(0.8, 1.2)
    if not calm:
        bench.report(name, None, target, "the host disturbed every block")
        return
    queue_ns = statistics.fmean(each.stages_ns.queue or 0 for each in calm)
    theory_ns = load * _WORK_NS / (2 * (1 - load))
    times = f"{format_time(queue_ns)} against {format_time(theory_ns)}"
    bench.report(name, queue_ns / theory_ns, target, f"{times}; {len(calm)} of {trials} blocks")


def _capacity(bench: Bench) -> None:
    """Where the host's stalls leave a lane no rate, the limit is relaxed as the answer advises."""
    searches = _searches(bench, _LIMIT_NS)
    advised_ns = [
        HEADROOM * each.capacity.attainable_ns["p99"]
        for results in searches
        for each in results
        if each.capacity and each.capacity.attainable_ns
    ]
    for results in zip(*searches, strict=True):
        _check(bench, results, _LIMIT_NS)
    if limit_ns := round(max(advised_ns, default=0)):
        for results in zip(*_searches(bench, limit_ns), strict=True):
            _check(bench, results, limit_ns)


def _searches(bench: Bench, limit_ns: int) -> list[list[Result]]:
    searches, took_s = [], []
    for _ in range(min(max(bench.rounds, 2), _MOST_SEARCHES)):
        start = time.monotonic()
        flags = {"transport": "shm,uds,tcp", "rate": "max", "require": f"p99<{limit_ns}ns"}
        searches.append(bench.record(**flags, **_QUESTION).results)
        took_s.append(time.monotonic() - start)
    detail = ", ".join(f"{each:.0f} s" for each in took_s)
    bench.report("--rate max for three lanes, s", max(took_s), Target(most=60), detail)
    return searches


def _check(bench: Bench, results: Sequence[Result], limit_ns: int) -> None:
    """A user who plans for four fifths of the answer should meet the limit."""
    lane = f"{results[0].case.transport} with p99 under {format_time(limit_ns)}"
    found = [each.capacity_per_s or 0 for each in results]
    name, repeats = f"capacity of {lane}: most over least", Target(most=1.1)
    detail = ", ".join(f"{format_rounded(each)}/s" if each else "no rate" for each in found)
    bench.report(name, max(found) / min(found) if all(found) else None, repeats, detail)
    name = f"plain runs of {lane}, at 80%: share that meet it"
    if not any(found):
        bench.report(name, None, _MET, "no search found a rate")
        return
    p99s_ns, rates = [], itertools.cycle(0.8 * each for each in found if each)
    for rate in itertools.islice(rates, bench.runs or _PLAIN_RUNS):
        flags = {"transport": results[0].case.transport, "rate": rate}
        (result,) = bench.record(**flags, **_QUESTION).results
        p99s_ns.append(result.latency_ns.p99 or 0)
    share = statistics.fmean(each < limit_ns for each in p99s_ns)
    detail = f"p99 of {', '.join(map(format_time, sorted(p99s_ns)))}"
    bench.report(name, share, _MET, detail)
