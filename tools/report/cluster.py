"""A cluster's case: its totals, its prediction, and its ranks."""

import functools
from collections import Counter
from collections.abc import Iterator

from lanebench.bench.engine.analysis import doubts
from lanebench.bench.engine.analysis.elements import (
    THIN,
    Element,
    Heading,
    Line,
    Lines,
    Table,
    column,
)
from lanebench.bench.engine.analysis.scope import Scope, counted, servers_of
from lanebench.bench.engine.analysis.wording import findings_of, terms_of
from lanebench.bench.engine.record.figures import MAX, P50, P99, STAGES
from lanebench.bench.engine.record.types import ClusterFacts, ClusterRank, Result
from lanebench.tools.report import tables
from lanebench.units import format_count, format_link_rate, format_time


def elements(scope: Scope, result: Result, cluster: ClusterFacts) -> Iterator[Element]:
    servers = f" and {servers_of(cluster)}" * bool(cluster.servers)
    lanes = Counter((link.lane, link.connections) for link in cluster.links)
    links = [
        counted(count, f"{lane} link") + f" of {connections} connections" * (connections > 1)
        for (lane, connections), count in lanes.items()
    ]
    title = f"{counted(cluster.workers, 'worker')}{servers} over {scope.name(result)}"
    yield Heading(title, ", ".join(links))
    yield Lines([Line(text, tag=tag) for tag, text in _totals(result, cluster)])
    if cluster.ranks:
        yield _ranks(result, cluster)


def _totals(result: Result, cluster: ClusterFacts) -> Iterator[tuple[str, str]]:
    keys = f", {format_count(result.keys_per_s)} keys/s" if result.keys_per_s else ""
    goodput = format_link_rate(cluster.goodput_bytes_per_s or result.bytes_per_s or 0)
    yield "goodput", f"{goodput}{keys}, counting each byte one way"
    yield from findings_of(result).totals(result)
    times = [
        f"{each.name} {format_time(time_ns)}" + " (too few operations)" * doubts.thin(result, each)
        for each in (P50, P99, MAX)
        if (time_ns := each.of(result))
    ]
    yield terms_of(result).operation, ", ".join(times)
    for rank in cluster.ranks:
        if rank.rank == cluster.slowest_rank:
            yield "slowest", f"rank {rank.rank} on {rank.host}"


def _ranks(result: Result, cluster: ClusterFacts) -> Table:
    ranks, thin = cluster.ranks, doubts.thin(result, P99, share=1 / max(cluster.workers, 1))

    def stage(name: str, rank: ClusterRank) -> str | None:
        return tables.time(rank.stages_ns.known().get(name))

    naming = [
        column("rank", ranks, lambda each: str(each.rank)),
        column("role", ranks, lambda each: f"{each.role} {each.index}"),
        column("host", ranks, lambda each: each.host),
    ]
    figures = [
        column("rate", ranks, lambda each: format_link_rate(each.bytes_per_s)),
        column("p99", ranks, lambda r: (p99 := tables.time(P99.of(r))) and p99 + THIN * thin),
        *(column(name, ranks, functools.partial(stage, name), 1) for name in STAGES),
        column("busy", ranks, lambda each: f"{each.busy_share:.0%}"),
    ]
    note = (
        "Stages here are a rank's own time for one worker's step or batch, and busy is the share "
        "that it does not spend waiting."
    )
    return tables.table(naming, figures, notes=[note])
