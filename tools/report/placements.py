"""One lane and case in several places: a table by class, and a heat map of the pairs."""

import math
import statistics
from collections.abc import Iterator, Sequence

from lanebench.bench.engine.analysis import doubts, names, ranking, recommend
from lanebench.bench.engine.analysis.elements import (
    THIN,
    Bar,
    Bars,
    Column,
    Element,
    Gallery,
    Heading,
    Heat,
    Piece,
    Table,
    column,
)
from lanebench.bench.engine.analysis.recommend import Recommendation, Standing
from lanebench.bench.engine.record.figures import CPU, FLOOR, P99, Figure
from lanebench.bench.engine.record.types import Result
from lanebench.bench.engine.workload import by_latency
from lanebench.bench.host.topology import format_cpu_list
from lanebench.tools.report import tables

#: The least factor that the shades span, so that noise does not look like structure.
_LEAST_SPAN = 1.5
_MOST_CELLS = 64
_MEANINGS = {
    "same-cpu": "one CPU for both ends",
    "smt": "two threads of one core",
    "shared-l3": "two cores under one cache",
    "same-numa": "two caches beside the same memory",
    "same-socket": "two memory nodes of one socket",
}


def elements(advice: Recommendation) -> Iterator[Element]:
    results = [result for standing in advice.standings for result in standing.results]
    yield Heading(f"{advice.scope}, {advice.best.case.layer} layer")
    yield classes(advice, (P99, CPU, FLOOR))
    yield Gallery([_bars(advice)] if advice.standings[1:] else [])
    if names.varying(results, ["cpus"]):
        yield _heat(results)


def classes(advice: Recommendation, others: Sequence[Figure]) -> Table:
    standings, best = advice.standings, advice.best

    def middle(figure: Figure) -> Column:
        def cell(standing: Standing) -> str | None:
            known = [value for each in standing.results if (value := figure.of(each))]
            thin = any(doubts.thin(each, figure) for each in standing.results)
            return figure.unit.format(statistics.median(known)) + THIN * thin if known else None

        return column(tables.head(figure, best), standings, cell, figure is not best.headline)

    def against(standing: Standing) -> str:
        factor = (standing.headline / standings[0].headline) ** (1 if by_latency(best.case) else -1)
        return (
            "best" if standing is standings[0] else "level" if standing.level else f"{factor:.2f} ×"
        )

    def nodes(result: Result) -> str | None:
        parts = result.memory_pages.values() if result.case.memory else ()
        found = {int(node) for shares in parts for node in shares or () if node.isdecimal()}
        return f"node {format_cpu_list(found)}" if found else None

    firsts = [standing.results[0] for standing in standings]
    naming = [
        column("placement", firsts, recommend.class_name),
        column("best CPUs", firsts, lambda r: names.words(r, ["cpus"])[0].removeprefix("CPUs ")),
        column("wait", firsts, lambda result: result.case.wait),
    ]
    figures = [
        middle(best.headline),
        column("time", standings, against),
        *map(middle, others),
        column("pairs", standings, lambda standing: f"{len(standing.results):,}"),
        column("pages on", firsts, nodes),
    ]
    met = dict.fromkeys(each.placement or "" for each in firsts)
    notes = [f"{name} is {_MEANINGS[name]}." for name in met if name in _MEANINGS]
    notes += ["Each figure is the median over the pairs of CPUs of that kind."]
    notes += ["Level means that it cannot be told from the best."] * (not advice.clear)
    return tables.table(naming, figures, notes=notes)


def _bars(advice: Recommendation) -> Bars:
    figure, scale = advice.best.headline, max(each.headline for each in advice.standings)
    bars = [
        Bar(
            each.name,
            [Piece("best" if each.level else "other", each.headline / scale)],
            names.amount(figure, each.headline),
        )
        for each in advice.standings
    ]
    caption = f"{'Shorter' if figure.lower_is_better else 'Longer'} is better."
    return Bars("By class of placement", caption, bars)


def _heat(results: Sequence[Result]) -> Heat:
    """Where a cell has several results, as on a large machine, it shows their median."""
    figure, heads, places = results[0].headline, [], []
    for end in (0, 1):
        cpus = sorted({result.cpus[end] for result in results}, key=lambda cpu: cpu or 0)
        step = math.ceil(len(cpus) / _MOST_CELLS)
        heads.append(["peer" if cpu is None else str(cpu) for cpu in cpus[::step]])
        places.append({cpu: place // step for place, cpu in enumerate(cpus)})
    found: dict[tuple[int, int], list[float]] = {}
    for result in results:
        cell = places[0][result.cpus[0]], places[1][result.cpus[1]]
        found.setdefault(cell, []).append(ranking.headline(result))
    values = {cell: statistics.median(each) for cell, each in found.items()}
    # Ends that share a CPU are so slow that they would take the whole scale for themselves.
    apart = [ranking.headline(each) for each in results if each.placement != "same-cpu"]
    scaled = sorted(apart if apart[2:] else values.values(), reverse=not figure.lower_is_better)
    best, sign = scaled[0], 1 if figure.lower_is_better else -1
    span = max(abs(math.log(scaled[-1] / best)), math.log(_LEAST_SPAN))
    cells = {
        cell: (figure.unit.format(value), min(max(sign * math.log(value / best) / span, 0), 1))
        for cell, value in values.items()
    }
    ends = names.amount(figure, best), names.amount(figure, best * math.exp(sign * span))
    caption = f"{tables.head(figure, results[0])} of each pair: client CPU down, server CPU across."
    return Heat("Placement heat map", caption, heads[0], heads[1], cells, ends)
