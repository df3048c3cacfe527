"""The closing sentences: which lane wins at each layer and workload, if any can be said to."""

from collections.abc import Iterable, Sequence

from lanebench.bench import ranking, stats
from lanebench.bench.ranking import CONTEST_KEYS, LANE_KEYS, Result
from lanebench.tools.views.labels import (
    SCOPE_KEYS,
    case_name,
    lane_name,
    listed,
    manner,
    scope,
    varying,
    workload_size,
)
from lanebench.units import format_time

Contest = Sequence[Result]
_MOST_NAMED = 6


def scopes(results: Iterable[Result]) -> list[list[Contest]]:
    """The contests that have lanes to compare, for each layer, workload and loop."""
    found: dict[tuple[object, ...], list[Contest]] = {}
    for contest in ranking.contests(results):
        if len(contest) > 1:
            found.setdefault(ranking.settings(contest[0], SCOPE_KEYS), []).append(contest)
    return list(found.values())


def verdicts(results: Iterable[Result]) -> list[str]:
    """A paragraph for each scope. Those with too few trials share one sentence for each layer."""
    paragraphs: list[str] = []
    untried: list[Result] = []
    for contests in scopes(results):
        if any(map(_enough_trials, contests)):
            paragraphs.append(" ".join([verdict(contests), *caveats(contests)]))
        else:
            untried.append(contests[0][0])
            paragraphs += _wait_caveat(contests)
    return [*map(_too_few, ranking.grouped(untried, ["layer"])), *paragraphs]


def verdict(contests: Sequence[Contest]) -> str:
    """Of one scope."""
    firsts = [contest[0] for contest in contests]
    if not any(map(_enough_trials, contests)):
        return _too_few(firsts[:1])
    case_keys = varying(firsts, CONTEST_KEYS)
    outcomes: dict[str, list[tuple[str, ranking.Verdict]]] = {}
    for contest in contests:
        judged, keys = ranking.judge(contest), varying(contest, LANE_KEYS)
        if judged.clear:
            outcome = f"{lane_name(judged.ranked[0], keys)} is fastest"
        elif judged.lead is None:
            outcome = "there are too few trials to tell"
        else:
            level = sorted(lane_name(each, keys) for each in (judged.ranked[0], *judged.rivals))
            outcome = f"{listed(level)} cannot be told apart"
        outcomes.setdefault(outcome, []).append((case_name(contest[0], case_keys), judged))
    parts = [f"{outcome} at {_cases(found)}{_leads(found)}" for outcome, found in outcomes.items()]
    if len(parts) > _MOST_NAMED:
        parts[_MOST_NAMED:] = ["the table has the other cases"]
    return f"{scope(firsts[0])}, {'; '.join(parts)}."


def caveats(contests: Sequence[Contest]) -> list[str]:
    """What a reader must know before trusting the ranking of one scope."""
    return [*_floor_caveat(contests), *_wait_caveat(contests)]


def _enough_trials(contest: Contest) -> bool:
    return sum(len(ranking.trial_headlines(each)) >= stats.MIN_TRIALS for each in contest) > 1


def _too_few(firsts: Sequence[Result]) -> str:
    workloads = listed([first["workload"] + manner(first) for first in firsts])
    return (
        f"At the {firsts[0]['layer']} layer, for {workloads}, the lanes cannot be told apart: "
        f"a ranking needs --repeat {stats.MIN_TRIALS} or more."
    )


def _cases(found: Sequence[tuple[str, ranking.Verdict]]) -> str:
    names = [name for name, _ in found]
    if len(names) > _MOST_NAMED:
        return f"{len(names)} cases from {names[0]} to {names[-1]}"
    return listed(names)


def _leads(found: Sequence[tuple[str, ranking.Verdict]]) -> str:
    leads = sorted(each.lead.value for _, each in found if each.clear and each.lead)
    if not leads:
        return ""
    ends = dict.fromkeys(f"{float(f'{lead:.3g}'):g}" for lead in (leads[0], leads[-1]))
    return f" ({' to '.join(ends)} × the next lane)"


def _floor_caveat(contests: Sequence[Contest]) -> list[str]:
    moved = [each for each in contests if ranking.floors_differ(each) and _enough_trials(each)]
    if not moved:
        return []
    contest = moved[0]
    lanes = sorted((each for each in contest if each.get("floor_ns")), key=lambda r: r["floor_ns"])
    keys = varying(contest, LANE_KEYS)
    ends = [f"{lane_name(r, keys)} {format_time(r['floor_ns'])}" for r in (lanes[0], lanes[-1])]
    others = f" and in {len(moved) - 1} more case{'s' * (len(moved) > 2)}" * (len(moved) > 1)
    return [
        f"Treat this with care: the lanes met different floors at {workload_size(contest[0])} "
        f"({', '.join(ends)}){others}."
    ]


def _wait_caveat(contests: Sequence[Contest]) -> list[str]:
    contest = next((each for each in contests if varying(each, ["wait"])), None)
    if not contest:
        return []
    costs = [
        f"{lane_name(each, ['wait'])} {format_time(each['cpu_ns_per_op'])}"
        for each in contest[:_MOST_NAMED]
        if each.get("cpu_ns_per_op")
    ]
    case = f"{contest[0]['workload']} at {workload_size(contest[0])}"
    return [
        "The lanes wait in different ways, so weigh the CPU time of an operation too"
        + (f": for {case}, {', '.join(costs)}." if costs else ".")
    ]
