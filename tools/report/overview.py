"""The one table of the first screen: the few figures that bear the answer out."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from lanebench.bench.engine.analysis import names, ranking, verdicts
from lanebench.bench.engine.analysis.elements import Column, Table, column
from lanebench.bench.engine.analysis.scope import Scope, leading
from lanebench.bench.engine.analysis.wording import findings_of, terms_of
from lanebench.bench.engine.case import Case
from lanebench.bench.engine.record.figures import (
    BANDWIDTH,
    BYTES,
    CPU,
    OPS,
    P50,
    P99,
    Figure,
    all_figures,
)
from lanebench.bench.engine.record.types import Record, Result
from lanebench.tools.report import tables

_MOST_ROWS, _MOST_ACROSS = 24, 5
_WAITS = {"spin": "ends that poll", "block": "ends that sleep", "adaptive": "adaptive waits"}
_TRANSPORTS = {"shm": "shared memory", "uds": "a Unix socket", "null": "the harness alone"}


def tables_of(record: Record, scopes: Sequence[Scope]) -> Iterator[Table]:
    """One for each figure by which some results are judged, which is usually one in all."""
    limited, breaches = [each.figure for each in record.requirements], verdicts.breaches(record)
    alike: dict[Figure, list[Scope]] = {}
    for scope in scopes:
        alike.setdefault(leading(scope.first), []).append(scope)
    for lead, own in alike.items():
        named = [all_figures()[name] for name in limited if name in all_figures()]
        rows = own[0].results
        plain = not (own[1:] or tables.path_column(rows) or rows[0].placement == "remote")
        across = plain and set(named) <= {lead} and _grid(own[0], lead, breaches)
        table = across or _list(own, lead, named, breaches)
        title = ", ".join((table.title or "results", *_asked(record, own)))
        yield replace(table, title=_capital(title))


def _asked(record: Record, scopes: Sequence[Scope]) -> list[str]:
    """The conditions that the user set, and that all the rows share."""
    results = [result for scope in scopes for result in scope.results]
    keys = (key for key in scopes[0].keys if key in record.given and key != Case.transport.key)
    shared = [key for key in keys if not ranking.grouped(results, [key])[1:]]
    return [_WAITS.get(word, word) for word in names.words(results[0], shared)]


def _grid(scope: Scope, lead: Figure, breaches: tables.Breaches) -> Table | None:
    """A row for each case and a column for each lane, if there are several of both."""
    lanes = {
        lane: {scope.case(each): each for each in results}
        for lane, results in scope.lanes(scope.results).items()
    }
    cases = list(dict.fromkeys(map(scope.case, scope.results)))
    whole = sum(map(len, lanes.values())) == len(scope.results)
    if not (whole and 1 < len(lanes) <= _MOST_ACROSS and 1 < len(cases) <= _MOST_ROWS):
        return None
    figures = [lead, *[BYTES] * (lead is OPS and not terms_of(scope.first).size_follows)]

    def cell(results: dict[str, Result], case: str) -> str | None:
        found = [tables.cell_of(it, breaches, results[case]) for it in figures if case in results]
        return ", ".join(filter(None, found))

    return tables.table(
        [Column("case" if scope.case_keys else terms_of(scope.first).size_head, cases)],
        [column(lane, cases, functools.partial(cell, own)) for lane, own in lanes.items()],
        f"{' and '.join(_head(it, scope.first) for it in figures)} for {scope.work()}",
        _notes([scope]),
    )


def _list(
    scopes: Sequence[Scope], lead: Figure, limited: Sequence[Figure], breaches: tables.Breaches
) -> Table:
    """A row for each result."""
    homes = {id(result): scope for scope in scopes for result in scope.results}
    every = [result for scope in scopes for result in scope.results]
    rows, first = every[:_MOST_ROWS], every[0]
    naming = [
        column("measured", rows, lambda each: homes[id(each)].work()),
        column("case", rows, lambda each: homes[id(each)].case(each)),
        column("transport", rows, lambda each: homes[id(each)].lane(each)),
    ]
    naming = [each for each in naming[:2] if len(set(each.cells)) > 1] + naming[2:]
    rates = [OPS] if first.case.rate else [BYTES] * (lead is OPS)
    essential = (each for each in all_figures().values() if each.essential)
    columns = []
    for figure in dict.fromkeys((lead, *limited, *essential, *rates, P50, P99, CPU)):
        cell = functools.partial(tables.cell_of, figure, breaches)
        needed = figure is lead or figure in limited or figure.essential
        columns.append(column(_head(figure, first), rows, cell, not needed))
        if figure is lead:
            columns.append(column("±", rows, functools.partial(tables.margin_of, figure)))
        if figure.unit is BANDWIDTH:
            columns.append(column("Gb/s", rows, functools.partial(tables.gigabits_of, figure), 1))
    columns += tables.path_column(rows)
    title = "" if scopes[1:] else scopes[0].work(with_size=True)
    more = [f"--details has {len(every) - len(rows):,} more rows."] * (len(every) > len(rows))
    return tables.table(naming, columns, title, [*_notes(scopes), *more])


def _head(figure: Figure, result: Result) -> str:
    own = {P50: "median time", CPU: "CPU, all ends"}
    return own.get(figure) or tables.head(figure, result)


def _notes(scopes: Sequence[Scope]) -> Iterator[str]:
    results = [result for scope in scopes for result in scope.results]
    used = dict.fromkeys(lane for result in results for lane in result.case.lanes)
    if meanings := [f"{name} is {_TRANSPORTS[name]}" for name in used if name in _TRANSPORTS]:
        yield f"{names.listed(meanings)}."
    if {each.case.wait for each in ranking.measured(results) if each.case.lanes} == {"spin"}:
        yield "Each end polls, which keeps a CPU busy; --wait block measures sleeping ends."
    firsts = {next(iter(findings_of(it.first).notes(it)), "") for it in scopes}
    if len(firsts) == 1:  # otherwise it would not be true of every row
        yield from filter(None, firsts)


def _capital(text: str) -> str:
    return text[:1].upper() + text[1:]
