"""The first screen: the answer, one table, one picture, how sure that is, and what to do next."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from lanebench.bench.engine.analysis import (
    advice,
    capacity,
    doubts,
    faster,
    findings,
    ranking,
    verdicts,
)
from lanebench.bench.engine.analysis.elements import Element, Line, Lines, Tone
from lanebench.bench.engine.analysis.recommend import Recommendation, recommendations
from lanebench.bench.engine.analysis.scope import Scope, counted, scopes
from lanebench.bench.engine.analysis.wording import all_findings
from lanebench.bench.engine.record import paths
from lanebench.bench.engine.record.figures import CPU, P99
from lanebench.bench.engine.record.types import Record, Result
from lanebench.tools.report import charts, overview, placements, variants

MOST_PLACED = 12
_MOST_SEARCHES, _MOST_BARS = 24, 4
#: These kinds of finding add to the answer, and are not the answer itself.
_PLAIN_KINDS = ("retention", "load")


def first_screen(record: Record) -> Iterator[Element]:
    every, places = scopes(record.results, faster.clock_step_ns(record)), places_of(record)
    yield answer(record)
    if record.comparisons:
        yield from variants.elements(record)
        return
    if record.sweep is not None and places:
        yield placements.classes(places[0], (P99, CPU))
    else:
        yield from overview.tables_of(record, every)
    # Of several layers, the highest is the nearest to the user's own program.
    scope = next((each for each in reversed(every) if each.layer.has_lane and each.measured), None)
    if scope:
        of = f", for {scope.work()}" * bool(every[1:])
        yield from (
            replace(it, title=it.title + of) for it in charts.of_stages(scope, _pictured(scope))
        )
    yield Lines([*sureness(record), *_next_step(scope)])


def answer(record: Record) -> Lines:
    """The verdicts on limits, what to use, and whatever a reader must know before acting on it."""
    # A fallback to TCP makes every figure the answer to another question, so it comes first.
    first = [
        _warning(each, "bad") for each in doubts.warnings(record) if each.kind == paths.FALLBACK
    ]
    lines = first + verdict_lines(record)
    lines += [line for each in all_findings() for line in each.answers(record)]
    places = places_of(record)
    for each in places[:MOST_PLACED]:
        code = "\n".join([f"lanebench run {each.flags}", *each.taskset])
        lines.append(Line(each.sentence, "strong", code=code))
    if (more := len(places) - MOST_PLACED) > 0:
        lines.append(Line(f"The record has the placements of {counted(more, 'more case')}."))
    lines += [] if record.comparisons else _findings(record)
    if not any(each.ok for each in record.results):
        lines.append(Line("Nothing was measured.", "warn"))
    asked = [each for each in record.results if not doubts.unasked(record, each)]
    said = {each.text for each in first}
    grave = [each for each in warnings(record, only_grave=True) if each.text not in said]
    return Lines([*lines, *failures(asked), *grave])


def verdict_lines(record: Record) -> list[Line]:
    """The gate, then the limits that are not met, those that are, and what each search found."""
    lines = variants.answer(record) + [
        Line(verdicts.requirement(record, it), *(("good", "PASS") if it.met else ("bad", "FAIL")))
        for it in sorted(record.requirements, key=lambda it: it.met)
    ]
    found = [Line(it, "strong" if held else "bad") for it, held in capacity.answers(record.results)]
    more = Line("The tables have the other capacities.")
    return lines + found[:_MOST_SEARCHES] + [more] * (len(found) > _MOST_SEARCHES)


def sureness(record: Record) -> list[Line]:
    text, worry = doubts.sureness(record)
    return [Line(f"How sure: {text}", "warn" if worry else "plain")] * bool(text)


def failures(results: Sequence[Result]) -> list[Line]:
    return [
        Line(f"{where}: {status}: {message}", "quiet" if status == "skipped" else "bad")
        for status, where, message in doubts.failures(results)
    ]


def warnings(record: Record, only_grave: bool = False) -> list[Line]:
    return [
        _warning(each, "warn")
        for each in doubts.warnings(record)
        if not only_grave or doubts.changes_answer(record, each.kind)
    ]


def pointer(record: Record) -> Line:
    """Where to find what the first screen leaves out."""
    minor = sum(not doubts.changes_answer(record, code) for code in doubts.codes(record))
    also = f", and {counted(minor, 'minor warning')}" * bool(minor)
    return Line(f"--details or `lanebench report` shows every figure{also}.", "quiet")


def places_of(record: Record) -> list[Recommendation]:
    return recommendations(record.results, faster.clock_step_ns(record))


def _warning(problem: doubts.Problem, tone: Tone) -> Line:
    return Line(f"warning{f' ({problem.where})' * bool(problem.where)}: {problem.message}", tone)


def _findings(record: Record) -> list[Line]:
    """Where a layer has a choice to make, the plain speeds of the others are left to the table."""
    found = findings.findings(record, findings.answering_kinds())
    chosen = {each.workload for each in found if each.kind == "ranking"}
    return [
        Line(each.text, "plain" if each.kind in _PLAIN_KINDS else "strong")
        for each in found
        if each.kind != "speed" or each.workload not in chosen
    ]


def _winners(scope: Scope) -> list[Result]:
    contests = ranking.contests(advice.representatives(scope.measured))
    return [ranking.best_first(contest)[0] for contest in contests]


def _pictured(scope: Scope) -> list[Result]:
    """The lanes of the only case, or else the best lane of a few cases from first to last."""
    if not (winners := _winners(scope))[1:]:
        return ranking.best_first(scope.measured)[:_MOST_BARS]
    last = len(winners) - 1
    places = {round(n * last / (_MOST_BARS - 1)) for n in range(_MOST_BARS)}
    return [winners[place] for place in sorted(places)]


def _next_step(scope: Scope | None) -> list[Line]:
    text = advice.next_step(scope, _winners(scope)) if scope else None
    return [Line(f"Next: {text}")] if text else []
