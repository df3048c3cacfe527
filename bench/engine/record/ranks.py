"""What a cluster adds to a result: its links, each rank's figures, and the prediction."""

from collections.abc import Iterator

from lanebench.bench.engine.case import COLOCATE, CONNECTIONS, SERVERS, WORKERS, Case
from lanebench.bench.engine.plan import cluster as sites
from lanebench.bench.engine.plan.layout import WORKER
from lanebench.bench.engine.record.figures import FIGURES, Figures, Totals
from lanebench.bench.engine.record.results import Tally, middle_of
from lanebench.bench.engine.record.stages import own_stages
from lanebench.bench.engine.record.types import (
    ClusterFacts,
    ClusterLink,
    ClusterRank,
    Notice,
    Result,
)
from lanebench.bench.engine.run.protocol import total
from lanebench.bench.workloads.embeddings import estimate
from lanebench.bench.workloads.training import settings as training
from lanebench.bench.workloads.training.workload import MODEL_SIZE, PARTITION_SIZE

_BEYOND_LINK = 1.2


def describe(site: sites.ClusterSite, case: Case) -> ClusterFacts:
    layout, asked = site.layout, site.given.many(Case.transport, sites.AUTO)
    own = layout.ends if case.get(SERVERS) and not case[COLOCATE] else layout.workers
    return ClusterFacts(
        workers=case[WORKERS],
        servers=case.get(SERVERS) or 0,
        colocate=bool(case.get(COLOCATE)),
        connections=case.get(CONNECTIONS) or 1,
        nodes=list(map(layout.host_name, range(len(layout.offers)))),
        model_bytes=case.get(MODEL_SIZE),
        partition_bytes=case.get(PARTITION_SIZE),
        transport=case.transport if case.transport in asked or not case.lanes else sites.AUTO,
        ipc=site.ipc,
        shares_hosts=len({layout.offers[end.rank].host for end in own}) < len(own),
        compute_s=training.compute_s(case),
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
    cluster.algbw_bytes_per_s = result.algbw_bytes_per_s
    cluster.busbw_bytes_per_s = result.busbw_bytes_per_s
    if result.step_ns:
        cluster.step_s, cluster.unhidden_s = result.step_ns / 1e9, (result.unhidden_ns or 0) / 1e9
    cluster.ranks = list(_ranks(site, tally))
    # Steps keep every rank at one rate, so there the slowest is the one that waits least.
    workers = [each for each in cluster.ranks if each.role == WORKER]
    if cluster.ranks and cluster.model_bytes:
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
            own = Totals(
                timed.ops, timed.keys, timed.bytes, timed.window_ns / 1e9, 0, timed.latency
            )
            for figure in FIGURES.values():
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
            stages_ns=own_stages(stamped, ops, [*absent, "codec"]),
            busy_share=1 - waited_ns / max(sum(stamped.spent_ns.values()), 1),
            rss_bytes=report.peak_rss_bytes or 0,
            lanes=report.lanes,
        )


def add_prediction(result: Result, link: tuple[float, str] | None) -> None:
    """`link` is one link's bytes a second in each direction, and where that figure is from."""
    cluster = result.cluster
    assert cluster and cluster.step_s
    if link is None:
        cluster.prediction_note = "give --link-bandwidth for a prediction"
        return
    cluster.link_bytes_per_s, cluster.link_source = link
    op_bytes, counts = (
        cluster.model_bytes or result.case.size_bytes,
        (cluster.workers, cluster.servers),
    )
    times = estimate.cluster(*counts, op_bytes, link[0])
    # Beside a server, a worker's link carries both pushes and sums; a table's rows go one way.
    colocated_s = times.colocated_s / (1 if cluster.model_bytes else 2)
    served_s = colocated_s if cluster.colocate else times.dedicated_s
    if not (predicted_s := served_s if cluster.servers else times.allreduce_s):
        cluster.prediction_note = "one worker beside its server uses no link"
        return
    if layers := training.layers_of(result.case):
        first = result.case[training.SCHEDULE] == "priority"
        predicted_s = estimate.training_step_s(layers, op_bytes / predicted_s, first)
    cluster.predicted_step_s = predicted_s
    cluster.predicted_bytes_per_s = cluster.workers * op_bytes / predicted_s
    cluster.measured_over_predicted = predicted_s / cluster.step_s
    if cluster.shares_hosts:
        cluster.prediction_note = "it assumes a host and a link for each, and here they share hosts"
    elif not cluster.servers and cluster.measured_over_predicted > _BEYOND_LINK:
        text = (
            f"{result.case.transport} was faster than the link allows, so it may have taken "
            "another path, such as shared memory or another network. Its own settings choose."
        )
        result.warnings.append(Notice("other_path", text))
    texts = estimate.cluster_warnings(*counts, link[0])
    result.warnings += [Notice("few_servers", text) for text in texts]
