"""The closing sentences: which lane wins at each layer and workload, if any can be said to."""

from collections.abc import Iterable, Sequence

from lanebench.bench import ranking, stats
from lanebench.bench.ranking import CONTEST_KEYS, LANE_KEYS, Result
from lanebench.tools.views.labels import lane_name, listed, varying, words, workload_size
from lanebench.units import format_time

_IN_SIZE = ("size_bytes", "value_size_bytes", "batch", "coalesce_bytes")
_MOST_NAMED = 6


def verdicts(results: Iterable[Result]) -> list[str]:
    """A sentence for each layer, workload and loop that has lanes to compare."""
    scopes: dict[tuple[object, ...], list[list[Result]]] = {}
    for contest in ranking.contests(results):
        if len(contest) > 1:
            key = tuple(contest[0].get(name) for name in ("layer", "workload", "loop", "emulated"))
            scopes.setdefault(key, []).append(contest)
    return [sentence for contests in scopes.values() for sentence in _sentences(contests)]


def _sentences(contests: Sequence[Sequence[Result]]) -> list[str]:
    firsts = [contest[0] for contest in contests]
    case_keys = [key for key in varying(firsts, CONTEST_KEYS) if key not in _IN_SIZE]
    outcomes: dict[str, list[tuple[str, ranking.Verdict]]] = {}
    for contest in contests:
        verdict, keys = ranking.judge(contest), varying(contest, LANE_KEYS)
        names = [lane_name(result, keys) for result in verdict.ranked]
        if verdict.clear:
            outcome = f"{names[0]} is fastest"
        elif verdict.lead is None:
            outcome = f"the lanes cannot be told apart in fewer than {stats.MIN_TRIALS} trials"
        else:
            level = sorted([names[0], *(lane_name(result, keys) for result in verdict.rivals)])
            outcome = f"{listed(level)} cannot be told apart"
        case = " ".join([workload_size(contest[0]), *words(contest[0], case_keys)])
        outcomes.setdefault(outcome, []).append((case, verdict))

    first = firsts[0]
    scope = f"At the {first['layer']} layer, for {first['workload']}"
    scope += " in the Python loop" * (first.get("loop") == "python")
    scope += " (emulated)" * bool(first.get("emulated"))
    parts = [f"{outcome} at {_cases(found)}{_leads(found)}" for outcome, found in outcomes.items()]
    mixed = next((contest for contest in contests if varying(contest, ["wait"])), None)
    return [f"{scope}, {'; '.join(parts)}.", *([_wait_caveat(mixed)] if mixed else [])]


def _cases(found: Sequence[tuple[str, ranking.Verdict]]) -> str:
    names = [name for name, _ in found]
    if len(names) > _MOST_NAMED:
        return f"{len(names)} cases from {names[0]} to {names[-1]}"
    return listed(names)


def _leads(found: Sequence[tuple[str, ranking.Verdict]]) -> str:
    leads = sorted(each.lead.value for _, each in found if each.clear and each.lead)
    if not leads:
        return ""
    ends = dict.fromkeys(f"{lead:.3g}" for lead in (leads[0], leads[-1]))
    return f" ({' to '.join(ends)} × the next lane)"


def _wait_caveat(contest: Sequence[Result]) -> str:
    costs = [
        f"{lane_name(each, ['wait'])} {format_time(each.get('cpu_ns_per_op') or 0)}"
        for each in contest[:_MOST_NAMED]
    ]
    return (
        "These lanes wait in different ways, so weigh the CPU time of an operation too: at "
        f"{workload_size(contest[0])}, {', '.join(costs)}."
    )
