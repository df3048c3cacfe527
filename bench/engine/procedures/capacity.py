"""The answer to --rate max, drawn from every request of every trial's search.

One trial can find a quiet stretch between two stalls, and a user's service cannot. So a load counts
only if all the requests that any trial sent at it, or at a lighter load, meet the limits together.
That load must also leave room for a burst of the stalls that stalls.py finds.
"""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lanebench.bench.engine.analysis.requirements import Requirement
from lanebench.bench.engine.case import Case
from lanebench.bench.engine.procedures.stalls import Watch
from lanebench.bench.engine.record.figures import CAPACITY, LATENCIES, Figure, Figures, Totals
from lanebench.bench.engine.record.trial_bands import totals_of
from lanebench.bench.engine.record.types import Capacity, LoadPoint, Notice, Result
from lanebench.bench.engine.run.blocks import Block
from lanebench.bench.engine.workload import Knob

#: No load is said to hold on fewer blocks than this.
CONFIRMING_BLOCKS = 5
#: A lane that ends further behind than this share of its time is living on its queue.
_MOST_BEHIND = 0.02

#: The blocks that were played at each load, in operations a second.
_Tried = Mapping[float, Sequence[Block]]


@dataclass(frozen=True)
class Searched:
    """How one trial's search ended."""

    #: The lane's rate when requests are sent as fast as they are answered.
    flat_out_per_s: float
    #: The highest load at which most blocks met the limits, or else the lightest load.
    sustained_per_s: float
    #: The load that it ended on, and whether all the requests at that load met the limits.
    per_s: float
    held: bool
    tried: _Tried


def holds(case: Case, limits: Sequence[Requirement], blocks: Sequence[Block]) -> bool:
    """Whether the blocks, taken together, meet the limits and keep up with their load."""
    totals, clients = totals_of(case, blocks), [c for block in blocks for c in block.clients]
    # The last reply needs a round trip however idle the lane is, and the first request a gap.
    trip_ns = totals.latency.percentile(1) or 0
    behind_ns = sum(each.window_ns - each.span_ns - trip_ns for each in clients)
    spare_ns = sum(
        (each.span_ns + each.skipped_ns) * (_MOST_BEHIND + 1 / each.requests) for each in clients
    )
    return _meet(limits, totals) and behind_ns <= max(spare_ns, trip_ns)


def conclude(
    result: Result, searches: Sequence[Searched], knob: Knob, limits: Sequence[Requirement]
) -> None:
    """The result comes with the median of its trials. This lowers that to what all of them bear."""
    case, tried = result.case, dict[float, list[Block]]()
    for per_s, blocks in (each for search in searches for each in search.tried.items()):
        tried.setdefault(per_s, []).extend(blocks)
    top_per_s = statistics.median_low(each.sustained_per_s for each in searches)
    sustained = {per_s: blocks for per_s, blocks in tried.items() if per_s <= top_per_s}
    flat_out_per_s = statistics.median(each.flat_out_per_s for each in searches)
    watch = Watch.of(sustained, flat_out_per_s, min(each.limit for each in limits))
    taken = max(watch.taken(each.figure, each.limit) for each in limits)
    held_per_s = _highest(case, limits, searches, tried) if taken < 1 else None
    # The queue that a stall leaves drains only as fast as the lane has time to spare.
    found_per_s = held_per_s and min(held_per_s, (1 - taken) * flat_out_per_s)

    # Where no load holds, the figures are those of lighter ones, to which no queue has added.
    lighter_per_s = max((each for each in tried if each <= top_per_s / 2), default=top_per_s)
    offered_per_s = held_per_s or lighter_per_s
    pooled, own = totals_of(case, _up_to(tried, offered_per_s)), tried[offered_per_s]
    for figure in (each for each in LATENCIES if each.pooled):
        figure.put(result, max(figure.of(result) or 0, _value(figure, pooled)))
    if not found_per_s:
        for figure in LATENCIES:
            figure.put(result, _value(figure, pooled))
    _put_capacity(result, found_per_s, flat_out_per_s)
    cpu_ns = sum(block.asked.cpu_ns + block.answered.cpu_ns for block in own)
    result.capacity = capacity = Capacity(
        limits_ns={each.figure.name: each.limit for each in limits},
        knob=knob.key,
        unit_per_s=knob.per_s,
        offered_per_s=offered_per_s,
        cpus=cpu_ns / 1e9 / sum(block.window_s for block in own),
        stalls=watch.summary(),
        curve=[_point(case, per_s, tried[per_s]) for per_s in sorted(tried)],
    )
    if not found_per_s:
        for each in limits:
            least_ns = watch.bearable_ns(each.figure, max(_value(each.figure, pooled), each.limit))
            if least_ns > each.limit:
                capacity.attainable_ns[each.figure.name] = least_ns
    elif missed := sum(not each.held for each in searches):
        text = f"{missed} of {len(searches)} trials found no rate that meets the limit."
        result.warnings.append(Notice("unsteady", f"{text} The host's stalls may be the cause."))


def _highest(
    case: Case, limits: Sequence[Requirement], searches: Sequence[Searched], tried: _Tried
) -> float | None:
    middle_per_s = statistics.median_low(each.per_s * each.held for each in searches)
    for per_s in sorted((each for each in tried if each <= middle_per_s), reverse=True):
        blocks = _up_to(tried, per_s)
        # A lighter load can only have fallen behind by a stall, which the limits already count.
        met = len(blocks) >= CONFIRMING_BLOCKS and _meet(limits, totals_of(case, blocks))
        if met and holds(case, limits, tried[per_s]):
            return per_s
    return None


def _put_capacity(result: Result, per_s: float | None, flat_out_per_s: float) -> None:
    ends = result.interval(CAPACITY)
    result.capacity_per_s = per_s
    result.ci95[CAPACITY.interval_key] = (
        (min(ends[0], per_s), max(min(ends[1], flat_out_per_s), per_s)) if ends and per_s else None
    )


def _up_to(tried: _Tried, most_per_s: float) -> list[Block]:
    return [block for per_s, blocks in tried.items() if per_s <= most_per_s for block in blocks]


def _meet(limits: Sequence[Requirement], totals: Totals) -> bool:
    return all(each.allows(_value(each.figure, totals)) for each in limits)


def _value(figure: Figure, totals: Totals) -> float:
    return (figure.measure and figure.measure(totals)) or 0


def _point(case: Case, per_s: float, blocks: Sequence[Block]) -> LoadPoint:
    totals, figures = totals_of(case, blocks), Figures()
    for figure in LATENCIES:
        figure.put(figures, _value(figure, totals))
    return LoadPoint(per_s, figures.latency_ns, len(blocks))
