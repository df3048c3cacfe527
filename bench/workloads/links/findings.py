"""A cluster's links: a matrix and a heat map for the rate, and for the round trip."""

import math
from collections.abc import Iterator

from lanebench.bench.engine.analysis import names, wording
from lanebench.bench.engine.analysis.elements import (
    ABSENT,
    BROKEN,
    Column,
    Element,
    Gallery,
    Heading,
    Heat,
    Line,
    Lines,
    Table,
)
from lanebench.bench.engine.analysis.scope import Scope, counted
from lanebench.bench.engine.record.figures import BYTES, P50, Figure
from lanebench.bench.engine.record.types import ClusterFacts, Record, Result
from lanebench.bench.workloads.links import suspects as links
from lanebench.bench.workloads.links.pairs import ClusterPair, pairs_of, suspects_of
from lanebench.bench.workloads.links.workload import ROUND_TRIP_BYTES
from lanebench.units import format_link_rate

#: More ranks than this do not fit a terminal as figures, nor more cells than that as shades.
_MOST_WRITTEN, _MOST_CELLS = 11, 64
_MOST_CAUSES = 12
#: The shades span this factor from the usual figure, so that noise does not look like structure.
_SPAN = {BYTES: 1 / links.SLOW_SHARE**3, P50: links.LATE_FACTOR**2}
_DEAD = "dead"


class Findings(wording.Findings):
    def terms(self, result: Result) -> wording.Terms:
        rate = format_link_rate(result.bytes_per_s or 0)
        return wording.Terms(headline=f"{rate} on its slowest link")

    def answers(self, record: Record) -> Iterator[Line]:
        measured = [each for each in record.results if each.ok and pairs_of(each.cluster)]
        for result in measured:
            assert result.cluster
            for text in links.sentences(result.cluster, Scope(measured).name(result)):
                yield Line(text, "bad" if suspects_of(result.cluster) else "good")

    def notes(self, scope: Scope) -> Iterator[str]:
        yield "Each figure is the worst of any link. Latency is that of a small round trip."

    def elements(self, scope: Scope, result: Result) -> Iterator[Element]:
        if result.cluster and pairs_of(result.cluster):
            yield from _elements(scope, result, result.cluster)

    def breach(self, result: Result, figure: Figure) -> Iterator[str]:
        if result.cluster:
            yield from links.breach(result.cluster, figure)


def _elements(scope: Scope, result: Result, cluster: ClusterFacts) -> Iterator[Element]:
    again = sum(each.measured > len(result.trials) for each in pairs_of(cluster))
    yield Heading(
        f"{counted(len(pairs_of(cluster)), 'link')} over {scope.name(result)}",
        "The sender's rank is down, and the receiver's across."
        + f" {again:,} stood out at first, and were measured again." * bool(again),
    )
    titles = {
        BYTES: f"Stream of {names.workload_size(result)}",
        P50: f"Round trip of {ROUND_TRIP_BYTES} B (p50)",
    }
    for figure, title in titles.items():
        if cluster.workers <= _MOST_WRITTEN:
            yield _matrix(cluster, figure, title)
            yield Gallery([_heat(cluster, figure, title)])
        else:
            yield _heat(cluster, figure, title)
    dead = [each for each in pairs_of(cluster) if not each.ok]
    causes = [
        Line(f"{each.status}: {each.message}", "bad", " to ".join(map(str, each.ranks)))
        for each in dead[:_MOST_CAUSES]
    ]
    more = Line(f"links.csv has the causes of all {len(dead):,}.", "quiet")
    yield Lines(causes + [more] * (len(dead) > len(causes)))


def _matrix(cluster: ClusterFacts, figure: Figure, title: str) -> Table:
    """In one unit: that of the smallest figure."""
    least = min((value for each in pairs_of(cluster) if (value := figure.of(each))), default=1)
    number, unit = figure.unit.format(least).split()
    scale = 1000 ** round(math.log(least / float(number), 1000))
    named = {tuple(each.ranks) for each in links.blamed(cluster, figure)}

    def cell(pair: ClusterPair) -> str:
        value = (figure.of(pair) or 0) / scale
        digits = f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f}"
        return digits + BROKEN * (pair.ranks in named) if pair.ok else _DEAD + BROKEN

    cells, ranks = {each.ranks: cell(each) for each in pairs_of(cluster)}, range(cluster.workers)
    return Table(
        [Column("rank", list(map(str, ranks)))],
        [Column(str(to), [cells.get((rank, to), ABSENT) for rank in ranks]) for to in ranks],
        title=f"{title}, in {unit}",
        note=f"{BROKEN} Stands out." * any(BROKEN in each for each in cells.values()),
    )


def _heat(cluster: ClusterFacts, figure: Figure, title: str) -> Heat:
    """Each link is shaded against its like. Where a cell has several, it shows the worst."""
    usual, span = links.usual(pairs_of(cluster), figure), _SPAN[figure]
    step, sign = math.ceil(cluster.workers / _MOST_CELLS), 1 if figure.lower_is_better else -1
    cells: dict[tuple[int, int], tuple[str, float]] = {}
    for pair in pairs_of(cluster):
        cell, place = (_DEAD, 1.0), (pair.ranks[0] // step, pair.ranks[1] // step)
        if value := figure.of(pair):
            shade = sign * math.log(value / usual[pair.kind], span)
            cell = figure.unit.format(value), min(max(shade, 0), 1)
        cells[place] = max(cells.get(place, cell), cell, key=lambda each: each[1])
    heads = list(map(str, range(0, cluster.workers, step)))
    ends = f"usual ({' or '.join(map(figure.unit.format, usual.values()))})", f"{span:.2g} × worse"
    return Heat(title, f"{title}: sender down, receiver across.", heads, heads, cells, ends)
