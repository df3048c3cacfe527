"""What the trials' searches show beside the capacity itself."""

import statistics
from collections.abc import Sequence

from lanebench.bench.engine.case import Case
from lanebench.bench.engine.record.figures import LATENCIES, Figures
from lanebench.bench.engine.record.trial_bands import totals_of
from lanebench.bench.engine.record.types import Capacity, LoadPoint
from lanebench.bench.engine.run.blocks import Block
from lanebench.bench.engine.run.trial import Searched


def decisive(searches: Sequence[Searched]) -> list[bool]:
    """Which of them agree with most on whether any load holds. A stall cannot make one hold."""
    held = 2 * sum(each.held for each in searches) >= len(searches)
    return [each.held == held for each in searches]


def describe(into: Capacity, case: Case, searches: Sequence[Searched]) -> None:
    agreeing = [each for each, agrees in zip(searches, decisive(searches), strict=True) if agrees]
    into.unit_per_s = agreeing[0].knob.per_s
    into.knob, into.cpus = agreeing[0].knob.key, statistics.median(map(_cpus, agreeing))
    into.offered_per_s = statistics.median(each.per_s for each in agreeing)
    into.stalled_share = statistics.fmean(each.stalled for each in agreeing)
    loads: dict[float, list[Block]] = {}
    for each in searches:
        for per_s, blocks in each.tried.items():
            loads.setdefault(per_s, []).extend(blocks)
    into.curve = [_point(case, per_s, loads[per_s]) for per_s in sorted(loads)]


def _cpus(search: Searched) -> float:
    cpu_ns = sum(block.asked.cpu_ns + block.answered.cpu_ns for block in search.kept)
    return cpu_ns / 1e9 / sum(block.window_s for block in search.kept)


def _point(case: Case, per_s: float, blocks: Sequence[Block]) -> LoadPoint:
    totals, figures = [totals_of(case, [block]) for block in blocks], Figures()
    for figure in LATENCIES:
        values = (figure.measure and figure.measure(each) for each in totals)
        figure.put(figures, statistics.median_low(value or 0 for value in values))
    return LoadPoint(per_s, figures.latency_ns, len(blocks))
