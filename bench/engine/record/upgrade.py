"""Brings a record of lanebench 0.1.0 up to today's form. No other file knows a version.

The upgrade only adds what can be worked out. Every stored value stays as it was.
"""

import re
import statistics
from collections.abc import Sequence

from lanebench.bench.engine.case import Case
from lanebench.bench.engine.plan import catalogue
from lanebench.bench.engine.record import stats
from lanebench.bench.engine.record.figures import FLOOR, LATENCIES, MAX, OPS, P99, P999, Figures
from lanebench.bench.engine.record.types import Band, Record, Result, Trial
from lanebench.bench.host.floors import FLOOR_TOLERANCE


def upgrade(record: Record) -> None:
    """Fill in the fields that 0.1.0 did not write."""
    flags = set(re.findall(r"(?<= )--[a-z-]+", record.command))
    named = [each for each in catalogue.of_run().values() if each.flag in flags]
    record.given = [part.key for each in named for part in each.sets or [each]]
    for result in (each for each in record.results if each.ok):
        if len(result.trials) >= (result.case.get(Case.repeat) or 1):
            result.stopped_by = "repeat"
        result.stages_by = "stamps"
        result.samples = _samples(result)
        for place, trials in enumerate(_by_floor(result.trials)):
            result.bands.append(_band(trials, len(trials) / len(result.trials)))
            for trial in trials:
                trial.band = place


def _samples(result: Result) -> int | None:
    """The most operations that can stand behind its percentiles.

    Not every operation was timed. A percentile that equals the maximum had too few.
    """
    if not (longest_ns := MAX.of(result)):
        return None
    bounds = [each.least_ops - 1 for each in (P99, P999) if each.of(result) == longest_ns]
    return min([sum(trial.ops for trial in result.trials), *bounds])


def _by_floor(trials: Sequence[Trial]) -> list[list[Trial]]:
    """Group trials by their one floor each, the largest group first.

    If no group has trials enough to be judged, all form one group, as they did when measured.
    """
    groups: list[list[Trial]] = []
    for trial in sorted((t for t in trials if not t.floor_moved), key=lambda t: t.floor_ns or 0):
        if not groups or (trial.floor_ns or 0) > FLOOR_TOLERANCE * (groups[-1][0].floor_ns or 0):
            groups.append([])
        groups[-1].append(trial)
    if max(map(len, groups), default=0) < stats.MIN_TRIALS:
        return [list(trials)] if trials else []
    return sorted(groups, key=len, reverse=True)


def _band(trials: Sequence[Trial], share: float) -> Band:
    middle = Figures()
    for figure in (*LATENCIES, OPS, FLOOR):
        if values := [value for trial in trials if (value := figure.of(trial))]:
            figure.put(middle, statistics.median(values))
    return Band(
        floor_ns=middle.floor_ns,
        share=share,
        latency_ns=middle.latency_ns,
        ops_per_s=middle.ops_per_s,
        ci95={},
    )
