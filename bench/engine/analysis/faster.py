"""The one test of whether A is faster than B, for rankings, sweeps and `compare`.

It works on the logarithms of times, over trials, and never sets one band against another.
"""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from lanebench.bench.engine.record import stats
from lanebench.bench.engine.record.figures import Figure
from lanebench.bench.engine.record.types import Record, Result, Trial
from lanebench.bench.host.floors import FLOOR_TOLERANCE
from lanebench.units import format_time

#: A trial has stalled if it lies this many median deviations from the median, and this share.
_STALL_DEVIATIONS, _LEAST_STALL = 6, 0.15
#: Trials can have the very same median, which is no proof of precision.
_LEAST_MARGIN = 0.005
#: Within a band, this many floors of an operation's time may follow the floor.
_FLOORS_IN_AN_OPERATION = 4
_TOO_FEW = f"fewer than {stats.MIN_TRIALS} trials"


@dataclass(frozen=True)
class Ratio:
    """A's time over B's; for a rate, B's over A's. Above 1, A is the slower."""

    log: float
    #: For each source of error: the variance that it adds, and its degrees of freedom.
    errors: tuple[tuple[float, float], ...]
    #: What the clock cannot resolve.
    least_margin: float
    #: A's figure and B's, in the band.
    values: tuple[float, float]
    floor_ns: float | None
    #: How much of `log` might be due to floors that differ within the band.
    floor_effect: float = 0

    def estimate(self, confidence: float = stats.CONFIDENCE) -> stats.Estimate:
        variance = sum(part for part, _ in self.errors)
        spread = sum(part**2 / freedom for part, freedom in self.errors)
        freedom = round(min(variance**2 / spread, 1000)) if spread else 1000
        margin = max(stats.t_critical(confidence, freedom) * math.sqrt(variance), self.least_margin)
        low = self.log - margin - max(self.floor_effect, 0)
        high = self.log + margin - min(self.floor_effect, 0)
        return stats.Estimate(*(math.exp(min(max(log, -60), 60)) for log in (self.log, low, high)))

    def with_drift(self, deviation: float) -> "Ratio":
        """Allowing for what moves all of one side's trials alike, which they cannot show."""
        return replace(self, errors=(*self.errors, (deviation**2, math.inf)))


@dataclass(frozen=True)
class Outcome:
    #: One for each band that has trials enough of both, the fullest first.
    bands: Sequence[Ratio] = ()
    #: The bands' ratios taken together, in which a trial counts once.
    overall: Ratio | None = None
    #: What is lacking, if there is no ratio.
    lack: str | None = None

    def estimate(self, confidence: float = stats.CONFIDENCE) -> stats.Estimate | None:
        """In the fullest band."""
        return self.bands[0].estimate(confidence) if self.bands else None


@dataclass(frozen=True)
class _Cell:
    """One side's trials in one band, each under a number that it has in every band."""

    floor_ns: float | None
    trials: dict[int, Trial]


def clock_step_ns(*records: Record) -> float:
    """Of the coarsest clock that timed them; 0 if none says."""
    clocks = [record.hosts[0].get("clock") for record in records if record.hosts]
    steps = [clock.get("step_ns") for clock in clocks if isinstance(clock, dict)]
    return max([0, *(step for step in steps if isinstance(step, int | float))])


def floors_apart(floors_ns: Iterable[float | None], tolerance: float = FLOOR_TOLERANCE) -> bool:
    """Whether those that are known span more than one band."""
    known = [floor_ns for floor_ns in floors_ns if floor_ns]
    return bool(known) and max(known) > tolerance * min(known)


def between(
    a: Result, b: Result, figure: Figure | None = None, step_ns: float = 0, one_run: bool = True
) -> Outcome:
    """By A's headline, unless a figure is named. Only cases of one run can have taken turns."""
    figure = figure or a.headline
    paired = one_run and figure is a.headline is b.headline
    if min(len(a.trials), len(b.trials)) < stats.MIN_TRIALS:
        return Outcome(lack=_TOO_FEW)
    sides = _cells(a, figure), _cells(b, figure)
    if not all(any(cell.trials for cell in side) for side in sides):
        return Outcome(lack=f"no {figure.name} at a steady floor")
    return _test(*sides, figure, step_ns, paired)


def between_places(a: Sequence[Result], b: Sequence[Result], step_ns: float = 0) -> Outcome:
    """Of two sets of CPU pairs, each in its headline band: their floors are what is measured."""
    figure = a[0].headline

    def cell(results: Sequence[Result]) -> _Cell:
        firsts = [cells[0] for each in results if (cells := _cells(each, figure))]
        enough = [each for each in firsts if len(each.trials) >= stats.MIN_TRIALS]
        return _Cell(None, dict(enumerate(t for each in enough for t in each.trials.values())))

    one, other = cell(a), cell(b)
    if not (one.trials and other.trials):
        return Outcome(lack=_TOO_FEW)
    return _test([one], [other], figure, step_ns, paired=False)


def _cells(result: Result, figure: Figure) -> list[_Cell]:
    """The headline band first."""
    cells = {n: _Cell(band.floor_ns, {}) for n, band in enumerate(result.bands)}
    for place, trial in enumerate([*result.trials, *result.set_aside_trials]):
        if trial.band in cells and figure.of(trial):
            cells[trial.band].trials[place if trial.number is None else trial.number] = trial
    return list(cells.values())


def _test(
    a: Sequence[_Cell], b: Sequence[_Cell], figure: Figure, step_ns: float, paired: bool
) -> Outcome:
    if not (pairs := _like_with_like(a, b)):
        floors = (" and ".join(format_time(cell.floor_ns or 0) for cell in side) for side in (b, a))
        return Outcome(lack="no band in common (floors of {} against {})".format(*floors))
    # One trial alone might be a stall, or have met a floor that its probes missed.
    solid = [pair for pair in pairs if all(len(cell.trials) > 1 for cell in pair)]
    pairs = [pair for pair in solid if all(_ops(cell) >= figure.least_ops for cell in pair)]
    if solid and not pairs:
        return Outcome(
            lack=f"fewer than the {figure.least_ops} operations that {figure.name} needs"
        )
    bands = [ratio for pair in pairs if (ratio := _ratio([pair], figure, step_ns, paired))]
    overall = _ratio(pairs, figure, step_ns, False) if pairs[1:] else next(iter(bands), None)
    return Outcome(bands, overall, None if bands else f"{_TOO_FEW} in any band that both met")


def _ops(cell: _Cell) -> float:
    return sum(trial.ops for trial in cell.trials.values()) or math.inf


def _floor_shift(a: _Cell, b: _Cell) -> float:
    return math.log(a.floor_ns / b.floor_ns) if a.floor_ns and b.floor_ns else 0


def _like_with_like(a: Sequence[_Cell], b: Sequence[_Cell]) -> list[tuple[_Cell, _Cell]]:
    """Each band with the other's nearest, the fullest first. No floor is like any."""
    crossed = [(one, other) for one in a for other in b if one.trials and other.trials]
    pairs: list[tuple[_Cell, _Cell]] = []
    for one, other in sorted(crossed, key=lambda pair: abs(_floor_shift(*pair))):
        taken = any(one is first or other is second for first, second in pairs)
        if not taken and not floors_apart((one.floor_ns, other.floor_ns)):
            pairs.append((one, other))

    def fullness(pair: tuple[_Cell, _Cell]) -> tuple[bool, int]:
        return pair[0] is a[0] and pair[1] is b[0], min(len(cell.trials) for cell in pair)

    return sorted(pairs, key=fullness, reverse=True)


def _ratio(
    pairs: Sequence[tuple[_Cell, _Cell]], figure: Figure, step_ns: float, paired: bool
) -> Ratio | None:
    sign = 1 if figure.lower_is_better else -1
    # For each side and trial: how far it lies from the middle of each band that it met.
    offsets: tuple[dict[int, list[float]], ...] = ({}, {})
    for pair in pairs:
        logs = [{n: math.log(figure.of(t) or 1) for n, t in cell.trials.items()} for cell in pair]
        middle = statistics.fmean(statistics.median(side.values()) for side in logs)
        for side, found in zip(logs, offsets, strict=True):
            for number, log in side.items():
                found.setdefault(number, []).append(log - middle)
    if min(map(len, offsets)) < stats.MIN_TRIALS:
        return None
    a, b = (statistics.median(figure.of(t) or 1 for t in cell.trials.values()) for cell in pairs[0])
    # Only a percentile is one reading of the clock. Other figures average its steps away.
    ticks = step_ns * (1 / a + 1 / b) / 2 if figure.least_ops else 0
    rest = (max(ticks, _LEAST_MARGIN), (a, b), pairs[0][0].floor_ns)
    if paired and len(turns := _turns(*pairs[0])) >= stats.MIN_TRIALS:
        log, error = _mean(turns)
        return Ratio(sign * log, (error,), *rest)
    (top, one), (bottom, other) = (_mean(map(statistics.fmean, s.values())) for s in offsets)
    weights = [min(len(cell.trials) for cell in pair) for pair in pairs]
    effect = sum(w * _floor_effect(*pair) for w, pair in zip(weights, pairs, strict=True))
    return Ratio(sign * (top - bottom), (one, other), *rest, effect / sum(weights))


def _turns(a: _Cell, b: _Cell) -> list[float]:
    """For each trial that held both: the median of A over B in the rounds of this band."""
    found = []
    for number in a.trials.keys() & b.trials.keys():
        rounds = zip(a.trials[number].blocks, b.trials[number].blocks, strict=False)
        if logs := [math.log(one) - math.log(other) for one, other in rounds if one and other]:
            found.append(statistics.median(logs))
    return found


def _floor_effect(a: _Cell, b: _Cell) -> float:
    """At most in proportion, as for a small message in shared memory."""
    ops_per_s = max(trial.ops_per_s or math.inf for trial in b.trials.values())
    p50_ns = min(trial.latency_ns.p50 or math.inf for trial in b.trials.values())
    time_ns = max(min(1e9 / ops_per_s, p50_ns), 1)
    return _floor_shift(a, b) * min(_FLOORS_IN_AN_OPERATION * (b.floor_ns or 0) / time_ns, 1)


def _mean(logs: Iterable[float]) -> tuple[float, tuple[float, float]]:
    """Without stalled trials; and its variance and degrees of freedom.

    To trim a fixed share instead would leave five trials too few to show anything.
    """
    every = list(logs)
    middle = statistics.median(every)
    usual = statistics.median(abs(log - middle) for log in every)
    kept = [
        log for log in every if abs(log - middle) <= max(_STALL_DEVIATIONS * usual, _LEAST_STALL)
    ]
    kept = kept if len(kept) >= stats.MIN_TRIALS else every
    mean, freedom = statistics.fmean(kept), len(kept) - 1
    return mean, (math.fsum((log - mean) ** 2 for log in kept) / freedom / len(kept), freedom)
