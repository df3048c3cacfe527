"""A cluster's case: its totals, its prediction, and its ranks."""

import functools
from collections import Counter
from collections.abc import Iterator

from lanebench.bench.engine.analysis import doubts, names
from lanebench.bench.engine.analysis.elements import THIN, Element, Heading, Line, Lines, Table
from lanebench.bench.engine.analysis.scope import Scope, counted
from lanebench.bench.engine.record.figures import MAX, P50, P99, STAGES
from lanebench.bench.engine.record.types import ClusterFacts, ClusterRank, Result
from lanebench.bench.workloads.training import findings as collectives
from lanebench.tools.report import tables
from lanebench.units import format_bandwidth, format_count, format_time


def elements(scope: Scope, result: Result, cluster: ClusterFacts) -> Iterator[Element]:
    servers = f" and {collectives.servers_of(cluster)}" * bool(cluster.servers)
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


def _rate(bytes_per_s: float) -> str:
    return f"{format_bandwidth(bytes_per_s)} ({bytes_per_s * 8 / 1e9:.3g} Gb/s)"


def _totals(result: Result, cluster: ClusterFacts) -> Iterator[tuple[str, str]]:
    keys = f", {format_count(result.keys_per_s)} keys/s" if result.keys_per_s else ""
    goodput = _rate(cluster.goodput_bytes_per_s or result.bytes_per_s or 0)
    yield "goodput", f"{goodput}{keys}, counting each byte one way"
    if algbw := cluster.algbw_bytes_per_s:
        yield "algbw", _rate(algbw)
    if busbw := cluster.busbw_bytes_per_s:
        yield "busbw", _rate(busbw)
    if cluster.unhidden_s is not None:
        compute, unhidden = (
            format_time((it or 0) * 1e9) for it in (cluster.compute_s, cluster.unhidden_s)
        )
        yield "compute", f"{compute} of a step, which leaves {unhidden} of communication unhidden"
    note = cluster.prediction_note
    if predicted := cluster.predicted_bytes_per_s:
        link = f"a {cluster.link_source} link of {format_bandwidth(cluster.link_bytes_per_s or 0)}"
        step = f"a step of {format_time((cluster.predicted_step_s or 0) * 1e9)}"
        yield "predicted", f"{step if result.step_ns else _rate(predicted)}, from {link}"
        ratio = names.ratio(cluster.measured_over_predicted or 0)
        yield "measured", f"{ratio} of the prediction" + f"; {note}" * bool(note)
    elif note:
        yield "predicted", f"none: {note}"
    times = [
        f"{each.name} {format_time(time_ns)}" + " (too few operations)" * doubts.thin(result, each)
        for each in (P50, P99, MAX)
        if (time_ns := each.of(result))
    ]
    yield "step" if cluster.model_bytes else "batch", ", ".join(times)
    for rank in cluster.ranks:
        if rank.rank == cluster.slowest_rank:
            yield "slowest", f"rank {rank.rank} on {rank.host}"


def _ranks(result: Result, cluster: ClusterFacts) -> Table:
    ranks, thin = cluster.ranks, doubts.thin(result, P99, share=1 / max(cluster.workers, 1))

    def stage(name: str, rank: ClusterRank) -> str | None:
        return tables.time(rank.stages_ns.known().get(name))

    naming = [
        tables.column("rank", ranks, lambda each: str(each.rank)),
        tables.column("role", ranks, lambda each: f"{each.role} {each.index}"),
        tables.column("host", ranks, lambda each: each.host),
    ]
    figures = [
        tables.column("rate", ranks, lambda each: format_bandwidth(each.bytes_per_s)),
        tables.column(
            "p99", ranks, lambda r: (p99 := tables.time(P99.of(r))) and p99 + THIN * thin
        ),
        *(tables.column(name, ranks, functools.partial(stage, name), 1) for name in STAGES),
        tables.column("busy", ranks, lambda each: f"{each.busy_share:.0%}"),
    ]
    note = (
        "Stages here are a rank's own time for one worker's step or batch, and busy is the share "
        "that it does not spend waiting."
    )
    return tables.table(naming, figures, notes=[note])
