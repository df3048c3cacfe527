"""Whether A is faster than B: which numbers go into the test of record/stats.py.

What counts as one observation depends on how the two sides were measured. If they took turns, it
is the ratio within one trial, from which the host's drift cancels. If they did not, it is a whole
run, and where there are too few runs to show the drift, a fixed allowance stands in for it.
"""

import enum
import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from lanebench.bench.engine.record import stats
from lanebench.bench.engine.record.bands import Bands
from lanebench.bench.engine.record.figures import P50, Figure
from lanebench.bench.engine.record.types import Record, Result, Trial
from lanebench.bench.host.floors import FLOOR_TOLERANCE
from lanebench.units import format_time

#: The standard deviation of a whole run's figure, beyond what its trials show. On a shared host two
#: equal runs commonly differ by 7 to 10%, and at times by far more. Their tails differ more still.
RUN_DRIFT, TAIL_DRIFT = 0.1, 0.2
#: Trials can have the very same median, which is no proof of precision.
_LEAST_MARGIN = 0.005
#: A percentile is read between the clock's steps, and errs by under a tenth of one on each side.
#: Only variants count on that, as records from before there were any have whole steps.
_SHARE_OF_A_STEP = 0.2
#: Within a band, this many floors of an operation's time may follow the floor.
_FLOORS_IN_AN_OPERATION = 4
_TOO_FEW = f"fewer than {stats.MIN_TRIALS} trials"


class Noise(enum.Enum):
    """Where the width of a ratio's interval comes from."""

    #: The spread of the ratio from trial to trial, of two sides that took turns.
    TURNS = "turns"
    #: The spread between whole runs.
    RUNS = "runs"
    #: The spread of the trials, and an allowance for the drift between runs.
    ALLOWANCE = "allowance"


@dataclass(frozen=True)
class Ratio:
    """A's time over B's; for a rate, B's over A's. Above 1, A is the slower."""

    #: The logarithm of the ratio that is shown. The interval is widened to hold it.
    log: float
    tested: stats.Mean
    noise: Noise
    #: What the clock cannot resolve.
    least_margin: float
    #: A's figure and B's.
    values: tuple[float, float]
    #: The floor of its band, if it is of one band.
    floor_ns: float | None = None
    #: How much of `log` might be due to floors that differ within the band.
    floor_effect: float = 0

    def estimate(self, confidence: float = stats.CONFIDENCE) -> stats.Estimate:
        margin = max(self.tested.margin(confidence), self.least_margin)
        low = min(self.tested.value - margin, self.log) - max(self.floor_effect, 0)
        high = max(self.tested.value + margin, self.log) - min(self.floor_effect, 0)
        return stats.Estimate(*map(stats.from_log, (self.log, low, high)))


@dataclass(frozen=True)
class Outcome:
    #: One for each band that has trials enough of both sides, the fullest first.
    bands: Sequence[Ratio] = ()
    #: What is lacking, if there is no ratio.
    lack: str | None = None

    def estimate(self, confidence: float = stats.CONFIDENCE) -> stats.Estimate | None:
        """The ratio in the fullest band."""
        return self.bands[0].estimate(confidence) if self.bands else None


@dataclass(frozen=True)
class _Cell:
    """The trials that one result has in one band, in the order that they were made."""

    floor_ns: float | None
    trials: Sequence[Trial]
    is_headline: bool


#: One band: A's cells and B's, at most one from each result.
_Shared = tuple[list[_Cell], list[_Cell]]
#: The parts of one trial that A and B played in turns.
_Turn = Sequence[tuple[Trial, Trial]]


def clock_step_ns(*records: Record) -> float:
    """The step of the coarsest clock that timed these records, or 0 if none says."""
    clocks = [record.hosts[0].get("clock") for record in records if record.hosts]
    steps = [clock.get("step_ns") for clock in clocks if isinstance(clock, dict)]
    return max([0, *(step for step in steps if isinstance(step, int | float))])


def floors_apart(floors_ns: Iterable[float | None], tolerance: float = FLOOR_TOLERANCE) -> bool:
    """Whether the floors that are known span more than one band."""
    known = [floor_ns for floor_ns in floors_ns if floor_ns]
    return bool(known) and max(known) > tolerance * min(known)


def between(a: Result, b: Result, step_ns: float = 0) -> Outcome:
    """Compare the headlines of two lanes of one run, band by band, since their ratio follows it."""
    return _by_band([a], [b], a.headline, step_ns, one_run=True)


def between_runs(
    a: Sequence[Result], b: Sequence[Result], figure: Figure, step_ns: float = 0
) -> Outcome:
    """Compare one case as two sets of runs measured it, band by band. The oldest run is first."""
    return _by_band(a, b, figure, step_ns, one_run=False)


def between_variants(a: Result, b: Result, figure: Figure, step_ns: float = 0) -> Outcome:
    """Compare two variants of one case, over all the bands that the run met.

    If they seldom shared a band, as when they have different CPUs, whole trials are paired.
    """
    whole = _turns([(a.trials, b.trials)], figure)
    shared = _shared_bands([_cells(a, figure)], [_cells(b, figure)])
    alike = _turns([(one.trials, other.trials) for (one,), (other,) in shared], figure)
    turns = alike if len(alike) >= max(len(whole) / 2, stats.MIN_TRIALS) else whole
    if len(turns) < stats.MIN_TRIALS:
        return between_runs([a], [b], figure, step_ns)
    if min(_ops(a.trials), _ops(b.trials)) < figure.least_ops:
        return Outcome(lack=_too_thin(figure))
    is_headline = figure is a.headline is b.headline
    return Outcome([_in_turns(turns, figure, is_headline, step_ns * _SHARE_OF_A_STEP)])


def between_places(a: Sequence[Result], b: Sequence[Result], step_ns: float = 0) -> Outcome:
    """Compare two classes of CPU pairs, each pair in its headline band.

    Here the floor is what is measured. The pairs ran one after another, so each counts as a run.
    """
    figure = a[0].headline

    def cells(results: Sequence[Result]) -> list[_Cell]:
        firsts = (cell for each in results for cell in _cells(each, figure)[:1])
        found = [_Cell(None, cell.trials, True) for cell in _solid(firsts)]
        return sorted(found, key=lambda cell: cell.trials[0].number or 0)

    sides = cells(a), cells(b)
    return Outcome([_apart(*sides, figure, step_ns)]) if all(sides) else Outcome(lack=_TOO_FEW)


def _by_band(
    a: Sequence[Result], b: Sequence[Result], figure: Figure, step_ns: float, one_run: bool
) -> Outcome:
    if any(all(len(each.trials) < stats.MIN_TRIALS for each in side) for side in (a, b)):
        return Outcome(lack=_TOO_FEW)
    sides = [[_cells(each, figure) for each in side] for side in (a, b)]
    if not all(map(any, sides)):
        return Outcome(lack=f"no {figure.name} at a steady floor")
    if not (shared := _shared_bands(*sides)):
        firsts = (next(filter(None, side)) for side in reversed(sides))
        floors = (" and ".join(format_time(it.floor_ns or 0) for it in own) for own in firsts)
        return Outcome(lack="the CPUs at different distances ({} against {})".format(*floors))
    solid = [band for one, other in shared if all(band := (_solid(one), _solid(other)))]
    if not solid:
        return Outcome(lack=f"{_TOO_FEW} in one placement of the CPUs")
    ratios = []
    for ones, others in sorted(solid, key=_fullness, reverse=True):
        ops = min(sum(_ops(cell.trials) for cell in side) for side in (ones, others))
        turns = _turns([(ones[0].trials, others[0].trials)], figure) if one_run else []
        if ops < figure.least_ops:
            continue
        if len(turns) >= stats.MIN_TRIALS:
            ratios.append(_in_turns(turns, figure, True, step_ns, ones[0].floor_ns))
        else:
            ratios.append(_apart(ones, others, figure, step_ns))
    return Outcome(ratios, None if ratios else _too_thin(figure))


def _too_thin(figure: Figure) -> str:
    return f"fewer than the {figure.least_ops} operations that {figure.name} needs"


def _cells(result: Result, figure: Figure) -> list[_Cell]:
    """The bands in which a result has this figure, with the headline band first."""
    parts = [each for each in (*result.trials, *result.set_aside_trials) if figure.of(each)]
    parts.sort(key=lambda each: each.number or 0)
    if not (result.bands or result.floor_ns):  # Its figures are drawn from several pairs of ends.
        steady = [each for each in parts if not each.floor_moved]
        return [_Cell(None, steady, True)] if steady else []
    cells = (
        _Cell(band.floor_ns, [each for each in parts if each.band == place], not place)
        for place, band in enumerate(result.bands)
    )
    return [cell for cell in cells if cell.trials]


def _solid(cells: Iterable[_Cell]) -> list[_Cell]:
    """One side's cells, if they have trials enough between them.

    A lone trial is left out. It might be a stall, or have met a floor that the probes missed.
    """
    kept = [cell for cell in cells if cell.trials[1:]]
    return kept if sum(len(cell.trials) for cell in kept) >= stats.MIN_TRIALS else []


def _ops(trials: Iterable[Trial]) -> float:
    return sum(trial.ops for trial in trials) or math.inf


def _shared_bands(a: Sequence[list[_Cell]], b: Sequence[list[_Cell]]) -> list[_Shared]:
    """Group the cells of both sides' results by floor, and keep the groups that have both sides.

    A result whose floor could not be probed can be compared with the headline band of any other.
    """
    if not all(cell.floor_ns for cells in (*a, *b) for cell in cells):
        ones, others = ([cells[0] for cells in side if cells] for side in (a, b))
        return [(ones, others)] if ones and others else []
    bands, groups = Bands(), dict[int | None, _Shared]()
    bands.learn([cell.floor_ns] for cells in a for cell in cells)
    for place, side in enumerate((a, b)):
        for cells in side:
            fullest = {bands.of([cell.floor_ns]): cell for cell in reversed(cells)}
            for band, cell in fullest.items():
                groups.setdefault(band, ([], []))[place].append(cell)
    return [group for group in groups.values() if all(group)]


def _fullness(band: _Shared) -> tuple[int, bool, int]:
    headlines = all(cell.is_headline for side in band for cell in side)
    trials = min(sum(len(cell.trials) for cell in side) for side in band)
    return min(map(len, band)), headlines, trials


def _turns(bands: Iterable[tuple[Sequence[Trial], Sequence[Trial]]], figure: Figure) -> list[_Turn]:
    """Pair A's trials with B's in each band, and gather the pairs of each trial."""
    found: dict[int, list[tuple[Trial, Trial]]] = {}
    for ones, others in bands:
        numbered = {each.number: each for each in others if figure.of(each)}
        for one in ones:
            if one.number is not None and one.number in numbered and figure.of(one):
                found.setdefault(one.number, []).append((one, numbered[one.number]))
    return [found[number] for number in sorted(found)]


def _in_turns(
    turns: Sequence[_Turn],
    figure: Figure,
    is_headline: bool,
    step_ns: float,
    floor_ns: float | None = None,
) -> Ratio:
    def log_ratio(turn: _Turn) -> float:
        # A median is paired block by block. Any other figure must count every block, for a side
        # that stalls in a few of them really is slower.
        rounds = (it for a, b in turn for it in zip(a.blocks, b.blocks, strict=False))
        if is_headline and figure is P50 and (both := [(a, b) for a, b in rounds if a and b]):
            return statistics.median(math.log(a) - math.log(b) for a, b in both)
        weights = [min(a.window_s, b.window_s) or 1 for a, b in turn]
        logs = (_log(a, figure) - _log(b, figure) for a, b in turn)
        return sum(log * weight for log, weight in zip(logs, weights, strict=True)) / sum(weights)

    tested = stats.mean_of([_sign(figure) * log_ratio(turn) for turn in turns])
    a, b = (_median((turn[0][side] for turn in turns), figure) for side in (0, 1))
    least_margin = _least_margin(a, b, figure, step_ns)
    return Ratio(tested.value, tested, Noise.TURNS, least_margin, (a, b), floor_ns)


def _apart(ones: Sequence[_Cell], others: Sequence[_Cell], figure: Figure, step_ns: float) -> Ratio:
    """The ratio of two sides that did not take turns. Each cell is one run."""
    sides, sign = (ones, others), _sign(figure)
    medians = [[_median(cell.trials, figure) for cell in side] for side in sides]
    logs = [[sign * math.log(median) for median in side] for side in medians]
    means = [stats.mean_of(side) if len(side) >= stats.MIN_TRIALS else None for side in logs]
    if means[0] and means[1]:
        tested = means[0] - means[1]
    elif known := means[0] or means[1]:
        # The side with few runs is taken to vary as much as the other does.
        few, many = sorted(logs, key=len)
        gap = (known.value - statistics.fmean(few)) * (1 if means[0] else -1)
        tested = stats.Mean(gap, known.variance * (1 + len(many) / len(few)), known.freedom)
    else:
        # Runs that are this few may have been made together, so they earn no smaller allowance.
        drift = TAIL_DRIFT if figure.pooled else RUN_DRIFT
        within = [
            stats.mean_of([sign * _log(each, figure) for cell in side for each in cell.trials])
            for side in sides
        ]
        variance = sum(max(drift, max(side) - min(side)) ** 2 for side in logs)
        tested = within[0] - within[1] - stats.Mean(0, variance)
    a, b = map(statistics.median, medians)
    return Ratio(
        sign * (math.log(a) - math.log(b)),
        tested,
        Noise.RUNS if any(means) else Noise.ALLOWANCE,
        _least_margin(a, b, figure, step_ns),
        (a, b),
        _floor_ns(ones),
        _floor_effect(ones, others),
    )


def _sign(figure: Figure) -> int:
    return 1 if figure.lower_is_better else -1


def _log(trial: Trial, figure: Figure) -> float:
    return math.log(figure.of(trial) or 1)


def _median(trials: Iterable[Trial], figure: Figure) -> float:
    return statistics.median(figure.of(trial) or 1 for trial in trials)


def _least_margin(a: float, b: float, figure: Figure, step_ns: float) -> float:
    """Only a percentile is one reading of the clock. Other figures average its steps away."""
    return max(step_ns * (1 / a + 1 / b) / 2 if figure.least_ops else 0, _LEAST_MARGIN)


def _floor_ns(cells: Sequence[_Cell]) -> float | None:
    return statistics.median(cell.floor_ns or 0 for cell in cells) or None


def _floor_effect(ones: Sequence[_Cell], others: Sequence[_Cell]) -> float:
    """A time follows its floor at most in proportion, as a small message in shared memory does."""
    a_ns, b_ns = _floor_ns(ones), _floor_ns(others)
    if not (a_ns and b_ns):
        return 0
    trials = [trial for cell in others for trial in cell.trials]
    ops_per_s = max(trial.ops_per_s or math.inf for trial in trials)
    p50_ns = min(trial.latency_ns.p50 or math.inf for trial in trials)
    time_ns = max(min(1e9 / ops_per_s, p50_ns), 1)
    return (math.log(a_ns) - math.log(b_ns)) * min(_FLOORS_IN_AN_OPERATION * b_ns / time_ns, 1)
