"""What a cluster adds to a result: its links, and each rank's figures."""

from collections.abc import Iterator

from lanebench.bench.engine.case import COLOCATE, CONNECTIONS, SERVERS, WORKERS, Case
from lanebench.bench.engine.plan import cluster as sites
from lanebench.bench.engine.plan.layout import WORKER
from lanebench.bench.engine.record.figures import BYTES, LATENCIES, Figures, Totals
from lanebench.bench.engine.record.results import Tally, middle_of
from lanebench.bench.engine.record.stages import own_stages
from lanebench.bench.engine.record.types import (
    ClusterFacts,
    ClusterLink,
    ClusterRank,
    Result,
)
from lanebench.bench.engine.run.protocol import total
from lanebench.bench.engine.workload import spec_of


def describe(site: sites.ClusterSite, case: Case) -> ClusterFacts:
    layout, asked = site.layout, site.given.many(Case.transport, sites.AUTO)
    own = layout.ends if case.get(SERVERS) and not case[COLOCATE] else layout.workers
    return ClusterFacts(
        workers=case[WORKERS],
        servers=case.get(SERVERS) or 0,
        colocate=bool(case.get(COLOCATE)),
        connections=case.get(CONNECTIONS) or 1,
        nodes=list(map(layout.host_name, range(len(layout.offers)))),
        transport=case.transport if case.transport in asked or not case.lanes else sites.AUTO,
        ipc=site.ipc,
        shares_hosts=len({layout.offers[end.rank].host for end in own}) < len(own),
        links=[
            ClusterLink(
                link.client,
                link.server,
                link.lane,
                link.connections,
                layout.same_host(layout.workers[link.client], layout.servers[link.server]),
            )
            for link in site.cast(case).links
        ],
    )


def add_ranks(site: sites.ClusterSite, result: Result, tally: Tally) -> None:
    assert result.cluster and result.ops_per_s
    cluster = result.cluster
    cluster.goodput_bytes_per_s = result.bytes_per_s
    cluster.step_s = cluster.workers / result.ops_per_s
    cluster.ranks = list(_ranks(site, tally))
    # Steps keep every rank at one rate, so there the slowest is the one that waits least.
    workers = [each for each in cluster.ranks if each.role == WORKER]
    if cluster.ranks and spec_of(result.case).in_lockstep:
        cluster.slowest_rank = max(cluster.ranks, key=lambda each: each.busy_share).rank
    elif workers:
        cluster.slowest_rank = min(workers, key=lambda each: each.bytes_per_s).rank


def _ranks(site: sites.ClusterSite, tally: Tally) -> Iterator[ClusterRank]:
    """From the trial with the median rate."""
    part, layout, reports = middle_of(tally.headline_parts()), site.layout, tally.last.reports
    if not part.stamped:
        return
    for end in layout.ends:
        figures = Figures()
        if end.role == WORKER:
            timed, stamped = part.clients[end.index], part.stamped.clients[end.index]
            counts = timed.ops, timed.keys, timed.bytes
            own = Totals(part.totals.case, *counts, timed.window_ns / 1e9, 0, timed.latency)
            for figure in (*LATENCIES, BYTES):
                figure.put(figures, figure.measure and figure.measure(own))
            report, ops, absent = reports[len(layout.servers) + end.index], stamped.ops, ["serve"]
        else:
            moved_bytes = total(part.clients).server_bytes.get(end.index, 0)
            figures.bytes_per_s = moved_bytes / part.totals.window_s
            stamped, report = part.stamped.servers[end.index], reports[end.index]
            ops, absent = part.stamped.asked.ops, []
        waited_ns = stamped.spent_ns.get("wait", 0) + stamped.spent_ns.get("slot", 0)
        yield ClusterRank(
            rank=end.rank,
            role=end.role,
            index=end.index,
            host=layout.offers[end.rank].name,
            cpus=report.cpus,
            bytes_per_s=figures.bytes_per_s or 0,
            latency_ns=figures.latency_ns if end.role == WORKER else None,
            stages_ns=own_stages(stamped, ops, [*absent, "codec", "device"]),
            busy_share=1 - waited_ns / max(sum(stamped.spent_ns.values()), 1),
            rss_bytes=report.peak_rss_bytes or 0,
            lanes=report.lanes,
        )
