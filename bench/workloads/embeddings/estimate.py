"""Ceilings from arithmetic alone: embedding gathers and table capacity.

The formulas are MLSys·im's.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from lanebench.bench.workloads.embeddings.tables import CRITEO
from lanebench.errors import UsageError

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
    from lanebench.bench.workloads.embeddings.result import MODEL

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
        if (model := MODEL.get(result)) and (transfer_ms := model.phases_ms.get("transfer")):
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
