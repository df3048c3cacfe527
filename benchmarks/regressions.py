"""How often `compare --fail-over 5%` cries wolf on default runs, and catches a 20% slowdown."""

import itertools
import statistics

from benchmarks.harness import Bench, Target
from lanebench.bench.engine.analysis import names, ranking
from lanebench.bench.engine.analysis.compare import Change, compare
from lanebench.bench.engine.analysis.faster import floors_apart
from lanebench.bench.engine.record.types import Record

FAIL_OVER, SLOWDOWN = 0.05, 0.2


def run(bench: Bench) -> None:
    """Plain and slowed runs take turns, and each is then compared with every plain one.

    One delay is 20% of only one case's time, so each slowed run aims at another case.
    """

    plain, slowed = [bench.record()], list[tuple[Record, int]]()
    places = [place for place, each in enumerate(plain[0].results) if each.ok]
    for turn in range(bench.rounds):
        place = places[turn * len(places) // bench.rounds]
        aim = plain[-1].results[place]
        record = bench.record(inject=f"copy={round(SLOWDOWN * ranking.headline(aim))}ns")
        # In another band, the same delay is another share of the time.
        if not floors_apart((aim.floor_ns, record.results[place].floor_ns)):
            slowed.append((record, place))
        plain.append(bench.record())
    _false_alarms(bench, plain)
    _catches(bench, plain, slowed)


def _false_alarms(bench: Bench, plain: list[Record]) -> None:
    comparisons = [compare(old, new) for old, new in itertools.permutations(plain, 2)]
    gates = [each.gate(FAIL_OVER) for each in comparisons]
    ratios: dict[str, list[float]] = {}
    for change in (each for comparison in comparisons for each in comparison.changes):
        if change.slowdown:
            ratios.setdefault(change.new.case.transport, []).append(change.slowdown.value)
    spreads = ", ".join(f"{name} {statistics.pstdev(each):.1%}" for name, each in ratios.items())
    detail = f"{len(gates)} pairs of {len(plain)} runs; the ratios' standard deviation: {spreads}"
    alarms = statistics.fmean(bool(gate.regressions) for gate in gates)
    bench.report("compare, share of false alarms", alarms, Target(most=1 / 40), detail)
    reasons = sorted({reason for gate in gates for _, reason in gate.blind})
    blind = statistics.fmean(bool(gate.blind) for gate in gates)
    bench.report(
        "compare, share that it could not judge", blind, Target(), names.listed(reasons, 3)
    )


def _catches(bench: Bench, plain: list[Record], slowed: list[tuple[Record, int]]) -> None:
    changes: list[Change] = [
        change
        for (new, place), old in itertools.product(slowed, plain)
        for change in compare(old, new).changes
        if change.new is new.results[place] and change.slowdown
    ]
    ratios = sorted(each.slowdown.value for each in changes if each.slowdown)
    detail = f"{len(changes)} pairs, of {len(slowed)} slowed runs that kept their band"
    caught = None
    if changes:
        caught = statistics.fmean(each.exceeds(FAIL_OVER) for each in changes)
        detail += f"; ratios {ratios[0]:.2f} to {ratios[-1]:.2f}"
    bench.report("compare, share of 20% slowdowns caught", caught, Target(least=19 / 20), detail)
