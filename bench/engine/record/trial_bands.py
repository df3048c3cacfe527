"""From one trial's blocks to its figures, band by band."""

import math
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from lanebench.bench.engine.case import Case
from lanebench.bench.engine.passes import Manner
from lanebench.bench.engine.record.bands import Bands
from lanebench.bench.engine.record.figures import Stages, Totals, all_figures, headline
from lanebench.bench.engine.record.others import SHARED_CPU_CODES
from lanebench.bench.engine.record.recording import recording_of
from lanebench.bench.engine.record.stages import Splitter
from lanebench.bench.engine.record.types import Trial
from lanebench.bench.engine.run.blocks import Block
from lanebench.bench.engine.run.histogram import Histogram
from lanebench.bench.engine.run.protocol import Measurement, total
from lanebench.bench.engine.run.trial import Played


@dataclass(frozen=True)
class TrialBand:
    """The blocks of one trial that fell in one band, or in none."""

    band: int | None
    trial: Trial
    totals: Totals
    #: Those that noise took below zero are still so here, and those that others hid are NaN.
    stages_ns: dict[str, float]
    #: The share of an operation's time that remains with its payloads in place.
    left_in_place: float | None
    #: Each client's headline blocks together, and the stamped block.
    clients: list[Measurement]
    stamped: Block | None
    #: How many headline blocks it has.
    blocks: int


def splitter_for(played: Played) -> Splitter:
    client = played.reports[len(played.cast.servers)]
    works = any(block.answered.work_ns for block in played.blocks)
    disturbed = not SHARED_CPU_CODES.isdisjoint(_codes(played))
    return Splitter(played.measured, client, played.reports[0], played.cast.local, works, disturbed)


def _codes(played: Played) -> list[str]:
    return list(dict.fromkeys(code for end in played.reports for code, _ in end.warnings))


def trial_bands(played: Played, bands: Bands, number: int) -> Iterator[TrialBand]:
    by_band: dict[int | None, list[Block]] = {}
    for block in played.blocks:
        by_band.setdefault(bands.of(block.floors_ns), []).append(block)
    everywhere = _by_manner(played.blocks)
    met = {b: own for b, its in by_band.items() if Manner.HEADLINE in (own := _by_manner(its))}
    # A trace's latency is known only for the band in which it kept to its times, if there was one.
    timed = {band: own for band, own in met.items() if band is not None and Manner.TIMED in own}
    for band, own in (timed or met).items():
        yield _part(played, band, own, everywhere, number)


def _by_manner(blocks: Iterable[Block]) -> dict[Manner, list[Block]]:
    found: dict[Manner, list[Block]] = {}
    for block in blocks:
        found.setdefault(block.manner, []).append(block)
    return found


def _part(
    played: Played,
    band: int | None,
    own: dict[Manner, list[Block]],
    everywhere: dict[Manner, list[Block]],
    number: int,
) -> TrialBand:
    case, splitter, timed = played.measured, splitter_for(played), own[Manner.HEADLINE]
    capacity_per_s = played.capacity_per_s
    # Blocks that are played once stand for every band. Others from elsewhere are a last resort.
    blocks = everywhere | own
    borrowed = everywhere.keys() - own.keys() - {Manner.WARMUP, Manner.STAMPED, Manner.TIMED}
    totals = totals_of(case, timed, capacity_per_s)
    totals = replace(totals, copy_floor_ns=splitter.client.copy_floor_ns)
    if Manner.TIMED in everywhere:
        paced = total([block.asked for block in everywhere[Manner.TIMED]])
        totals = replace(totals, latency=paced.latency, lag_ns=paced.mean_lag_ns)
    probes = [floor_ns for block in timed for floor_ns in block.floors_ns if floor_ns]
    trial = Trial(
        number=number,
        ops=totals.ops,
        window_s=totals.window_s,
        blocks=[None] * len(everywhere[Manner.HEADLINE]),
        floors_ns=[min(probes, default=None), max(probes, default=None)],
        floor_moved=band is None or bool(borrowed),
        warnings=_codes(played),
        others_ns=splitter.others_ns(timed),
    )
    asked = total([block.asked for block in timed])
    recording_of(case.workload).add_to_trial(trial, asked, len(timed[0].clients))
    for figure in all_figures().values():
        figure.put(trial, figure.measure and figure.measure(totals))
    measure = headline(case).measure
    for block in timed:
        trial.blocks[block.round] = measure and measure(totals_of(case, [block], capacity_per_s))
    stages_ns = splitter.split(blocks)
    known = {
        name: max(time_ns, 0) for name, time_ns in stages_ns.items() if not math.isnan(time_ns)
    }
    trial.stages_ns = Stages(**known)
    splitter.add_stamps(trial, blocks)
    clients = [total(each) for each in zip(*(block.clients for block in timed), strict=True)]
    left, stamped = (
        splitter.time_left(blocks, Manner.IN_PLACE),
        blocks.get(Manner.STAMPED, [None])[0],
    )
    return TrialBand(band, trial, totals, stages_ns, left, clients, stamped, len(timed))


def totals_of(case: Case, blocks: Sequence[Block], capacity_per_s: float | None = None) -> Totals:
    asked = [block.asked for block in blocks]
    ops, window_s = sum(each.ops for each in asked), sum(block.window_s for block in blocks)
    probes = [floor_ns for block in blocks for floor_ns in block.floors_ns if floor_ns]
    return Totals(
        case=case,
        ops=ops,
        returned_ops=sum(each.returned_ops for each in asked),
        phases_ns=sum((Counter(each.phases_ns) for each in asked), Counter()),
        keys=sum(each.keys for each in asked),
        bytes=sum(each.bytes for each in asked),
        # The first request is due at once, but it too stands for a gap.
        window_s=max(window_s, ops / case.rate) if case.rate else window_s,
        cpu_ns=sum(block.asked.cpu_ns + block.answered.cpu_ns for block in blocks),
        latency=Histogram.merge(each.latency for each in asked),
        lag_ns=sum(each.lag_ns for each in asked) / ops if case.rate else None,
        floor_ns=statistics.median(probes) if probes else None,
        capacity_per_s=capacity_per_s,
    )
