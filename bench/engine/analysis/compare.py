"""OLD against NEW, case by case: better, worse, or cannot tell; and whether NEW passes a gate.

The two sides are either sets of runs, or variants that took turns within one run.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from lanebench.bench.engine.analysis import doubts, faster, matching
from lanebench.bench.engine.analysis.faster import Noise
from lanebench.bench.engine.analysis.matching import Difference, Series
from lanebench.bench.engine.record import stats
from lanebench.bench.engine.record.figures import LATENCIES, Figure
from lanebench.bench.engine.record.recording import dead_links
from lanebench.bench.engine.record.types import Record, Result
from lanebench.units import format_time

BETTER, WORSE, CANNOT_TELL = "better", "worse", "cannot tell"
OVER, WITHIN = "over the limit", "within the limit"
#: A gated run looks at its trials again after each one, and every look is a chance to be wrong.
#: So it stops early only after this many trials, and at this confidence.
LEAST_GATED_TRIALS, _TO_STOP = 10, 0.999
#: Between runs, an estimate this many times over the limit does not pass for being unsure.
_GLARING = 1.5
#: The share of a case's error rate that goes to the bands other than its fullest.
_OTHER_BANDS = 0.2
#: Each end of an interval at this confidence holds, alone, at stats.CONFIDENCE.
_ONE_SIDED = 2 * stats.CONFIDENCE - 1


@dataclass(frozen=True)
class Change:
    """What happened to one figure of one case."""

    old: Result
    new: Result
    figure: Figure
    #: OLD's figure and NEW's, in one band if they share any.
    values: tuple[float | None, float | None]
    #: None if the change cannot be judged.
    tested: faster.Ratio | None = None
    #: The confidence of its interval, at which all those of its table hold together.
    confidence: float = stats.CONFIDENCE
    #: Why it cannot be judged, or else what to know about it.
    note: str | None = None

    @property
    def slowdown(self) -> stats.Estimate | None:
        """NEW's time over OLD's, so above 1 is worse. For a rate it is OLD's over NEW's."""
        return self.tested.estimate(self.confidence) if self.tested else None

    @property
    def ratio(self) -> stats.Estimate | None:
        """NEW's figure over OLD's, whichever way is better."""
        if not (it := self.slowdown) or self.figure.lower_is_better:
            return it
        return stats.Estimate(1 / it.value, 1 / it.high, 1 / it.low)

    @property
    def at_least(self) -> float | None:
        """What the slowdown is at least, if this change is looked at alone."""
        return self.tested.estimate(_ONE_SIDED).low if self.tested else None

    @property
    def broke(self) -> bool:
        """Whether it ran, and now fails, holds no rate or has lost a link."""
        lost = self.new.ok and bool(self.old.capacity_per_s) and not self.new.capacity_per_s
        worse = lost or _failed(self.new) or dead_links(self.new) > dead_links(self.old)
        return self.old.ok and worse

    @property
    def blind(self) -> bool:
        """Whether OLD set out to measure it, and a regression in it could not be seen."""
        excused = self.old.status == "skipped" and not _failed(self.new)
        return not (self.tested or self.broke or excused)

    @property
    def verdict(self) -> str:
        """BETTER, WORSE or CANNOT_TELL, by any amount."""
        slowdown = self.slowdown
        if self.broke or (slowdown and slowdown.low > 1):
            return WORSE
        return BETTER if slowdown and slowdown.high < 1 else CANNOT_TELL

    def against(self, share: float) -> str:
        """OVER if it is surely worse by more than this share, WITHIN if surely not, or CANNOT_TELL.

        That it is worse must hold over the whole table, which bounds the false alarms. To ask the
        same of how much worse it is would only hide regressions.
        """
        if self.broke or (self.verdict == WORSE and (self.at_least or 0) > 1 + share):
            return OVER
        within = self.tested and self.tested.estimate(_ONE_SIDED).high < 1 + share
        return WITHIN if within else CANNOT_TELL

    def settled(self, share: float) -> bool:
        """Whether more trials are most unlikely to change what `against` says."""
        if not (self.old.ok and self.new.ok):
            return True
        if not self.tested or len(self.new.trials) < LEAST_GATED_TRIALS:
            return False
        sure = self.tested.estimate(_TO_STOP)
        return self.against(share) != CANNOT_TELL and not sure.low <= 1 + share <= sure.high


@dataclass(frozen=True)
class Gate:
    share: float
    regressions: Sequence[Change]
    #: The cases of OLD that it could not judge, each with the reason.
    blind: Sequence[tuple[Result, str]]
    #: Those that passed, though the noise could hide a change of more than the limit.
    unsure: Sequence[Change]

    @property
    def passed(self) -> bool:
        return not (self.regressions or self.blind)


@dataclass(frozen=True)
class Comparison:
    changes: Sequence[Change]
    only_old: Sequence[Result] = ()
    only_new: Sequence[Result] = ()
    host_differences: Sequence[Difference] = ()
    #: The records of OLD and of NEW, oldest first. There are none for variants.
    runs: tuple[Sequence[Record], Sequence[Record]] = ((), ())

    @property
    def confidence(self) -> float:
        """Of each interval, such that all of them hold together at `stats.CONFIDENCE`."""
        return max((each.confidence for each in self.changes), default=stats.CONFIDENCE)

    @property
    def changed_cpu(self) -> list[Difference]:
        """The host differences that mean another kind of CPU."""
        facts = [(each[0].removeprefix("peer "), each) for each in self.host_differences]
        return [each for fact, each in facts if fact.startswith("cpu_") and fact != "cpu_quota"]

    def gate(self, share: float) -> Gate:
        # A gate with nothing to judge does not pass, whatever the excuse.
        idle = all(each.old.status == "skipped" for each in self.changes)
        blind = [(each.new, each.note or "") for each in self.changes if each.blind or idle]
        for each in (it for it in self.only_old if it.status != "skipped"):
            other_file = any(matching.differ_by_input(each, it) for it in self.only_new)
            blind.append((each, "NEW read another file" if other_file else "missing in NEW"))
        regressions, unsure = [], []
        for change in self.changes:
            if (outcome := change.against(share)) == OVER:
                regressions.append(change)
            elif outcome == CANNOT_TELL and (tested := change.tested):
                # Drift alone often takes a run over the limit, but not a variant.
                excused = 1 if tested.noise is Noise.TURNS else _GLARING
                if tested.estimate().value > (1 + share) * excused:
                    why = f"{change.figure.name} looks over the limit, but is too noisy to tell"
                    blind.append((change.new, why))
                else:
                    unsure.append(change)
        return Gate(share, regressions, blind, unsure)

    def settled(self, share: float) -> bool:
        """Whether a run of variants that is gated at this share may stop before its time is up."""
        return all(change.settled(share) for change in self.changes)


def compare(old: Sequence[Record], new: Sequence[Record], on: Sequence[Figure] = ()) -> Comparison:
    """Compare one run or more a side, by the figures named or else by each case's headline."""
    old, new = (sorted(side, key=lambda record: record.started or "") for side in (old, new))
    pairs, only_old, only_new = matching.match(old, new)
    step_ns = faster.clock_step_ns(*old, *new)

    def change(olds: Series, news: Series, figure: Figure, confidence: float) -> Change:
        return _of_runs(olds, news, figure, confidence, step_ns)

    hosts = matching.host_differences(old, new)
    alone = ([_typical(series) for series in side] for side in (only_old, only_new))
    return Comparison(_changes(pairs, on, change), next(alone), next(alone), hosts, (old, new))


def compare_variants(
    pairs: Sequence[tuple[Result, Result]], on: Sequence[Figure] = (), step_ns: float = 0
) -> Comparison:
    """Compare each pair of a baseline's result and a variant's, which took turns in one run.

    A disturbance hits both alike and widens the interval, so no warning withholds a verdict here.
    """

    def change(olds: Series, news: Series, figure: Figure, confidence: float) -> Change:
        (old,), (new,) = olds, news
        if (blank := _blank(old, new, figure)).note:
            return blank
        outcome = faster.between_variants(new, old, figure, step_ns)
        return _judged(blank, outcome, confidence)

    return Comparison(_changes([([old], [new]) for old, new in pairs], on, change))


def _changes(
    pairs: Sequence[tuple[Series, Series]],
    on: Sequence[Figure],
    change: Callable[[Series, Series, Figure, float], Change],
) -> list[Change]:
    asked = [(a, b, figure) for a, b in pairs for figure in _figures(_typical(a), _typical(b), on)]
    count = sum(_typical(olds).ok and _typical(news).ok for olds, news, _ in asked)
    return [change(*each, stats.each_of(count)) for each in asked]


def _figures(old: Result, new: Result, on: Sequence[Figure]) -> Sequence[Figure]:
    """A case that has none of the named figures keeps its headline, so none goes unjudged."""
    if not (old.ok and new.ok):
        return on[:1] or [old.headline]
    return [each for each in on if each.of(old) or each.of(new)] or [old.headline]


def _failed(result: Result) -> bool:
    return result.status not in ("ok", "skipped")


def _typical(series: Series) -> Result:
    """The run that stands for a case: of those that measured it, the one in the middle."""
    ran = [each for each in series if each.ok] or series
    ordered = sorted(ran, key=lambda each: (dead_links(each), each.headline.of(each) or 0))
    return ordered[len(ordered) // 2]


def _blank(old: Result, new: Result, figure: Figure) -> Change:
    """A change with no test yet. It has a note if there can be none."""
    values, note = (figure.of(old), figure.of(new)), None
    if not (old.ok and new.ok):
        note = f"{old.status} in OLD and {new.status} in NEW"
    elif dead_links(new) > dead_links(old):
        note = f"dead links: {dead_links(old)} in OLD and {dead_links(new)} in NEW"
    elif not all(values):
        note = f"no {figure.name} in {'NEW' if values[0] else 'OLD'}"
    return Change(old, new, figure, values, note=note)


def _of_runs(
    olds: Series, news: Series, figure: Figure, confidence: float, step_ns: float
) -> Change:
    # A case that fails only now and then has still broken, if it never did before.
    failures = [] if any(map(_failed, olds)) else list(filter(_failed, news))
    if (blank := _blank(_typical(olds), _typical(failures or news), figure)).note:
        return blank
    if figure in LATENCIES and not (blank.old.kept_up or blank.new.kept_up):
        note = f"both sides fell behind --rate, so {figure.name} only shows how long they ran"
        return replace(blank, note=note)
    sound, notes = [], []
    for side, series in (("OLD", olds), ("NEW", news)):
        found = [
            (each, doubts.against(each, figure) if each.ok else each.status) for each in series
        ]
        sound.append([each for each, doubt in found if not doubt])
        causes = " and ".join(dict.fromkeys(doubt for _, doubt in found if doubt))
        if not sound[-1]:
            return replace(blank, note=f"the warning {causes} puts {side}'s {figure.name} in doubt")
        if causes:
            left_out = len(series) - len(sound[-1])
            notes.append(f"{causes} left out {left_out} of {side}'s {len(series)} runs")
    outcome = faster.between_runs(sound[1], sound[0], figure, step_ns)
    return _judged(blank, outcome, confidence, notes)


def _judged(
    blank: Change, outcome: faster.Outcome, confidence: float, notes: Sequence[str] = ()
) -> Change:
    """The change in the fullest band, unless it is surely worse in another."""
    if not outcome.bands:
        return replace(blank, note="; ".join([outcome.lack or "", *notes]))
    # Each band is another chance of a false alarm. The fullest gets most of the error rate.
    others, error = len(outcome.bands) - 1, 1 - confidence
    shares = [1 - _OTHER_BANDS * bool(others), *[_OTHER_BANDS / max(others, 1)] * others]
    tests = [(band, 1 - error * share) for band, share in zip(outcome.bands, shares, strict=True)]
    tested, confidence = max(tests, key=lambda test: max(test[0].estimate(test[1]).low, 1))
    floors_ns = (blank.old.floor_ns, blank.new.floor_ns, tested.floor_ns)
    if tested.floor_ns and faster.floors_apart(floors_ns):
        notes = [*notes, f"the figures are those at a floor of {format_time(tested.floor_ns)}"]
    values, note = (tested.values[1], tested.values[0]), "; ".join(notes) or None
    return replace(blank, values=values, tested=tested, confidence=confidence, note=note)
