"""Where reaching into the server's memory beats asking the server, transport by transport."""

from collections.abc import Iterator, Sequence

from lanebench.bench.engine.analysis import names, ranking
from lanebench.bench.engine.analysis.ranking import Verdict, value
from lanebench.bench.engine.analysis.scope import Scope
from lanebench.bench.engine.record.types import Result
from lanebench.bench.workloads.shared.one_sided import ACCESS

_MOST_NAMED = 6
_WINS = {"one-sided": "one-sided beats rpc", "rpc": "rpc beats one-sided"}


def clauses(scope: Scope) -> Iterator[str]:
    for same in ranking.grouped(scope.measured, ["transport"]):
        outcomes: dict[str, list[Verdict]] = {}
        for contest in ranking.contests(same):
            if len(pair := _best_of_each(contest)) == 2:
                judged = ranking.judge(pair, scope.step_ns)
                tie = "the two cannot be told apart" + f", with {judged.lack}," * bool(judged.lack)
                outcome = _WINS[value(judged.ranked[0], ACCESS.key)] if judged.clear else tie
                outcomes.setdefault(outcome, []).append(judged)
        order = [*_WINS.values(), *outcomes]
        said = [_say(scope, each, outcomes[each]) for each in sorted(outcomes, key=order.index)]
        if said:
            yield f"on {same[0].case.transport}, {', and '.join(said)}"


def _best_of_each(contest: Sequence[Result]) -> list[Result]:
    """Each way may have been measured with several verbs or waits."""
    ways = ranking.grouped([r for r in contest if value(r, ACCESS.key)], [ACCESS.key])
    return [ranking.best_first(way)[0] for way in ways]


def _say(scope: Scope, outcome: str, found: Sequence[Verdict]) -> str:
    def where(judged: Verdict) -> str:
        case = scope.case(judged.ranked[0]) or names.workload_size(judged.ranked[0])
        return f"{case} ({judged.lead.value:.3g} ×)" if judged.clear and judged.lead else case

    return f"{outcome} at {names.listed(list(map(where, found)), _MOST_NAMED)}"
