"""The lane of each link between a worker and a server, and whether a case can run on them."""

import struct
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from lanebench.bench import stores, workloads
from lanebench.bench.cluster.layout import SERVER, WORKER, End, Layout, grouped
from lanebench.bench.cluster.plan import AUTO, ClusterCase
from lanebench.bench.control import STARTUP_S
from lanebench.bench.workloads.base import Warnings
from lanebench.errors import (
    ConfigurationError,
    LanebenchError,
    OutOfMemoryError,
    explain,
    from_status,
)
from lanebench.transports import registry
from lanebench.transports.base import Options
from lanebench.transports.channel import Channel, Listener
from lanebench.units import MIB, format_size

#: By transport or store: the status and message of what a rank found wrong with it.
Faults = Mapping[str, Sequence[str]]

_STORE = "the store"
_GREETING = struct.Struct("<II")  # worker, stripe
_KEY_POOL_BYTES = 64 * MIB


@dataclass(frozen=True)
class Link:
    worker: End
    server: End
    lane: str
    connections: int


@dataclass(frozen=True)
class Connection:
    channel: Channel
    link: Link
    stripe: int


@dataclass(frozen=True)
class Wiring:
    """A case with its wait mode settled, and its links."""

    job: ClusterCase
    links: Sequence[Link]
    warnings: Warnings
    obstacle: LanebenchError | None

    @property
    def lanes(self) -> list[str]:
        return sorted({link.lane for link in self.links}, key=lambda lane: (lane != "shm", lane))

    def links_of(self, end: End) -> list[Link]:
        return [link for link in self.links if end in (link.worker, link.server)]


def _options(job: ClusterCase, lane: str, secret: str | None = None) -> Options:
    case = job.case
    return Options(
        max_message_bytes=job.message_bytes,
        slots=case.need("slots"),
        wait=case.wait or "block",
        # For connecting, when a server may have hundreds to greet. Passes keep their own time.
        timeout_s=max(case.timeout_s, STARTUP_S),
        secret=secret,
        settings={name: getattr(case, name, None) for name in registry.load(lane).settings},
    )


def find_faults(job: ClusterCase, layout: Layout, ipc: bool) -> Faults:
    """Try, on this rank, what the case may need."""
    names = [job.case.transport]
    if job.case.transport == AUTO:
        networked = not ipc or len({offer.host for offer in layout.offers}) > 1
        names = ["shm"] * ipc + ["rdma", "tcp"] * networked
    faults = {}
    for name in names + [_STORE] * bool(job.case.store):
        try:
            if name == _STORE:
                stores.load(job.case.need("store")).check()
            else:
                _check_lane(job, name)
        except (LanebenchError, OSError) as error:
            faults[name] = (explain(error).status, str(explain(error)))
    return faults


def _check_lane(job: ClusterCase, lane: str) -> None:
    transport = registry.load(lane)
    if "native" not in transport.capabilities.loops or not transport.capabilities.crosses_processes:
        raise ConfigurationError(
            f"a cluster needs a native loop between processes, which {lane} lacks.",
            "Use --transport auto, shm, uds, tcp or rdma.",
        )
    transport.check(_options(job, lane))


def wire(job: ClusterCase, layout: Layout, ipc: bool, faults: Sequence[Faults]) -> Wiring:
    """`faults` has every rank's."""
    warnings: dict[str, str] = {}

    def link(worker: End, server: End) -> Link:
        lane = job.case.transport
        if lane == AUTO and ipc and layout.same_host(worker, server):
            lane = "shm"
        elif lane == AUTO:
            lacking = [end.rank for end in (worker, server) if "rdma" in faults[end.rank]]
            lane = "tcp" if lacking else "rdma"
            for rank in lacking:
                cause = faults[rank]["rdma"][1].partition("\n")[0]
                text = f"auto chose tcp, as rdma fails for {layout.describe(rank)}: {cause}"
                warnings.setdefault("no_rdma", text)
        return Link(worker, server, lane, job.connections if lane == "tcp" else 1)

    links = [link(worker, server) for worker in layout.workers for server in layout.servers]
    if job.connections > 1 and all(link.lane != "tcp" for link in links):
        warnings["unused_setting"] = "--connections stripes TCP, and no link uses it."
    wait = job.case.wait or ("block" if layout.crowded() else "spin")
    job = replace(job, case=replace(job.case, wait=wait))
    try:
        _require_lanes(job, layout, links, faults, ipc)
        _require_memory(job, layout, links)
    except LanebenchError as error:
        return Wiring(job, links, [], error)
    return Wiring(job, links, list(warnings.items()), None)


def _require_lanes(
    job: ClusterCase, layout: Layout, links: Sequence[Link], faults: Sequence[Faults], ipc: bool
) -> None:
    if job.case.wait == "spin" and layout.crowded():
        raise ConfigurationError(
            f"--wait spin needs a CPU for each worker and server, and {layout.crowded()[0]} has "
            "too few.",
            "Use --wait block, or start fewer ranks there.",
        )
    for link in links:
        for end, name in (link.worker, link.lane), (link.server, link.lane), (link.server, _STORE):
            if fault := faults[end.rank].get(name):
                raise from_status(fault[0], f"{layout.describe(end.rank)}: {fault[1]}")
        if registry.load(link.lane).capabilities.crosses_hosts:
            continue
        if not ipc:
            raise ConfigurationError(f"--no-ipc rules out {link.lane}.", "Leave one of them out.")
        if not layout.same_host(link.worker, link.server):
            raise ConfigurationError(
                f"{link.lane} cannot join {layout.describe(link.worker.rank)} to "
                f"{layout.describe(link.server.rank)}, which is another host.",
                "Use --transport auto, tcp or rdma.",
            )


def _require_memory(job: ClusterCase, layout: Layout, links: Sequence[Link]) -> None:
    if job.model_bytes:
        own_bytes = {WORKER: 2 * job.model_bytes, SERVER: 2 * job.model_bytes // job.servers}
    else:
        table_bytes = workloads.load(job.case.workload).server_bytes(job.shard)
        routes_bytes = 16 * job.case.depth * job.case.need("batch")
        own_bytes = {WORKER: _KEY_POOL_BYTES + routes_bytes, SERVER: table_bytes}
    needs = {end: own_bytes[end.role] for end in layout.ends}
    lanes = {link.lane for link in links}
    lane_bytes = {lane: registry.load(lane).memory_bytes(_options(job, lane)) for lane in lanes}
    for link in links:
        needs[link.server] += link.connections * lane_bytes[link.lane]
        if link.lane != "shm":  # whose two ends map the same memory
            needs[link.worker] += link.connections * lane_bytes[link.lane]
    for ends in grouped(layout.ends, lambda end: layout.offers[end.rank].machine):
        offer, needed_bytes = layout.offers[ends[0].rank], sum(needs[end] for end in ends)
        if needed_bytes > offer.free_bytes:
            flags = "--model-size, --partition-size" if job.model_bytes else "--rows, --batch"
            raise OutOfMemoryError(
                f"the case needs {format_size(needed_bytes)} of memory on {offer.name}, and "
                f"{format_size(offer.free_bytes)} are free.",
                f"Lower {flags} or --slots, or use more hosts.",
            )


def listen(
    wiring: Wiring, server: End, host: str, secret: str, held: ExitStack
) -> dict[str, Listener]:
    """By lane."""
    listeners = {}
    for lane in sorted({link.lane for link in wiring.links_of(server)}):
        transport, options = registry.load(lane), _options(wiring.job, lane, secret)
        listener = transport.listen(transport.fresh_address(host), options)
        listeners[lane] = held.enter_context(listener)
    return listeners


def accept(
    wiring: Wiring, server: End, listeners: Mapping[str, Listener], held: ExitStack
) -> list[Connection]:
    links = {link.worker.index: link for link in wiring.links_of(server)}
    connections = []
    for lane, listener in listeners.items():
        with listener:
            for _ in range(sum(link.connections for link in links.values() if link.lane == lane)):
                channel = held.enter_context(listener.accept())
                worker, stripe = _GREETING.unpack(channel.recv())
                connections.append(Connection(channel, links[worker], stripe))
    return connections


def connect(
    wiring: Wiring,
    worker: End,
    addresses: Mapping[int, Mapping[str, str]],
    secret: str,
    held: ExitStack,
) -> list[Connection]:
    """`addresses` is by rank and lane. Every worker takes the servers in the same order, so a
    server that accepts one lane at a time never waits for a worker that another holds up."""
    connections = []
    for link in wiring.links_of(worker):
        transport, options = registry.load(link.lane), _options(wiring.job, link.lane, secret)
        for stripe in range(link.connections):
            address = addresses[link.server.rank][link.lane]
            channel = held.enter_context(transport.connect(address, options))
            channel.send(_GREETING.pack(worker.index, stripe))
            connections.append(Connection(channel, link, stripe))
    return connections
