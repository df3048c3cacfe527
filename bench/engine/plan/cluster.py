"""The site of `lanebench cluster`: workers and servers on ranks, and the lane of each link."""

import copy
import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from lanebench.bench import workloads
from lanebench.bench.engine.case import (
    CLUSTER,
    COLOCATE,
    CONNECTIONS,
    LAYER,
    MAX_LINKS,
    SERVERS,
    WORKERS,
    Case,
)
from lanebench.bench.engine.plan import catalogue, needs
from lanebench.bench.engine.plan.cast import CLIENT, SERVER, Cast, Pairing, Seat
from lanebench.bench.engine.plan.given import Given, Known
from lanebench.bench.engine.plan.layout import Headcount, Layout, Member
from lanebench.bench.engine.plan.site import Site, require_memory
from lanebench.bench.engine.workload import Seating, Warnings, load, spec_of
from lanebench.errors import ConfigurationError, LanebenchError, UsageError
from lanebench.settings import SWITCH, TEXT, Kind, Role, Setting
from lanebench.units import parse_bandwidth

AUTO = "auto"
_LANE: Kind[str] = replace(
    Case.transport.kind,
    parse=lambda text: AUTO if text.lower() == AUTO else Case.transport.read(text)[0],
)
# fmt: off
NO_IPC = Setting("no_ipc", SWITCH, "Use the network within a host too.", role=Role.RUN, many=False)
INTERFACE = Setting(
    "interface", TEXT, "Where to listen, like eth0 or 10.0.0.0/16. [a common subnet]",
    role=Role.RUN, many=False)
LINK_BANDWIDTH = Setting(
    "link_bandwidth", Kind[float]("RATE", float, parse_bandwidth),
    "For the prediction, like 100Gb/s. [measured, where it can be]", role=Role.RUN, many=False)
# fmt: on


def known_settings() -> Known:
    own = {name: load(name).cluster_settings for name in workloads.NAMES}
    offered = {name: settings for name, settings in own.items() if settings is not None}
    settings = (
        *CLUSTER,
        catalogue.choice_of_workloads(list(offered), workloads.CLUSTER_DEFAULT),
        replace(
            Case.depth,
            help="Partitions in flight on a connection [4], or batches in flight.",
        ),
        replace(Case.transport, kind=_LANE, help="auto, or shm, uds, tcp or rdma for all. [auto]"),
        *(NO_IPC, INTERFACE, LINK_BANDWIDTH, Case.wait, Case.slots),
        *(each for each in catalogue.with_role(Role.UNMATCHED) if each.help),
        *itertools.chain(*offered.values()),
        *catalogue.of_transport("shm"),
        *catalogue.of_transport("rdma"),
        *(*catalogue.OF_VARIANTS, catalogue.REQUIRE, catalogue.GOAL, catalogue.OUT),
    )
    return {each.name: each for each in settings}


def headcount_of(given: Given) -> Headcount:
    workers, colocate = given.one(WORKERS), bool(given.one(COLOCATE))
    servers = given.one(SERVERS) or (workers if colocate else None)
    names = given.many(Case.workload, workloads.CLUSTER_DEFAULT)
    if not (servers or colocate or any(load(name).seating is Seating.SERVED for name in names)):
        return Headcount(workers or 0, 0, False, given.one(INTERFACE))
    if not (workers and servers):
        raise UsageError(
            "a cluster needs --workers, and --servers or --colocate.",
            "Try: mpiexec -n 4 lanebench cluster --workers 2 --servers 2",
        )
    if colocate and servers != workers:
        raise UsageError(
            f"--colocate puts a server beside each of {workers} workers, and --servers is "
            f"{servers}.",
            "Leave --servers out.",
        )
    if (links := max(workers, servers) * max(given.many(CONNECTIONS))) > MAX_LINKS:
        raise UsageError(
            f"a rank would have {links} connections, and can wait on {MAX_LINKS}.",
            "Lower --connections, --workers or --servers.",
        )
    return Headcount(workers, servers, colocate, given.one(INTERFACE))


class ClusterSite(Site):
    """A case's `clients` are the workers, and its transport is its links' lanes, like shm+tcp."""

    settings = CLUSTER

    def __init__(self, given: Given, layout: Layout) -> None:
        super().__init__(given)
        self.layout, self.ipc = layout, not given.one(NO_IPC)
        self.free_bytes = min(offer.free_bytes for offer in layout.offers)

    def defaults(self) -> Mapping[Setting[Any], str]:
        return {
            Case.transport: AUTO,
            Case.workload: workloads.CLUSTER_DEFAULT,
            LAYER: "ps,transport",
            Case.loop: "native",
        }

    def between(self, worker: Member, server: Member) -> "ClusterSite":
        """The same site, with the rest idle."""
        site = copy.copy(self)
        site.layout = self.layout.between(worker, server)
        return site

    def place(self, case: Case) -> Iterable[Case]:
        if (seating := load(case.workload).seating) is Seating.SERVED:
            return [self.joined(case)]
        case = case.replace(**dict.fromkeys(each.key for each in CLUSTER))
        if seating is Seating.IN_PAIRS:
            lanes = self._lanes(case, itertools.permutations(self.layout.nodes, 2)) or "tcp"
            return [case.replace(workers=len(self.layout.nodes), transport=lanes)]
        workers = self.layout.workers
        cpus = self._cpus_of(workers)
        return [case.replace(workers=len(workers), clients=len(workers), client_cpus=cpus)]

    def joined(self, case: Case) -> Case:
        """With a link from every worker to every server."""
        layout = self.layout
        return case.replace(
            transport=self._lanes(case, itertools.product(layout.workers, layout.servers)),
            clients=len(layout.workers),
            workers=len(layout.workers),
            servers=len(layout.servers),
            client_cpus=self._cpus_of(layout.workers),
            server_cpus=self._cpus_of(layout.servers),
        )

    def cast(self, case: Case) -> Cast:
        layout = self.layout

        def seat(role: str, end: Member) -> Seat:
            pinned = end in layout.cpus and not spec_of(case).unpinned
            own = (layout.cpus[end],) if pinned else layout.offers[end.rank].cpus
            return Seat(role, end.index, own, host=end.rank, resident=spec_of(case).resident)

        def link(worker: Member, server: Member) -> Pairing:
            lane = self._lane(case, worker, server)
            connections = case.get(CONNECTIONS) if lane == "tcp" else None
            return Pairing(worker.index, server.index, lane, connections or 1)

        if (seating := load(case.workload).seating) is Seating.IN_PAIRS:
            return Cast(())  # each pair has cases of its own
        if seating is Seating.AMONG_WORKERS:
            return Cast(tuple(seat(CLIENT, end) for end in layout.workers))
        return Cast(
            tuple(seat(CLIENT, end) for end in layout.workers),
            tuple(seat(SERVER, end) for end in layout.servers),
            tuple(link(worker, server) for worker in layout.workers for server in layout.servers),
        )

    def shares_cpus(self, case: Case) -> bool:
        return bool(self.layout.crowded())

    def check(self, case: Case) -> None:
        """What only a rank can know, such as a missing package, its own processes find."""
        layout, cast, needed_bytes = self.layout, self.cast(case), Counter[str]()
        pairs = [(layout.workers[k.client], layout.servers[k.server]) for k in cast.links]
        in_pairs = load(case.workload).seating is Seating.IN_PAIRS
        for pair in itertools.permutations(layout.nodes, 2) if in_pairs else pairs:
            self._check_link(self._lane(case, *pair), *pair)
        for seat in cast.seats:
            links, own_bytes = cast.links_of(seat), spec_of(case).server_bytes
            if seat.role == CLIENT:  # the two ends of shm map the same memory
                links, own_bytes = [k for k in links if k.lane != "shm"], needs.client_bytes(case)
            machine = layout.offers[seat.host or 0].machine
            needed_bytes[machine] += needs.INTERPRETER_BYTES + own_bytes
            needed_bytes[machine] += needs.lanes_bytes(case, links)
        for offer in layout.offers:
            require_memory(case, needed_bytes[offer.machine], offer.free_bytes, f" on {offer.name}")

    def placement(self, case: Case) -> tuple[str | None, str | None]:
        if len({offer.host for offer in self.layout.offers}) > 1:
            return "remote", None
        return super().placement(case) if case.server_cpus and case.client_cpus else (None, None)

    def excuses(self, case: Case, error: LanebenchError) -> bool:
        return False

    def uses(self, setting: Setting[Any], cases: Sequence[Case]) -> bool | None:
        if setting is NO_IPC:
            return any(case.lanes for case in cases)
        if setting is LINK_BANDWIDTH:  # pairs measure the links, and so have no prediction
            return any(load(case.workload).seating is not Seating.IN_PAIRS for case in cases)
        return super().uses(setting, cases)

    def warnings(self, cases: Iterable[Case]) -> Warnings:
        layout, found = self.layout, []
        over_tcp = any("tcp" in case.lanes for case in cases)
        if confined := layout.confined():
            text = (
                f"on {', '.join(confined)}, the ranks are bound to too few of the CPUs, so workers "
                "and servers share a core. Use mpiexec --bind-to none, or srun -c with the CPUs "
                "of two cores."
            )
            found.append(("shared_cpu", text))
        if crowded := [name for name in layout.crowded() if name not in confined]:
            text = "has too few CPUs for one to each worker and server, so they share and block."
            found.append(("shared_cpu", f"{', '.join(crowded)} {text}"))
        if max(self.given.many(CONNECTIONS)) > 1 and not over_tcp:
            found.append(("unused_setting", "--connections stripes TCP, and no link uses it."))
        lacking = [(rank, each.no_rdma) for rank, each in enumerate(layout.offers) if each.no_rdma]
        if lacking and over_tcp and AUTO in self.given.many(Case.transport, AUTO):
            who, cause = layout.describe(lacking[0][0]), lacking[0][1]
            found.append(("no_rdma", f"auto chose tcp, as rdma fails for {who}: {cause}"))
        return found

    def _cpus_of(self, ends: Iterable[Member]) -> tuple[int, ...]:
        return tuple(self.layout.cpus[end] for end in ends if end in self.layout.cpus)

    def _lanes(self, case: Case, pairs: Iterable[tuple[Member, ...]]) -> str:
        lanes = {self._lane(case, *pair) for pair in pairs}
        return "+".join(sorted(lanes, key=lambda lane: (lane != "shm", lane)))

    def _lane(self, case: Case, worker: Member, server: Member) -> str:
        if case.transport != AUTO and len(case.lanes) == 1:
            return case.transport
        if self.ipc and self.layout.same_host(worker, server):
            return "shm"
        offers = (self.layout.offers[end.rank] for end in (worker, server))
        return "tcp" if any(offer.no_rdma for offer in offers) else "rdma"

    def _check_link(self, lane: str, worker: Member, server: Member) -> None:
        layout, can = self.layout, needs.capabilities(lane)
        if not can.crosses_processes or "spin" not in can.waits:
            raise ConfigurationError(
                f"a cluster cannot use {lane}.", "Use --transport auto, shm, uds, tcp or rdma."
            )
        if not can.crosses_hosts and not self.ipc:
            raise ConfigurationError(f"--no-ipc rules out {lane}.", "Leave one of them out.")
        if not can.crosses_hosts and not layout.same_host(worker, server):
            raise ConfigurationError(
                f"{lane} cannot join {layout.describe(worker.rank)} to "
                f"{layout.describe(server.rank)}, which is another host.",
                "Use --transport auto, tcp or rdma.",
            )
