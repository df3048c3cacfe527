"""Ceilings from arithmetic alone: embedding gathers, table capacity and parameter-server traffic.

The gather and table formulas are MLSys·im's, and the cluster rules are BytePS's.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from lanebench.errors import UsageError
from lanebench.units import format_bandwidth, format_size

GB = 10**9
CRITEO_FEATURES = 26
CRITEO_ROWS = 33_762_577  # of the Kaggle set's 26 tables together

_BANDWIDTH = re.compile(
    r"(\d{1,20}(?:\.\d{1,20})?(?:e\+?\d\d?)?) ?(?:([kmgt])(i?))?(bits?|bytes?|b|)(/s|/sec|ps|)",
    re.I | re.ASCII,
)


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
class Cluster:
    """The time for every worker to push and pull the whole model once."""

    dedicated_s: float | None
    colocated_s: float
    optimal_s: float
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
    value_size_bytes: int | None
    keys_per_s: float
    request_rate: float | None
    host_share: float | None
    device_share: float | None
    table_share: float | None
    note: str


def parse_bandwidth(text: str) -> float:
    """Bytes per second, from 100Gb/s, 100Gbps or 12.5GB/s. Never guesses bits or bytes."""
    remedy = "Write it like 100Gb/s for bits, or 12.5GB/s for bytes."
    match = _BANDWIDTH.fullmatch(text.strip())
    if not match:
        raise UsageError(f"cannot read {text!r} as a bandwidth.", remedy)
    number, prefix, binary, unit, per = match.groups("")
    power = " kmgt".index(prefix.lower() or " ")
    value = Fraction(number) * (1024 if binary else 1000) ** power
    if not unit and (prefix or value < 10**6):
        raise UsageError(f"the bandwidth {text!r} says neither bits nor bytes.", remedy)
    if (unit == "b" and prefix in ("m", "g", "t") and per != "ps") or unit + per == "BPS":
        raise UsageError(f"the bandwidth {text!r} could be in bits or in bytes.", remedy)
    if value < 1:
        raise UsageError(f"the bandwidth {text!r} is too low to move anything.", remedy)
    return float(value / 8 if unit == "b" or unit.lower().startswith("bit") else value)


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
) -> Cluster:
    # Past one server for each worker, the workers' own links are the limit.
    n, k = workers, min(servers, workers)
    once_s = model_bytes / link_bytes_per_s
    link_gbits = 8 * link_bytes_per_s / GB
    return Cluster(
        dedicated_s=n * once_s / k if k else None,
        colocated_s=2 * (n - 1) * once_s / n,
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


def cluster_advice(workers: int, servers: int, estimate: Cluster) -> list[str]:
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


def against(record: Mapping[str, Any], estimate: Gather | Table) -> list[Measured]:
    """Each lookup that the record measured, beside the estimate."""
    lookups = [
        result
        for result in record["results"]
        if result["workload"] == "lookup" and result["status"] == "ok" and result.get("keys_per_s")
    ]
    if not lookups:
        raise UsageError(
            "the record for --against has no lookup that finished.",
            f"Make one: lanebench run --workload lookup --value-size {estimate.row_bytes}",
        )
    return [_measured(result, estimate) for result in lookups]


def _measured(result: Mapping[str, Any], estimate: Gather | Table) -> Measured:
    value_bytes, note = result.get("value_size_bytes"), ""
    rate = host_share = device_share = table_share = None
    if result.get("emulated"):
        note = "emulated, so its speed says nothing about hardware"
    elif value_bytes != estimate.row_bytes:
        size = format_size(value_bytes) if value_bytes else "an unknown size"
        note = f"rows of {size}, not {format_size(estimate.row_bytes)}"
    elif isinstance(estimate, Gather):
        rate = result["keys_per_s"] / estimate.features
        host_share = _ratio(rate, estimate.host_rate)
        device_share = _ratio(rate, estimate.device_rate)
    else:
        table_share = _ratio(result.get("rows"), estimate.total_bytes // estimate.row_bytes)
    settings = ("transport", "store", "loop", "wait", "depth", "batch", "dist", "rows")
    return Measured(
        layer=result["layer"],
        **{name: result.get(name) for name in settings},
        value_size_bytes=value_bytes,
        keys_per_s=result["keys_per_s"],
        request_rate=rate,
        host_share=host_share,
        device_share=device_share,
        table_share=table_share,
        note=note,
    )


def _ratio(top: float | None, bottom: float | None) -> float | None:
    return None if top is None or bottom is None else top / bottom
