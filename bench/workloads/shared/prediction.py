"""What a cluster's links should allow, set beside what was measured."""

from collections.abc import Callable, Iterator

from lanebench.bench.engine.record.types import ClusterFacts, Notice, Result
from lanebench.bench.workloads.shared import traffic
from lanebench.units import format_bandwidth

#: A collective that beats the prediction by this factor cannot have used the link alone.
_BEYOND_LINK = 1.2


def add_prediction(
    result: Result, op_bytes: int, ways: int, step_s: Callable[[float], float] | None = None
) -> None:
    """An operation moves `op_bytes` in one direction, or in both if `ways` is 2.

    If it also computes, `step_s` gives its time from the bytes a second that the links allow.
    """
    if not (cluster := result.cluster) or not cluster.step_s:
        return
    if not (link_bytes_per_s := cluster.link_bytes_per_s):
        cluster.prediction_note = "give --link-bandwidth for a prediction"
        return
    counts = cluster.workers, cluster.servers
    times = traffic.cluster(*counts, op_bytes, link_bytes_per_s)
    served_s = times.colocated_s * ways / 2 if cluster.colocate else times.dedicated_s
    if not (predicted_s := served_s if cluster.servers else times.allreduce_s):
        cluster.prediction_note = "one worker beside its server uses no link"
        return
    if step_s:
        predicted_s = step_s(op_bytes / predicted_s)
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
    texts = traffic.cluster_warnings(*counts, link_bytes_per_s)
    result.warnings += [Notice("few_servers", text) for text in texts]


def prediction_lines(cluster: ClusterFacts, predicted: str) -> Iterator[tuple[str, str]]:
    """The tagged lines of a report. `predicted` is the prediction in the workload's own unit."""
    note = cluster.prediction_note
    if cluster.predicted_bytes_per_s:
        link = format_bandwidth(cluster.link_bytes_per_s or 0)
        yield "predicted", f"{predicted}, from a {cluster.link_source} link of {link}"
        ratio = f"{cluster.measured_over_predicted or 0:.2f}"
        yield "measured", f"{ratio} of the prediction" + f"; {note}" * bool(note)
    elif note:
        yield "predicted", f"none: {note}"
