"""The answers: which lane to use and by how much, and whether each --require was met."""

from collections.abc import Iterator, Sequence
from itertools import islice

from lanebench.bench.engine.analysis import doubts, faster, names, ranking
from lanebench.bench.engine.analysis.ranking import Verdict
from lanebench.bench.engine.analysis.scope import Roster, Scope, counted, leading
from lanebench.bench.engine.analysis.wording import findings_of, terms_of
from lanebench.bench.engine.record.figures import Figure, all_figures
from lanebench.bench.engine.record.types import Record, RequirementVerdict, Result
from lanebench.bench.engine.workload import by_latency
from lanebench.units import format_rounded, format_time

_MOST_NAMED = 4


def choices(scope: Scope) -> Iterator[str]:
    """A clause for each outcome of its contests."""
    outcomes: dict[tuple[tuple[str, ...], str | None, str], list[Verdict]] = {}
    contests = _contests(scope)
    for contest, judged in zip(contests, ranking.judge_all(contests, scope.step_ns), strict=True):
        level = tuple(sorted(map(scope.lane, (judged.ranked[0], *judged.rivals))))
        who = "beat" if judged.rivals_lead else f"{scope.lane(judged.ranked[0])} beats"
        ahead = f", and {who} the rest" * (1 < len(level) < len(contest))
        outcomes.setdefault((level, judged.lack, ahead), []).append(judged)
    for (level, lack, ahead), found in outcomes.items():
        everywhere = len(found) == len(contests) > 1
        at = f" {_all(scope, len(found))}" if everywhere else _cases(scope, found)
        if lack:
            first, *others = dict.fromkeys(scope.lane(each.ranked[0]) for each in found)
            hint = f", though {first} came first" * (not others)
            yield f"{names.listed(level)} cannot be told apart{at}, with {lack}{hint}"
        elif level[1:]:
            yield f"{names.listed(level)} cannot be told apart{at}{ahead}"
        elif scope.first.emulated:
            yield f"{level[0]} is fastest{at}, {_leads(scope, found)}"
        elif everywhere:
            yield f"use {level[0]}: it is fastest{at}, {_leads(scope, found)}"
        else:
            yield f"use {level[0]}{at}: it is fastest, {_leads(scope, found)}"


def _all(scope: Scope, count: int) -> str:
    every = "both" if count == 2 else f"all {count:,}"
    return f"in {every} cases" if scope.case_keys else f"at {every} sizes"


def _contests(scope: Scope) -> list[list[Result]]:
    return [contest for contest in ranking.contests(scope.results) if contest[1:]]


def _cases(scope: Scope, found: Sequence[Verdict]) -> str:
    cases = [scope.case(each.ranked[0]) for each in found]
    if len(cases) > _MOST_NAMED:
        return f" in {len(cases):,} cases from {cases[0]} to {cases[-1]}"
    return cases[0] and f" at {names.listed(cases)}"


def _leads(scope: Scope, found: Sequence[Verdict]) -> str:
    leads = sorted(((v.lead, v.ranked) for v in found if v.lead), key=lambda each: each[0].value)
    (least, (first, second, *_)), (most, (_, last, *_)) = leads[0], leads[-1]
    text = f"{format_rounded(least.value)} × as fast as {scope.lane(second)}"
    if not leads[1:]:
        # The factor is of one band, and headlines from two would not bear it out.
        figures = f"{figure(first)} against {figure(second)}; "
        figures *= not ranking.floors_differ([first, second])
        low, high = map(format_rounded, (least.low, least.high))
        return f"{text} ({figures}{low} to {high} × at 95%)"
    rival = f" as fast as {scope.lane(last)}" * (scope.lane(last) != scope.lane(second))
    return f"from {text}{scope.at(second)} to {format_rounded(most.value)} ×{rival}{scope.at(last)}"


def figure(result: Result) -> str:
    """Its headline, with the unit."""
    if (terms := terms_of(result)).headline:
        return terms.headline
    lead = leading(result)
    text = names.amount(lead, lead.of(result) or 0)
    return text.replace("keys", result.case.layer.unit)


def speeds(scope: Scope) -> Iterator[str]:
    """Where there is nothing to rank: each lane's best case, and its worst."""
    for lane, results in scope.lanes(scope.measured).items():
        ranked = ranking.best_first(results)
        ends = [figure(each) + scope.at(each) for each in ranked[:1] + ranked[1:][-1:]]
        verb = "has a median latency of" if by_latency(scope.first.case) else "reaches"
        predicted = (cluster := ranked[0].cluster) and cluster.measured_over_predicted
        if predicted:
            ends[0] += f" ({names.ratio(predicted)} of the prediction)"
        yield f"{lane} {verb} {', and '.join(ends)}"


def caveats(scope: Scope) -> Iterator[str]:
    """What a reader must know before trusting a ranking."""
    contests = _contests(scope)
    if moved := list(filter(ranking.floors_differ, contests)):
        others = f" and in {counted(len(moved) - 1, 'other case')}" * bool(moved[1:])
        yield (
            f"Compare the figures with care{scope.at(moved[0][0])}{others}: the host had moved "
            "the CPUs between one transport's and another's."
        )
    yield from islice(_upsets(scope, contests), 1)
    if mixed := next((each for each in contests if names.varying(each, ["wait"])), None):
        costs = [f"{format_time(r.cpu_ns_per_op or 0)} for {scope.lane(r)}" for r in mixed]
        yield (
            "They wait in different ways, so weigh an operation's CPU time too"
            f"{scope.at(mixed[0])}: {names.listed(costs, _MOST_NAMED + 1)}."
        )


def _upsets(scope: Scope, contests: Sequence[Sequence[Result]]) -> Iterator[str]:
    for contest in (each for each in contests if any(map(doubts.shown_bands, each))):
        first, *others = ranking.judge(contest, scope.step_ns).ranked
        for other in others:
            for band in faster.between(first, other, step_ns=scope.step_ns).bands[1:]:
                if (lead := band.estimate()).low > 1:
                    yield (
                        "While the host had the CPUs in another placement, the order changed: "
                        f"{scope.name(other)} was {format_rounded(lead.value)} × as fast as "
                        f"{scope.lane(first)}."
                    )


def breaches(record: Record) -> set[tuple[int, str]]:
    """The `id` of each result that broke a limit, with the name of the figure."""
    return {(id(r), each.figure) for each in record.requirements for r in _broken(record, each)}


def _broken(record: Record, verdict: RequirementVerdict) -> list[Result]:
    return [record.results[b.result] for b in verdict.broken if 0 <= b.result < len(record.results)]


def requirement(record: Record, verdict: RequirementVerdict) -> str:
    def searched(result: Result) -> bool:
        return bool(result.ok and result.capacity and verdict.figure in result.capacity.limits_ns)

    broken, limited = _broken(record, verdict), all_figures().get(verdict.figure)
    searches = list(filter(searched, record.results))
    others = [each for each in record.results if not searched(each)]
    said = []
    if not searches or (limited and any(limited.of(each) is not None for each in others)):
        text = _requirement(verdict, others, [r for r in broken if not searched(r)])
        said.append("At the rates that were given, " * bool(searches) + text)
    if missed := list(filter(searched, broken)):
        who = (which := Roster(searches).which(missed)) and f" by {which}"
        said.append(f"{verdict.require} is NOT met at any rate{who}.")
    elif searches:
        said.append(f"{verdict.require} is met up to the rates below.")
    return " ".join(said)


def _requirement(
    verdict: RequirementVerdict, results: Sequence[Result], broken: Sequence[Result]
) -> str:
    limited = all_figures().get(verdict.figure)
    text = f"{verdict.require} is {'met' if verdict.checked and not broken else 'NOT met'}"
    if not verdict.checked:
        return f"{text}: no case has that figure."
    checked = [each for each in results if limited and limited.of(each) is not None]
    if not (limited and checked):
        return f"{text}."

    def distance(result: Result) -> float:
        return abs((limited.of(result) or 0) - verdict.limit)

    named = max(broken, key=distance) if broken else min(checked, key=distance)
    example = f"{Roster(results).name(named)} has {names.amount(limited, limited.of(named) or 0)}"
    if not checked[1:]:
        text += f": {example}."
    elif not broken:
        text += f" by all {len(checked):,} cases; at the closest, {example}."
    else:
        text += f" by {len(broken):,} of {len(checked):,} cases; at the worst, {example}."
        failing = set(map(id, broken))
        if passing := [each for each in checked if id(each) not in failing]:
            text += f" It is met by {Roster(checked).which(passing)}."
    which = findings_of(named).breach(named, limited)
    return " ".join([text, *which, *_requirement_doubts(checked, limited, verdict.limit)])


def _requirement_doubts(checked: Sequence[Result], limited: Figure, limit: float) -> Iterator[str]:
    def who(some: Sequence[Result]) -> str:
        return (which := Roster(checked).which(some)) and f" for {which}"

    if few := [each for each in checked if doubts.thin(each, limited)]:
        yield f"{limited.name} rests on too few operations{who(few)}."
    if near := [r for r in checked if (ends := r.interval(limited)) and ends[0] < limit < ends[1]]:
        yield f"The limit lies within the 95% interval{who(near)}, so another run may differ."
