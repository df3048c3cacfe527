"""Two records, case by case: better, worse, or cannot tell; and whether they pass a gate."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lanebench.bench.engine.analysis import faster, matching
from lanebench.bench.engine.record import stats
from lanebench.bench.engine.record.figures import Figure
from lanebench.bench.engine.record.types import Record, Result
from lanebench.units import format_time

BETTER, WORSE, CANNOT_TELL = "better", "worse", "cannot tell"
#: The standard deviation of the ratio of two runs in which nothing changed, beyond what their
#: trials show: on a shared host, a whole run is a little faster or slower than the next.
RUN_DRIFT = 0.03
#: An estimate this many times over the limit does not pass for being unsure.
_GLARING = 1.5
#: Of an interval whose lower end alone holds at stats.CONFIDENCE.
_ONE_SIDED = 2 * stats.CONFIDENCE - 1


@dataclass(frozen=True)
class Change:
    old: Result
    new: Result
    figure: Figure
    #: OLD's figure and NEW's, in one band if they share any.
    values: tuple[float | None, float | None]
    #: NEW's time over OLD's; for a rate, OLD's rate over NEW's. None if it cannot be judged.
    slowdown: stats.Estimate | None = None
    #: What the slowdown is at least, if this change is looked at alone.
    at_least: float | None = None
    #: Why there is no slowdown, or else what to know about it.
    note: str | None = None

    @property
    def broke(self) -> bool:
        """Whether it ran, and now fails, holds no rate or has lost a link."""
        lost = self.new.ok and bool(self.old.capacity_per_s) and not self.new.capacity_per_s
        failed = self.new.status not in ("ok", "skipped")
        return self.old.ok and (failed or lost or self.new.dead_links > self.old.dead_links)

    @property
    def blind(self) -> bool:
        """Whether OLD set out to measure it, and a regression in it could not be seen."""
        excused = self.old.status == "skipped" and self.new.status in ("ok", "skipped")
        return not (self.slowdown or self.broke or excused)

    @property
    def verdict(self) -> str:
        if self.broke or (self.slowdown and self.slowdown.low > 1):
            return WORSE
        return BETTER if self.slowdown and self.slowdown.high < 1 else CANNOT_TELL

    def exceeds(self, share: float) -> bool:
        """Whether it is worse, and surely by more than this share.

        That it is worse must hold over the whole table, which bounds the false alarms. To ask the
        same of how much would only hide regressions.
        """
        return self.broke or (self.verdict == WORSE and (self.at_least or 0) > 1 + share)


@dataclass(frozen=True)
class Gate:
    share: float
    regressions: Sequence[Change]
    #: The cases of OLD that it could not judge, each with the reason.
    blind: Sequence[tuple[Result, str]]
    #: Those that passed, though their best estimate is over the limit.
    doubtful: Sequence[Change]

    @property
    def passed(self) -> bool:
        return not (self.regressions or self.blind)


@dataclass(frozen=True)
class Comparison:
    changes: Sequence[Change]
    only_old: Sequence[Result]
    only_new: Sequence[Result]
    #: The fact, OLD's value and NEW's.
    host_differences: Sequence[tuple[str, Any, Any]]
    #: Of each interval, such that all of them hold together at `stats.CONFIDENCE`.
    confidence: float

    @property
    def changed_cpu(self) -> list[tuple[str, Any, Any]]:
        """The host differences that mean another kind of CPU."""
        facts = [(each[0].removeprefix("peer "), each) for each in self.host_differences]
        return [each for fact, each in facts if fact.startswith("cpu_") and fact != "cpu_quota"]

    def gate(self, share: float) -> Gate:
        # A gate with nothing to judge does not pass, whatever the excuse.
        idle = all(each.old.status == "skipped" for each in self.changes)
        blind = [(each.new, each.note or "") for each in self.changes if each.blind or idle]
        blind += [(each, "missing in NEW") for each in self.only_old if each.status != "skipped"]
        regressions, doubtful = [], []
        for change in self.changes:
            over = change.slowdown.value / (1 + share) if change.slowdown else 0
            if change.exceeds(share):
                regressions.append(change)
            elif over > _GLARING:
                blind.append(
                    (change.new, f"{change.figure.name} looks far worse, but is too noisy")
                )
            elif over > 1:
                doubtful.append(change)
        return Gate(share, regressions, blind, doubtful)


def compare(old: Record, new: Record, on: Sequence[Figure] = ()) -> Comparison:
    """By the figures named, where a case has them, or else by each case's headline."""
    pairs, only_old, only_new = matching.match(old, new)
    asked = [(*pair, figure) for pair in pairs for figure in _figures(*pair, on)]
    judged = sum(before.ok and after.ok for before, after, _ in asked)
    confidence = 1 - (1 - stats.CONFIDENCE) / max(judged, 1)
    step_ns = faster.clock_step_ns(old, new)
    changes = [_change(*each, confidence, step_ns) for each in asked]
    hosts = list(matching.host_differences(old, new))
    return Comparison(changes, only_old, only_new, hosts, confidence)


def _figures(old: Result, new: Result, on: Sequence[Figure]) -> Sequence[Figure]:
    """A case that has none of those named keeps its headline, so that none goes unjudged."""
    if not (old.ok and new.ok):
        return on[:1] or [new.headline]
    return [each for each in on if each.of(old) or each.of(new)] or [new.headline]


def _change(old: Result, new: Result, figure: Figure, confidence: float, step_ns: float) -> Change:
    values = figure.of(old), figure.of(new)
    if not (old.ok and new.ok):
        return Change(old, new, figure, values, note=f"{old.status} in OLD and {new.status} in NEW")
    if new.dead_links > old.dead_links:
        dead = f"dead links: {old.dead_links} in OLD and {new.dead_links} in NEW"
        return Change(old, new, figure, values, note=dead)
    if not all(values):
        side = "NEW" if values[0] else "OLD"
        return Change(old, new, figure, values, note=f"no {figure.name} in {side}")
    outcome = faster.between(new, old, figure, step_ns, one_run=False)
    if not outcome.overall:
        return Change(old, new, figure, values, note=outcome.lack)
    ratio = outcome.overall.with_drift(RUN_DRIFT)
    slowdown, at_least = ratio.estimate(confidence), ratio.estimate(_ONE_SIDED).low
    note, elsewhere = None, faster.floors_apart((old.floor_ns, new.floor_ns, ratio.floor_ns))
    if outcome.bands[1:]:
        note = f"judged in each of {len(outcome.bands)} bands, and in all together"
    # A change can hurt in one band alone, which the others must not vote away.
    apart = [each for each in outcome.bands if each.estimate().low > slowdown.value]
    for band in (each.with_drift(RUN_DRIFT) for each in apart):
        strict = band.estimate(1 - (1 - confidence) / len(outcome.bands))
        if strict.low > max(slowdown.low, 1):
            ratio, slowdown, elsewhere = band, strict, True
            at_least = max(at_least, band.estimate(_ONE_SIDED).low)
    if elsewhere and ratio.floor_ns:
        note = f"the figures are those at a floor of {format_time(ratio.floor_ns)}"
        values = ratio.values[1], ratio.values[0]
    return Change(old, new, figure, values, slowdown, at_least, note)
