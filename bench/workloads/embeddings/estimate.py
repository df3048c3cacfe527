"""Ceilings from arithmetic alone: embedding gathers, table capacity and parameter-server traffic.

The gather and table formulas are MLSys·im's, and the cluster rules are BytePS's.
"""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from lanebench.bench.workloads.embeddings.tables import CRITEO
from lanebench.errors import UsageError
from lanebench.units import format_bandwidth

if TYPE_CHECKING:  # --help lists HARDWARE, and must not wait for the catalogue
    from lanebench.bench.engine.record.types import Record, Result

GB = 10**9
CRITEO_FEATURES, CRITEO_ROWS = len(CRITEO), sum(CRITEO)


@dataclass(frozen=True)
class Hardware:
    capacity_bytes: int | None = None
    memory_bytes_per_s: float | None = None
    link_bytes_per_s: float | None = None


HARDWARE = {
    "V100": Hardware(32 * GB, 900 * GB, 15.75 * GB),
    "A100": Hardware(80 * GB, 2039 * GB, 32 * GB),
    "H100": Hardware(80 * GB, 3350 * GB, 64 * GB),
    "H200": Hardware(141 * GB, 4800 * GB, 64 * GB),
    "B200": Hardware(180 * GB, 8000 * GB, 64 * GB),
}


@dataclass(frozen=True)
class Gather:
    """One request's lookups and pairwise interaction. Rates are in requests per second."""

    features: int
    row_bytes: int
    request_bytes: int
    vectors: int
    pairs: int
    interaction_macs: int
    intensity: float
    device_rate: float | None
    host_rate: float | None
    bandwidth_ratio: float | None


@dataclass(frozen=True)
class Table:
    row_bytes: int
    table_bytes: int
    total_bytes: int
    labeled_share: float | None
    fits: bool | None


@dataclass(frozen=True)
class Traffic:
    """The time for every worker to push and pull the whole model once."""

    dedicated_s: float | None
    colocated_s: float
    optimal_s: float
    allreduce_s: float
    server_instances: int


@dataclass(frozen=True)
class Measured:
    """A measured lookup beside an estimate. With rows of another size it has no shares."""

    layer: str
    transport: str | None
    store: str | None
    loop: str | None
    wait: str | None
    depth: int | None
    batch: int | None
    dist: str | None
    rows: int | None
    accelerator: str | None
    pool_at: str | None
    prefetch: str | None
    value_size_bytes: int | None
    keys_per_s: float
    request_rate: float | None
    host_share: float | None
    device_share: float | None
    table_share: float | None
    #: Of a model's copy of its rows to the device, alone: in requests' bytes, and over `host_rate`.
    transfer_rate: float | None
    transfer_share: float | None
    #: The ceiling that it is under, if it used a device: "device_rate" or "host_rate".
    ceiling: str | None
    note: str


def gather(features: int, width: int, row_bytes: int, hardware: Hardware) -> Gather:
    request_bytes = features * row_bytes
    vectors = features + 1
    pairs = vectors * (vectors - 1) // 2
    memory, link = hardware.memory_bytes_per_s, hardware.link_bytes_per_s
    return Gather(
        features=features,
        row_bytes=row_bytes,
        request_bytes=request_bytes,
        vectors=vectors,
        pairs=pairs,
        interaction_macs=pairs * width,
        intensity=2 * pairs * width / request_bytes,
        device_rate=_ratio(memory, request_bytes),
        host_rate=_ratio(link, request_bytes),
        bandwidth_ratio=_ratio(memory, link),
    )


def table(rows: int, tables: int, row_bytes: int, hardware: Hardware) -> Table:
    total_bytes, capacity_bytes = rows * row_bytes * tables, hardware.capacity_bytes
    return Table(
        row_bytes=row_bytes,
        table_bytes=rows * row_bytes,
        total_bytes=total_bytes,
        labeled_share=_ratio(total_bytes, capacity_bytes),
        fits=None if capacity_bytes is None else total_bytes <= capacity_bytes,
    )


def cluster(
    workers: int, servers: int, model_bytes: int, link_bytes_per_s: float, transport: str = "tcp"
) -> Traffic:
    # Past one server for each worker, the workers' own links are the limit.
    n, k = workers, min(servers, workers)
    once_s = model_bytes / link_bytes_per_s
    ring_s = 2 * (n - 1) * once_s / n
    link_gbits = 8 * link_bytes_per_s / GB
    return Traffic(
        dedicated_s=n * once_s / k if k else None,
        colocated_s=ring_s,
        allreduce_s=ring_s,
        optimal_s=2 * n * (n - 1) * once_s / (n * n + k * n - 2 * k) if n > 1 else 0.0,
        server_instances=1 if transport == "rdma" or link_gbits < 25 else 1 + int(link_gbits // 20),
    )


def training_step_s(
    layers: Sequence[tuple[int, float, float]], bytes_per_s: float, priority: bool
) -> float:
    """Each layer is its bytes, forward time and backward time. Gradients are summed at this rate,
    one layer at a time; with `priority`, an earlier layer breaks in as soon as it is made."""
    left_s = [size_bytes / bytes_per_s for size_bytes, _, _ in layers]
    summed_s, waiting, now_s = [0.0] * len(layers), deque[int](), 0.0

    def send(until_s: float) -> None:
        at_s, end = now_s, -1 if priority else 0
        while waiting and (at_s := at_s + left_s[waiting[end]]) <= until_s:
            summed_s[waiting[end]] = at_s
            del waiting[end]
        if waiting:
            left_s[waiting[end]] = at_s - until_s

    for layer in reversed(range(len(layers))):
        send(now_s + layers[layer][2])
        now_s += layers[layer][2]
        waiting.append(layer)
    send(math.inf)
    for (_, forward_s, _), ready_s in zip(layers, summed_s, strict=True):
        now_s = max(now_s, ready_s) + forward_s
    return now_s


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


def against(record: "Record", estimate: Gather | Table) -> list[Measured]:
    """Each lookup that the record measured, beside the estimate."""
    lookups = [
        each
        for each in record.results
        if each.ok and each.case.workload == "lookup" and each.keys_per_s
    ]
    if not lookups:
        raise UsageError(
            "the record for --against has no lookup that finished.",
            f"Make one: lanebench run --workload lookup --value-size {estimate.row_bytes}",
        )
    return [_measured(result, estimate) for result in lookups]


def _measured(result: "Result", estimate: Gather | Table) -> Measured:
    from lanebench.bench.engine.analysis.names import size_name

    settings: dict[str, Any] = result.case.values
    keys_per_s = result.keys_per_s or 0
    value_bytes, note = settings.get("value_size_bytes"), ""
    rate = host_share = device_share = table_share = transfer_rate = transfer_share = None
    if result.emulated:
        note = "emulated, so its speed says nothing about hardware"
    elif value_bytes != estimate.row_bytes:
        size = size_name(value_bytes) if value_bytes else "an unknown size"
        note = f"rows of {size}, not {size_name(estimate.row_bytes)}"
    elif isinstance(estimate, Gather):
        rate = keys_per_s / estimate.features
        host_share = _ratio(rate, estimate.host_rate)
        device_share = _ratio(rate, estimate.device_rate)
        if (model := result.model) and (transfer_ms := model.phases_ms.get("transfer")):
            step_bytes = (result.bytes_per_s or 0) / (result.ops_per_s or 1)
            transfer_rate = step_bytes / estimate.request_bytes / transfer_ms * 1e3
            transfer_share = _ratio(transfer_rate, estimate.host_rate)
    else:
        held_bytes = (
            (result.store_facts or {}).get("table_bytes") if settings.get("tables") else None
        )
        held_bytes = held_bytes or settings.get("rows", 0) * estimate.row_bytes
        table_share = _ratio(held_bytes or None, estimate.total_bytes)
    ceiling = "host_rate" if result.case.has_lane else "device_rate"
    shown = ("transport", "store", "loop", "wait", "depth", "batch", "dist", "rows")
    return Measured(
        layer=result.case.layer.name,
        **{name: settings.get(name) for name in (*shown, "accelerator", "pool_at", "prefetch")},
        value_size_bytes=value_bytes,
        keys_per_s=keys_per_s,
        request_rate=rate,
        host_share=host_share,
        device_share=device_share,
        table_share=table_share,
        transfer_rate=transfer_rate,
        transfer_share=transfer_share,
        ceiling=ceiling if settings.get("accelerator") and rate else None,
        note=note,
    )


def _ratio(top: float | None, bottom: float | None) -> float | None:
    return None if top is None or bottom is None else top / bottom
