"""From the stamps of both ends to where one operation's time goes."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from lanebench.bench import workloads
from lanebench.bench.case import STORAGE, TRANSPORT, Case
from lanebench.transports import registry
from lanebench.transports.wire import Frame

STAGES = ("slot", "sync", "copy", "wire", "serve", "codec")
_WORK = ("slot", "copy", "serve", "codec")


def _per_op(measurements: Sequence[Frame], key: str, ops: int) -> dict[str, float]:
    total: Counter[str] = Counter()
    for measurement in measurements:
        total.update(measurement[key])
    return {stage: total[stage] / ops for stage in (*_WORK, "sync", "wait")}


def _absent(case: Case, overlapping: bool, wire_known: bool) -> dict[str, str]:
    """The stages that have no figure, each with the reason."""
    if case.layer == STORAGE:
        return dict.fromkeys(("slot", "sync", "wire", "codec"), "this layer has no transport")
    can = registry.load(case.transport).capabilities
    reasons = {}
    if case.layer == TRANSPORT:
        reasons["serve"] = "this layer has no store"
    if not can.codec:
        reasons["codec"] = "this transport does not serialise"
    if not case.peer:
        reasons["wire"] = "both ends are on one host"
    elif overlapping:
        reasons["wire"] = "the ends overlap, so time on the wire is in the client's slot and sync"
    elif not wire_known:
        reasons["wire"] = "the link's rate is unknown, so sync includes the wire"
    return reasons | dict(can.hidden_stages)


def _shown(own: dict[str, float], absent: dict[str, str]) -> dict[str, float | None]:
    """Waiting, and whatever has no stage of its own, is part of sync."""
    stages: dict[str, float | None] = {
        stage: None if stage in absent else own.get(stage, 0.0) for stage in STAGES
    }
    if "sync" not in absent:
        stages["sync"] = sum(
            time_ns for stage, time_ns in own.items() if stage in ("sync", "wait", *absent)
        )
    return stages


def split(
    case: Case,
    clients: Sequence[Frame],
    servers: Sequence[Frame],
    ops: int,
    clock_costs_ns: tuple[float, float],
    link_bytes_per_s: float | None,
) -> dict[str, Any]:
    """A trial's stage figures, from the measurements of its stamped pass."""
    workload = workloads.load(case.workload)
    overlapping, wire_bytes = workload.overlaps(case), workload.wire_bytes(case)
    absent = _absent(case, overlapping, bool(link_bytes_per_s and wire_bytes is not None))
    client, server = _per_op(clients, "spent_ns", ops), _per_op(servers, "spent_ns", ops)
    stamps_ns = {s: n * clock_costs_ns[0] for s, n in _per_op(clients, "stamps", ops).items()}
    mean_ns, stamp_cost_ns = sum(client.values()), sum(stamps_ns.values())
    notes = dict(absent)

    if case.layer == STORAGE:
        server = client
    elif overlapping:
        notes.setdefault("serve", "the ends overlap: see the server's own stages")
        absent = absent | {"serve": notes["serve"]}
    else:
        # The server works while the client waits, so its stages are taken out of that wait.
        elsewhere = {stage: server[stage] for stage in _WORK if stage not in absent}
        if "wire" not in absent and link_bytes_per_s and wire_bytes is not None:
            elsewhere["wire"] = wire_bytes / link_bytes_per_s * 1e9
            notes["wire"] = "computed: bytes over the link's rate"
        scale = min(client["wait"] / (sum(elsewhere.values()) or 1), 1)
        server_stamps = _per_op(servers, "stamps", ops)
        for stage, time_ns in elsewhere.items():
            client[stage] = client.get(stage, 0) + scale * time_ns
            client["wait"] = max(client["wait"] - scale * time_ns, 0)
            added_ns = scale * server_stamps.get(stage, 0) * clock_costs_ns[1]
            stamps_ns[stage] = stamps_ns.get(stage, 0) + added_ns
    if case.layer != STORAGE and registry.load(case.transport).capabilities.kernel_copies:
        notes["copy"] = "the calls that move bytes, which include the kernel's network stack"
    if case.layer != STORAGE:
        notes |= registry.load(case.transport).capabilities.stage_notes

    stages, stamps = _shown(client, absent), _shown(stamps_ns, absent)
    own_absent = _absent(case, False, False)
    return {
        "stages_ns": stages,
        "server_stages_ns": _shown(server, own_absent),
        "stamped_mean_ns": mean_ns,
        "stamp_cost_ns": stamp_cost_ns,
        # A stage includes its stamps, so what is left of it is no larger than they are.
        "below_resolution": [
            stage
            for stage, time_ns in stages.items()
            if time_ns is not None and time_ns <= 2 * (stamps[stage] or 0)
        ],
        "stage_notes": notes,
    }
