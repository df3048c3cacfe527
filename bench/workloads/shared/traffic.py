"""How long workers and servers need to exchange a model, by arithmetic. The rules are BytePS's."""

from dataclasses import dataclass

from lanebench.units import format_bandwidth


@dataclass(frozen=True)
class Traffic:
    """The time for every worker to push and pull the whole model once."""

    dedicated_s: float | None
    colocated_s: float
    optimal_s: float
    allreduce_s: float
    server_instances: int


def cluster(
    workers: int, servers: int, model_bytes: int, link_bytes_per_s: float, transport: str = "tcp"
) -> Traffic:
    # Past one server for each worker, the workers' own links are the limit.
    n, k = workers, min(servers, workers)
    once_s = model_bytes / link_bytes_per_s
    ring_s = 2 * (n - 1) * once_s / n
    link_gbits = 8 * link_bytes_per_s / 1e9
    return Traffic(
        dedicated_s=n * once_s / k if k else None,
        colocated_s=ring_s,
        allreduce_s=ring_s,
        optimal_s=2 * n * (n - 1) * once_s / (n * n + k * n - 2 * k) if n > 1 else 0.0,
        server_instances=1 if transport == "rdma" or link_gbits < 25 else 1 + int(link_gbits // 20),
    )


def cluster_warnings(workers: int, servers: int, link_bytes_per_s: float) -> list[str]:
    if workers == 1 or not 0 < servers < workers:
        return []
    return [
        f"the servers have less bandwidth than the workers "
        f"({format_bandwidth(servers * link_bytes_per_s)} against "
        f"{format_bandwidth(workers * link_bytes_per_s)}), so on their own they give "
        f"{servers / workers:.3g} of the full rate. Use {workers:,} servers, or add one beside "
        f"each worker."
    ]


def cluster_advice(workers: int, servers: int, estimate: Traffic) -> list[str]:
    if workers == 1:
        return ["One worker needs no server."]
    advice = []
    if servers > workers:
        advice.append(f"Servers beyond {workers:,} add nothing: the workers' links are the limit.")
    if servers < workers:
        advice.append("Reach a server beside a worker through shared memory, not the NIC.")
    if servers and estimate.server_instances > 1:
        count = estimate.server_instances
        advice.append(f"Open {count:,} TCP connections to each server machine to fill its link.")
    return advice
