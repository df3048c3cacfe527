"""Whether the stages are true: they add up, a delay lands in its own, and none blames another."""

import statistics

from benchmarks.harness import Bench, Target
from lanebench.bench.engine.analysis.faster import floors_apart
from lanebench.bench.engine.record.types import Result
from lanebench.units import format_size

_STAGES = ("slot", "sync", "copy")
_DELAY_NS, _WITHIN_NS = 200, 40
#: The floor must be closer than a band's width, since the stages of 64 B follow it.
_SAME_FLOOR = 1.1


def run(bench: Bench) -> None:
    closed = bench.record().results
    for name, results in (("depth 1", closed), ("--rate 1k", bench.record(rate="1k").results)):
        _sums(bench, name, [each for each in results if each.ok])
    for each in closed:
        if each.case.transport in ("uds", "tcp") and each.case.size_bytes == 64:
            share = (each.stages_ns.copy or 0) / (each.latency_ns.mean or 0)
            bench.report(f"copy's share of {each.case.transport}, 64 B", share, Target(most=0.25))
    for rows in ("1k", "1M"):
        flags = {"workload": "lookup", "layer": "ps", "batch": 256, "value_size": 800, "rows": rows}
        lanes = bench.record(transport="shm,uds,tcp", **flags).results
        times_ns = [each.stages_ns.serve or 0 for each in lanes]
        detail = "shm, uds, tcp: " + ", ".join(f"{each:.0f} ns" for each in times_ns)
        ratio = max(times_ns) / min(times_ns)
        bench.report(f"serve, {rows} rows: most over least", ratio, Target(most=1.5), detail)
    for stage in _STAGES:
        _inject(bench, stage)


def _sums(bench: Bench, name: str, results: list[Result]) -> None:
    sums = sorted(
        (sum(each.stages_ns.known().values()) / (each.latency_ns.mean or 0), place)
        for place, each in enumerate(results)
    )
    for word, (share, place) in (("lowest", sums[0]), ("highest", sums[-1])):
        case = results[place].case
        detail = f"{case.transport}, {format_size(case.size_bytes)}; of {len(results)} cases"
        bench.report(f"stages over the mean, {name}: {word}", share, Target(0.9, 1.1), detail)


def _inject(bench: Bench, stage: str) -> None:
    rises: list[dict[str, float]] = []
    for _ in range(3 * bench.rounds):
        before, after = (
            bench.record(transport="shm", size=64, inject=delay).results[0]
            for delay in (None, f"{stage}={_DELAY_NS}ns")
        )
        if not floors_apart((before.floor_ns, after.floor_ns), _SAME_FLOOR):
            old, new = (
                {**each.stages_ns.known(), "headline": each.latency_ns.mean or 0}
                for each in (before, after)
            )
            rises.append({key: new[key] - old[key] for key in old})
        if len(rises) == bench.rounds:
            break
    name = f"{_DELAY_NS} ns in {stage}"
    if not rises:
        bench.report(name, None, Target(), "the floor was never the same in two runs")
        return
    rise = {key: statistics.median(each[key] for each in rises) for key in rises[0]}
    own, headline = rise.pop(stage), rise.pop("headline")
    detail = f"{own:.0f} ns against {headline:.0f} ns; {len(rises)} pairs of runs"
    near = Target(-_WITHIN_NS, _WITHIN_NS)
    bench.report(f"{name}: its rise less the headline's, ns", own - headline, near, detail)
    bench.report(f"{name}: most that another moves, ns", max(rise.values(), key=abs), near)
