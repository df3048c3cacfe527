"""From a case's trials to its result."""

import itertools
import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import msgspec

from lanebench.bench.engine.record import line_rate, paths, stats
from lanebench.bench.engine.record.bands import Bands
from lanebench.bench.engine.record.figures import (
    MAX,
    OPS,
    P99,
    Figures,
    Interval,
    Stages,
    all_figures,
)
from lanebench.bench.engine.record.others import HIDDEN
from lanebench.bench.engine.record.trial_bands import TrialBand, splitter_for, trial_bands
from lanebench.bench.engine.record.types import Band, Notice, Result, Saving, Trial
from lanebench.bench.engine.run.histogram import Histogram
from lanebench.bench.engine.run.trial import Played

CURVE_PERCENTS = (1, 10, 25, 50, 75, 90, 95, 99, 99.5, 99.9, 99.99, 99.999, 100)
_STORE_BOUND_SHARE = 0.7
#: Other guests slow a virtual CPU by a fifth, for seconds at a time, so trials can agree by chance.
_GUEST_DRIFT = 0.1


@dataclass(frozen=True)
class Grain:
    """What limits how closely a host's figures can be known."""

    clock_step_ns: float = 0
    virtual: bool = False


class Tally:
    """All that is kept of one case's trials. `bands` is shared with the cases on the same CPUs."""

    def __init__(self, bands: Bands) -> None:
        self.bands = bands
        #: By trial.
        self._parts: list[list[TrialBand]] = []
        self._warnings: dict[str, str] = {}

    def __len__(self) -> int:
        return len(self._parts)

    def add(self, played: Played, number: int) -> None:
        if parts := list(trial_bands(played, self.bands, number)):
            self._parts.append(parts)
            self.last, self._splitter = (
                replace(played, blocks=[], outcome=None, rivals=()),
                splitter_for(played),
            )
            self._warnings |= {code: text for end in played.reports for code, text in end.warnings}

    def headline_parts(self) -> list[TrialBand]:
        return self._by_band()[0]

    def fill(self, result: Result, grain: Grain) -> None:
        groups = self._by_band()
        parts, everywhere = groups[0], list(itertools.chain(*groups))
        blocks = sum(part.blocks for part in everywhere)
        result.ci95 = _combine(result, parts, grain)
        latency = Histogram.merge(part.totals.latency for part in parts)
        if latency.counts:
            # A stall counts wherever it fell.
            MAX.put(result, max(part.totals.latency.max_ns for part in everywhere))
            curve = {percent: latency.percentile(percent) or 0 for percent in CURVE_PERCENTS}
            result.percentiles_ns = list((curve | {100: MAX.of(result) or 0}).items())
            result.samples = latency.total
        banded = [group for group in groups if group[0].band is not None]
        result.bands = [_band(group, blocks, grain) for group in banded]
        result.unbanded_share = sum(it.blocks for it in everywhere if it.band is None) / blocks
        places = {group[0].band: place for place, group in enumerate(banded)}
        for own in self._parts:
            first, *others = sorted(
                own, key=lambda part: (part.band != parts[0].band, -part.blocks)
            )
            result.trials.append(_placed(first, places))
            result.set_aside_trials += [_placed(part, places) for part in others]
        _add_stages(result, parts)
        self._add_details(result)
        found = self._warnings | dict(self._doubts(result, parts))
        result.warnings += [Notice(code, message) for code, message in found.items()]

    def _by_band(self) -> list[list[TrialBand]]:
        """The band that the batch saw most comes first, and blocks that belong to none last."""
        groups: dict[int | None, list[TrialBand]] = {}
        for part in itertools.chain(*self._parts):
            groups.setdefault(part.band, []).append(part)
        usual = self.bands.commonest_first()[:1]
        return sorted(
            groups.values(),
            key=lambda group: (
                group[0].band is None,
                group[0].band not in usual,
                -sum(part.blocks for part in group),
            ),
        )

    def _add_details(self, result: Result) -> None:
        splitter = self._splitter
        ends = {"client": splitter.client, "server": splitter.server}
        result.cpus = (splitter.client.cpus[0], splitter.server.cpus[0])
        result.emulated |= any(end.emulated for end in self.last.reports)
        result.stage_notes = splitter.notes() | result.stage_notes
        if result.samples is None:
            result.stage_notes["queue"] = "an unpaced stream has no latency"
        for name in Stages.__struct_fields__:
            if getattr(result.stages_ns, name) is None:
                result.stage_notes.setdefault(name, "the run ended before it was measured")
        result.lane = {name: next(iter(end.lanes.values()), {}) for name, end in ends.items()}
        paths.add_path(result, self.last.reports)
        result.peak_rss_bytes = {name: end.peak_rss_bytes for name, end in ends.items()}
        result.store_facts, result.memory_node = (
            splitter.server.store_facts,
            splitter.server.memory_node,
        )
        result.memory_pages = splitter.server.memory_pages

    def _doubts(self, result: Result, parts: Sequence[TrialBand]) -> Iterator[tuple[str, str]]:
        case, stages = result.case, result.stages_ns.known()
        if parts[0].band is None:
            yield "floor_moved", "the CPUs moved during every block, so the figures mix states."
        elif all(part.trial.floor_moved for part in parts):
            yield "floor_moved", "the CPUs moved between the blocks that show the stages."
        elif parts[0].band != self.bands.commonest_first()[0]:
            yield "floors_differ", "it never met the CPUs in the state that the other lanes did."
        if not result.kept_up:
            text = "the lane fell behind --rate, so its latency is queueing, and grows with time."
            yield "rate_not_reached", text
        if result.samples is not None and result.samples < P99.least_ops:
            yield "few_samples", "p99 rests on too few operations. Raise --duration or --count."
        links = [end.link_bytes_per_s for end in self.last.reports if end.link_bytes_per_s]
        yield from line_rate.doubts(result, min(links, default=None))
        if case.think_time_s and case.depth > 1:
            yield "thinking", "latency includes replies' wait while the client thinks about others."
        busy_ns = sum(stages.values()) - stages.get("queue", 0)
        stored = case.has_lane and case.layer.has_store
        if stored and stages.get("serve", 0) > _STORE_BOUND_SHARE * busy_ns:
            yield "store_bound", "the store takes most of the time, so faster lanes would tie."


def _combine(into: Figures, parts: Sequence[TrialBand], grain: Grain) -> dict[str, Interval | None]:
    """Set each figure as it is declared, and return the intervals."""
    together = replace(parts[0].totals, latency=Histogram.merge(it.totals.latency for it in parts))
    intervals = {}
    for figure in all_figures().values():
        values = [value for part in parts if (value := figure.of(part.trial)) is not None]
        if values and figure.measure:
            value = figure.measure(together) if figure.pooled else statistics.median(values)
            figure.put(into, value)
            step = grain.clock_step_ns if figure.least_ops else figure.grain * (value or 0)
            drift = _GUEST_DRIFT * grain.virtual
            intervals[figure.interval_key] = stats.interval(values, value or 0, step, drift)
    intervals.pop(MAX.interval_key, None)
    return {
        figure.interval_key: None for figure in all_figures().values() if figure.measure
    } | intervals


def _band(parts: Sequence[TrialBand], blocks: int, grain: Grain) -> Band:
    intervals = _combine(figures := Figures(), parts, grain)
    return Band(
        floor_ns=figures.floor_ns,
        share=sum(part.blocks for part in parts) / blocks,
        latency_ns=figures.latency_ns,
        ops_per_s=figures.ops_per_s,
        ci95=intervals,
    )


def _placed(part: TrialBand, places: dict[int | None, int]) -> Trial:
    return msgspec.structs.replace(part.trial, band=places.get(part.band))


def _add_stages(result: Result, parts: Sequence[TrialBand]) -> None:
    """Each is the median of its own trials. Nothing is scaled to make them add up."""
    every, parts = parts, [part for part in parts if not part.trial.floor_moved] or parts
    for name in Stages.__struct_fields__:
        own = every if name == "queue" else parts  # which holds the stalls of the mean's trials
        found = [part.stages_ns[name] for part in own if name in part.stages_ns]
        if values := [each for each in found if not math.isnan(each)]:
            value = statistics.median(values)
            setattr(result.stages_ns, name, max(value, 0))
            interval = result.ci95[f"{name}_ns"] = stats.signed_interval(values)
            if any(values) and min([value, *(interval or ())]) <= 0:
                result.below_resolution.append(name)
        elif found:
            result.stage_notes[name] = HIDDEN
    result.others_ns = statistics.median(part.trial.others_ns or 0 for part in every)
    if left := [part.left_in_place for part in parts if part.left_in_place is not None]:
        result.savings = [_saving("--payload inplace", left)]
    middle = middle_of([it for it in parts if it.trial.stamped_mean_ns is not None] or parts).trial
    for name in ("server_stages_ns", "stamped_mean_ns", "stamp_cost_ns", "stamp_gap_ns"):
        setattr(result, name, getattr(middle, name))
    result.own = middle.own | result.own


def _saving(change: str, left: Sequence[float]) -> Saving:
    """`left` gives, for each trial, the share of an operation's time that the change leaves."""
    usual = statistics.median(left)
    ends = stats.interval(left, usual)
    return Saving(change, max(1 - usual, 0), ends and (max(1 - ends[1], 0), max(1 - ends[0], 0)))


def middle_of(parts: Sequence[TrialBand]) -> TrialBand:
    """The one with the median rate."""
    return sorted(parts, key=lambda part: OPS.of(part.trial) or 0)[(len(parts) - 1) // 2]
