"""How often `compare --fail-over 5%` cries wolf on equal runs, and catches a 30% slowdown."""

import statistics
from collections.abc import Sequence

from benchmarks.harness import Bench, Target
from lanebench.bench.engine.analysis import names, ranking
from lanebench.bench.engine.analysis.compare import Comparison, compare
from lanebench.bench.engine.record.types import Record

FAIL_OVER, SLOWDOWN = 0.05, 0.3
_PAIRS, _SIDE = 40, 5
#: A default run makes up to 20 s of trials. Fewer are noisier, so they flatter neither rate.
_TRIALS = 6


def run(bench: Bench) -> None:
    """Runs of OLD, of an equal NEW and of a slowed NEW are made in rotation.

    Each set of five a side starts one rotation after the last, so neighbouring sets share runs.
    Only uds is slowed: its time hardly follows the floor, so one delay is 30% in every band.
    """
    pairs = bench.runs or _PAIRS
    old, equal, slowed = list[Record](), list[Record](), list[Record]()
    for _ in range(pairs + _SIDE - 1):
        old.append(bench.record(transport="shm,uds", size=64, repeat=_TRIALS))
        equal.append(bench.record(transport="shm,uds", size=64, repeat=_TRIALS))
        usual_ns = statistics.median(ranking.headline(each.results[1]) for each in old)
        delay = f"copy={round(SLOWDOWN * usual_ns)}ns"
        slowed.append(bench.record(transport="uds", size=64, repeat=_TRIALS, inject=delay))

    def compared(new: Sequence[Record], count: int) -> list[Comparison]:
        return [compare(old[at : at + count], new[at : at + count]) for at in range(pairs)]

    for count, name in ((1, "one a side"), (_SIDE, "five a side")):
        found = compared(equal, count)
        gates = [each.gate(FAIL_OVER) for each in found]
        judged = any(change.tested for each in found for change in each.changes)
        alarms = statistics.fmean(bool(gate.regressions) for gate in gates) if judged else None
        bench.report(f"compare, {name}: false alarms", alarms, Target(most=1 / 40), _ratios(found))
        reasons = names.listed(sorted({why for gate in gates for _, why in gate.blind}), 3)
        blind = statistics.fmean(bool(gate.blind) for gate in gates)
        bench.report(f"compare, {name}: could not judge a case", blind, Target(), reasons)
    found = compared(slowed, _SIDE)
    caught = statistics.fmean(bool(each.gate(FAIL_OVER).regressions) for each in found)
    name = "compare, five a side: 30% slowdowns caught"
    bench.report(name, caught, Target(least=38 / 40), _ratios(found))


def _ratios(comparisons: Sequence[Comparison]) -> str:
    ratios = sorted(c.slowdown.value for each in comparisons for c in each.changes if c.slowdown)
    spread = f"; ratios from {ratios[0]:.2f} to {ratios[-1]:.2f}" if ratios else ""
    return f"as a share of {len(comparisons)} comparisons{spread}"
