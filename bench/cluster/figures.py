"""From what the ends report to a result of the record. Only lengths of time cross hosts."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from lanebench.bench import estimate, results, stages
from lanebench.bench.cluster.layout import WORKER, End, Layout
from lanebench.bench.cluster.plan import ClusterCase, Plan
from lanebench.bench.cluster.wiring import Wiring
from lanebench.bench.histogram import Histogram
from lanebench.bench.results import Result, Trial
from lanebench.bench.workloads.base import Warnings
from lanebench.errors import CorruptError
from lanebench.transports.wire import Frame

Reports = Mapping[End, Frame]

_STAGE_KEYS = ("stages_ns", "server_stages_ns")
_PREDICTED = ("predicted_step_s", "predicted_bytes_per_s", "measured_over_predicted")


@dataclass(frozen=True)
class Bandwidth:
    """Of one link, in each direction."""

    bytes_per_s: float
    #: "given" or "measured".
    source: str


def blank(plan: Plan, layout: Layout, wiring: Wiring, emulated: bool) -> Result:
    job, sides = wiring.job, (layout.workers, layout.servers)
    cpus = [tuple(layout.cpus[end] for end in side if end in layout.cpus) for side in sides]
    case = replace(
        job.case, transport="+".join(wiring.lanes), client_cpus=cpus[0], server_cpus=cpus[1]
    )
    if "rdma" in wiring.lanes:
        case = replace(case, verb=case.verb or "write", qps=case.qps or 1)
    settings = {
        "workers": job.workers,
        "servers": job.servers,
        "colocate": plan.colocate,
        "connections": job.connections,
        "model_bytes": job.model_bytes,
    }
    links = [
        {
            "worker": link.worker.index,
            "server": link.server.index,
            "lane": link.lane,
            "connections": link.connections,
            "same_host": layout.same_host(link.worker, link.server),
        }
        for link in wiring.links
    ]
    figures = ("goodput_bytes_per_s", "step_s", "slowest_rank", "link_bytes_per_s", *_PREDICTED)
    cluster = settings | {
        "partition_bytes": case.size_bytes if job.model_bytes else None,
        "transport": job.case.transport,
        "ipc": plan.ipc,
        "links": links,
        "ranks": [],
        **dict.fromkeys(figures),
    }
    remote = not all(link["same_host"] for link in links)
    base = results.blank(case, "remote", emulated) | settings | {"cluster": cluster}
    return base if remote else base | {"placement": None}


def _side(reports: Reports, workers: bool) -> list[Frame]:
    return [report for end, report in reports.items() if (end.role == WORKER) == workers]


def _passes(reports: Sequence[Frame], trial: int, name: str) -> list[Frame]:
    return [report["trials"][trial][name] for report in reports]


def _total(measurements: Sequence[Frame], key: str) -> int:
    return sum(measurement[key] for measurement in measurements)


def _stages(
    wiring: Wiring, workers: Sequence[Frame], servers: Sequence[Frame], ops: int, clock_ns: float
) -> Result:
    """Each end's own time. The ends always overlap, so they are split as a stream's are."""
    lane = "tcp" if "tcp" in wiring.lanes else wiring.lanes[-1]
    case = replace(wiring.job.case, workload="stream", transport=lane)
    split = stages.split(case, workers, servers, ops, (clock_ns, clock_ns), None)
    split["stage_notes"]["wire"] = "the ends overlap, so time on the wire is in slot and sync"
    return split


def _trial(wiring: Wiring, reports: Reports, index: int) -> Trial:
    job, workers, servers = wiring.job, _side(reports, True), _side(reports, False)
    headline, stamped = (_passes(workers, index, name) for name in ("headline", "stamped"))
    served, served_stamped = (_passes(servers, index, name) for name in ("headline", "stamped"))
    for asked, answered in ((headline, served), (stamped, served_stamped)):
        if (sent := _total(asked, "requests")) != (seen := _total(answered, "requests")):
            raise CorruptError(
                f"the workers sent {sent} requests, and the servers saw {seen}.",
                "A transport lost or repeated messages; do not trust these lanes.",
            )
    ops, stamped_ops = _total(headline, "ops"), _total(stamped, "ops")
    # The workers start together, so the longest window holds all the work.
    window_s = max(each["window_ns"] for each in headline) / 1e9
    histogram = Histogram.merge(Histogram.from_json(each["histogram"]) for each in headline)
    gap_ns = _total(stamped, "window_ns") / stamped_ops - _total(headline, "window_ns") / ops
    figures = {
        "ops": ops,
        "window_s": window_s,
        "latency_ns": histogram.summary(),
        "ops_per_s": ops / window_s,
        "bytes_per_s": ops * job.op_bytes / window_s,
        "keys_per_s": ops * job.case.batch / window_s if job.case.batch else None,
        "cpu_ns_per_op": _total([*headline, *served], "cpu_ns") / ops,
        "floor_ns": None,
        "floor_moved": False,
        "stamp_gap_ns": gap_ns,
        **_stages(wiring, stamped, served_stamped, stamped_ops, workers[0]["clock_cost_ns"]),
    }
    details = {
        "emulated": any(report["emulated"] for report in reports.values()),
        "stage_notes": figures.pop("stage_notes"),
        **servers[0]["facts"],
    }
    warnings = [(code, text) for report in reports.values() for code, text in report["warnings"]]
    return Trial(figures, histogram, details, warnings)


def _rank(
    layout: Layout, wiring: Wiring, reports: Reports, end: End, trials: list[Trial]
) -> Result:
    job, report = wiring.job, reports[end]
    headline = [trial["headline"] for trial in report["trials"]]
    stamped = [trial["stamped"] for trial in report["trials"]]
    if end.role == WORKER:
        rates = [each["ops"] * job.op_bytes / each["window_ns"] * 1e9 for each in headline]
        ops = _total(stamped, "ops")
    else:
        workers = _side(reports, True)
        rates = [
            sum(each["server_bytes"][end.index] for each in _passes(workers, index, "headline"))
            / trial.figures["window_s"]
            for index, trial in enumerate(trials)
        ]
        ops = sum(trial["stamped"]["ops"] for each in workers for trial in each["trials"])
    split = _stages(wiring, stamped, stamped, ops, report["clock_cost_ns"])
    own = split[_STAGE_KEYS[end.role != WORKER]]
    waited_ns = sum(each["spent_ns"][stage] for each in stamped for stage in ("wait", "slot"))
    latency = Histogram.merge(
        Histogram.from_json(each["histogram"]) for each in headline if "histogram" in each
    )
    return {
        "rank": end.rank,
        "role": end.role,
        "index": end.index,
        "host": layout.offers[end.rank].name,
        "cpus": report["cpus"],
        "bytes_per_s": statistics.median(rates),
        "latency_ns": latency.summary(),
        "stages_ns": own,
        "busy_share": 1 - waited_ns / sum(sum(each["spent_ns"].values()) for each in stamped),
        "rss_bytes": report["rss_bytes"],
        "lanes": report["lanes"],
    }


def _slowest(job: ClusterCase, ranks: Sequence[Result]) -> int:
    """Steps keep every rank at one rate, so there it is the one that waits least for the rest."""
    if job.model_bytes:
        return int(max(ranks, key=lambda each: each["busy_share"])["rank"])
    workers = (each for each in ranks if each["role"] == WORKER)
    return int(min(workers, key=lambda each: each["bytes_per_s"])["rank"])


def _predict(
    plan: Plan, layout: Layout, job: ClusterCase, link: Bandwidth | None, step_s: float
) -> tuple[Result, Warnings]:
    if link is None:
        return {"prediction_note": "give --link-bandwidth for a prediction"}, []
    times = estimate.cluster(job.workers, job.servers, job.op_bytes, link.bytes_per_s)
    # Beside a server, a worker's link carries both pushes and sums; a table's rows go one way.
    predicted_s = times.colocated_s / (1 if job.model_bytes else 2)
    if not plan.colocate:
        predicted_s = times.dedicated_s or 0
    found: Result = {"link_bytes_per_s": link.bytes_per_s, "link_source": link.source}
    if not predicted_s:
        return found | {"prediction_note": "one worker beside its server uses no link"}, []
    values = (predicted_s, job.workers * job.op_bytes / predicted_s, predicted_s / step_s)
    found |= dict(zip(_PREDICTED, values, strict=True))
    if len({offer.host for offer in layout.offers}) < job.workers + job.servers * (
        not plan.colocate
    ):
        found["prediction_note"] = (
            "it assumes a host and a link for each, and here they share hosts"
        )
    texts = estimate.cluster_warnings(job.workers, job.servers, link.bytes_per_s)
    return found, [("few_servers", text) for text in texts]


def bytes_per_s(wiring: Wiring, reports: Reports) -> float:
    return float(_trial(wiring, reports, 0).figures["bytes_per_s"])


def conclude(
    base: Result,
    plan: Plan,
    layout: Layout,
    wiring: Wiring,
    reports: Reports,
    link: Bandwidth | None,
) -> Result:
    job = wiring.job
    trials = [_trial(wiring, reports, index) for index in range(job.case.repeat)]
    step_s = job.workers / statistics.median(trial.figures["ops_per_s"] for trial in trials)
    prediction, warnings = _predict(plan, layout, job, link, step_s)
    result = results.combine(base, trials, [], [*wiring.warnings, *warnings])
    ranks = [_rank(layout, wiring, reports, end, trials) for end in layout.ends]
    result["cluster"] = base["cluster"] | {
        "goodput_bytes_per_s": result["bytes_per_s"],
        "step_s": step_s,
        "ranks": ranks,
        "slowest_rank": _slowest(job, ranks),
        **prediction,
    }
    return result
