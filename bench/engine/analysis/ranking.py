"""Which results may be ranked against each other, and which of them wins."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from lanebench.bench.engine.analysis import faster
from lanebench.bench.engine.case import Case
from lanebench.bench.engine.plan import catalogue
from lanebench.bench.engine.record import stats
from lanebench.bench.engine.record.types import Result
from lanebench.settings import Role

_FIELDS = frozenset(Result.__struct_fields__)


@dataclass(frozen=True)
class Verdict:
    #: Best first.
    ranked: Sequence[Result]
    #: How many times better the first is than the second; None if they cannot be judged.
    lead: stats.Estimate | None
    #: The lanes that cannot be told from the first.
    rivals: Sequence[Result]
    #: Why there is no lead, such as "fewer than 3 trials".
    lack: str | None = None
    #: Whether every rival also beats the other lanes. One that is hardly known does not.
    rivals_lead: bool = True

    @property
    def clear(self) -> bool:
        return not self.rivals


@functools.cache
def contest_keys() -> tuple[str, ...]:
    """Lanes are ranked only where all of these are equal. `cpus` stands for both ends'."""
    ends = (Case.client_cpus, Case.server_cpus)
    keys = ("cpus" if each in ends else each.key for each in catalogue.with_role(Role.CASE))
    return (*dict.fromkeys(keys), "emulated")


def lane_keys(results: Iterable[Result]) -> tuple[str, ...]:
    """What tells lanes apart, beside their transport. An absent plug-in's settings do too."""
    known = catalogue.of_cases()
    own = [
        each.key
        for each in catalogue.with_role(Role.LANE | Role.LOCAL)
        if Role.CASE not in each.role and each is not Case.transport
    ]
    return (*own, *sorted({key for each in results for key in each.case.values} - known.keys()))


def value(result: Result, key: str) -> Any:
    """Of a setting, or of a plain field such as `placement`. `cpus` is a tuple for each end."""
    if key == "cpus":
        asked = (result.case.client_cpus, result.case.server_cpus)
        ends = zip(asked, result.cpus, strict=True)
        return tuple(cpus or (() if first is None else (first,)) for cpus, first in ends)
    return getattr(result, key) if key in _FIELDS else result.case.values.get(key)


def settings(result: Result, keys: Iterable[str]) -> tuple[object, ...]:
    return tuple([value(result, key) for key in keys])


def headline(result: Result) -> float:
    """In ns, or operations a second; 0 if it has none."""
    return result.headline.of(result) or 0


def best_first(results: Iterable[Result]) -> list[Result]:
    return sorted(results, key=lambda r: headline(r) * (1 if r.headline.lower_is_better else -1))


def grouped(results: Iterable[Result], keys: Sequence[str]) -> list[list[Result]]:
    """In groups that agree on every key, in the order of the record."""
    groups: dict[tuple[object, ...], list[Result]] = {}
    for result in results:
        groups.setdefault(settings(result, keys), []).append(result)
    return list(groups.values())


def measured(results: Iterable[Result]) -> list[Result]:
    """Those with a headline figure, but for `null`, which carries nothing anywhere."""
    return [each for each in results if each.ok and not each.case.is_null and headline(each)]


def contests(results: Iterable[Result]) -> list[list[Result]]:
    """The lanes that were measured, in groups of like with like."""
    return grouped((each for each in measured(results) if each.case.has_lane), contest_keys())


def floors_differ(contest: Sequence[Result]) -> bool:
    """Whether their headlines come from different bands."""
    return faster.floors_apart(result.floor_ns for result in contest)


def judge_all(contests: Sequence[Sequence[Result]], step_ns: float = 0) -> list[Verdict]:
    """Judge contests that are reported together, so that chance names a winner in none of them.

    As in Holm's method, those that are still open share the error rate.
    """
    count = len(contests)
    while True:
        verdicts = [judge(contest, step_ns, stats.each_of(count)) for contest in contests]
        if (still_open := sum(not each.clear for each in verdicts)) in range(1, count):
            count = still_open
        else:
            return verdicts


def judge(
    contest: Sequence[Result], step_ns: float = 0, confidence: float = stats.CONFIDENCE
) -> Verdict:
    """Rank two lanes or more of one run. `step_ns` is `faster.clock_step_ns` of its record."""

    def behind(lane: Result, first: Result) -> bool:
        lead = faster.between(lane, first, step_ns).estimate(confidence)
        return bool(lead and lead.low > 1)

    ranked = best_first(contest)
    # Headlines from different bands can put the wrong lane first.
    for place in range(1, len(ranked)):
        if behind(ranked[0], ranked[place]):
            ranked.insert(0, ranked.pop(place))
    outcome = faster.between(ranked[1], ranked[0], step_ns=step_ns)
    rivals = [lane for lane in ranked[1:] if not behind(lane, ranked[0])]
    beaten = [lane for lane in ranked[1:] if not any(lane is each for each in rivals)]
    rivals_lead = all(behind(lane, rival) for rival in rivals for lane in beaten)
    return Verdict(ranked, outcome.estimate(), rivals, outcome.lack, rivals_lead)
