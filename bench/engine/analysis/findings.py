"""Short conclusions from a record, each scoped to its layer and workload."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

from lanebench.bench.engine.analysis import advice, curves, doubts, faster, names, ranking, verdicts
from lanebench.bench.engine.analysis.scope import Scope, scopes
from lanebench.bench.engine.analysis.wording import all_findings, findings_of, terms_of
from lanebench.bench.engine.record.figures import P99
from lanebench.bench.engine.record.types import Record, Result
from lanebench.units import format_count, format_time

#: Clauses of one kind in one scope. The tables have every figure.
_MOST = 6
_BELOW_TABLES = ("crossover", "stages", "advice")


@dataclass(frozen=True)
class Finding:
    kind: str
    layer: str
    workload: str
    #: Whole sentences, which start with their scope.
    text: str


def findings(record: Record, kinds: tuple[str, ...] = ()) -> list[Finding]:
    """Of these kinds in their order, or else of all."""
    found, every = [], scopes(record.results, faster.clock_step_ns(record))
    sizes = set[str]()
    for kind in kinds or (*answering_kinds(), *_BELOW_TABLES):
        for scope in every:
            if said := clauses(scope, kind):
                size = names.workload_size(scope.first)
                text = f"For {scope.work(size not in sizes)}, {'; '.join(said)}."
                sizes |= set() if scope.sized else {size}
                text = " ".join([text, *(verdicts.caveats(scope) if kind == "ranking" else ())])
                found.append(Finding(kind, scope.layer.name, scope.first.case.workload, text))
    return found


def answering_kinds() -> tuple[str, ...]:
    """The kinds that answer a run's question. The others stand below their tables."""
    own = dict.fromkeys(kind for each in all_findings() for kind in each.kinds)
    return ("ranking", "speed", *own, "retention", "load")


def clauses(scope: Scope, kind: str) -> list[str]:
    if kind in ("ranking", "speed") and terms_of(scope.first).answered:
        return []
    if not (maker := _KINDS.get(kind) or findings_of(scope.first).kinds.get(kind)):
        return []
    most = _MOST if kind in _KINDS else 2 * _MOST  # a workload's own kind may name every lane
    said = list(islice(maker(scope), most + 1))
    return said[:most] + ["the tables have the other cases"] * (len(said) > most)


def _speed(scope: Scope) -> Iterator[str]:
    """This is said only where nothing is compared, and the workload has no more to say."""
    ranked = any(each[1:] for each in ranking.contests(scope.results))
    ranked = ranked or any(any(each(scope)) for each in findings_of(scope.first).kinds.values())
    if scope.first.capacity:  # each lane has a line of its own
        return
    if not ranked and not (scope.layer.has_lane and {"cpus", "memory"} & set(scope.case_keys)):
        yield from verdicts.speeds(scope)


def _retention(scope: Scope) -> Iterator[str]:
    kept = [result for result in scope.measured if result.retention]
    for place, (lane, results) in enumerate(scope.lanes(kept).items()):
        results.sort(key=lambda result: -(result.retention or 0))
        ends = results[:1] + results[1:][-1:]
        below = scope.layer.below or scope.layer
        of = f" of the speed {below.where}" * (not place)
        shares = [f"{_share(r.retention or 0)}{of * (r is ends[0])}{scope.at(r)}" for r in ends]
        above = " (over 100% only because the two are timed differently)"
        yield f"{lane} keeps {' and '.join(shares)}" + above * ((ends[0].retention or 0) > 1)


def _share(share: float) -> str:
    return f"{share:.0%}" if share >= 0.095 else f"{100 * share:.2g}%"


def _crossovers(scope: Scope) -> Iterator[str]:
    for panel in curves.along_sizes(scope):
        for each in curves.crossovers(panel, scope.step_ns):
            ends = f"{names.workload_size(each.before)} and {names.workload_size(each.after)}"
            where = f" ({panel.conditions})" * bool(panel.conditions)
            yield f"{each.winner} overtakes {each.loser} between {ends}{where}"


def _load(scope: Scope) -> Iterator[str]:
    """Those that fell behind come first."""
    lines = [
        (lane + f" at {panel.conditions}" * bool(panel.conditions), line)
        for panel in curves.panels(scope, "rate")
        for lane, line in panel.lines.items()
    ]
    steady = [each for each in lines if all(result.kept_up for result in each[1])]
    for name, line in lines:
        if behind := [place for place, result in enumerate(line) if not result.kept_up]:
            first, carried = line[behind[0]], line[: behind[0]]
            before = f"{_keeps_up(carried[-1])} and " if carried else ""
            yield (
                f"{name} {before}falls behind at {_offered(first)}, where it carries "
                f"{format_count(first.ops_per_s or 0).replace(' ', '')}/s"
            )
    if len(steady) > 2 and len({line[-1].case.rate for _, line in steady}) == 1:
        who = "every case" if len(steady) == len(lines) else "every other case"
        yield f"{who} keeps up with {_offered(steady[0][1][-1])}"
    else:
        yield from (f"{name} {_keeps_up(line[-1])}" for name, line in steady)


def _offered(result: Result) -> str:
    return names.say("rate", result.case.rate)


def _keeps_up(result: Result) -> str:
    p99_ns, doubt = P99.of(result), ", from too few operations" * doubts.thin(result, P99)
    tail = f" (p99 {format_time(p99_ns)}{doubt})" if p99_ns else ""
    return f"keeps up with {_offered(result)}{tail}"


_KINDS: Mapping[str, Callable[[Scope], Iterator[str]]] = {
    "ranking": verdicts.choices,
    "speed": _speed,
    "retention": _retention,
    "load": _load,
    "crossover": _crossovers,
    "stages": advice.largest_stages,
    "advice": advice.savings,
}
