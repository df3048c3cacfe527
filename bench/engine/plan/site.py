"""Where a run's processes go: this host's CPUs, and the peer if there is one.

A sweep and a cluster are other sites.
"""

import copy
import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from typing_extensions import Self

from lanebench.bench.engine.case import Case
from lanebench.bench.engine.plan import catalogue, needs
from lanebench.bench.engine.plan.cast import CLIENT, SERVER, Cast, Pairing, Seat, share_of
from lanebench.bench.engine.plan.given import Given
from lanebench.bench.engine.workload import Warnings, load, spec_of
from lanebench.bench.host import numa
from lanebench.bench.host.cards import node_of_card
from lanebench.bench.host.cpus import pick_cpus, require_allowed
from lanebench.bench.host.facts import free_memory_bytes
from lanebench.bench.host.topology import Topology
from lanebench.errors import (
    ConfigurationError,
    InapplicableError,
    LanebenchError,
    OutOfMemoryError,
    UnavailableError,
    UsageError,
)
from lanebench.settings import Role, Setting
from lanebench.transports.library import registry
from lanebench.transports.meeting.addresses import split_host_port
from lanebench.transports.rdma.choice import Wishes
from lanebench.transports.rdma.settings import Settings
from lanebench.units import format_size


class Site:
    #: Those that only its cases have.
    settings: ClassVar[tuple[Setting[Any], ...]] = ()
    #: Cases are finished in batches of at most about this long.
    batch_s: ClassVar[float] = math.inf
    #: How many cases `place` makes of one.
    places = 1

    def __init__(self, given: Given, sysfs: Path = numa.SYS) -> None:
        self.given, self.topology = given, Topology.read(sysfs)
        self.free_bytes = free_memory_bytes()
        self._cpus: dict[tuple[int, int], dict[str, tuple[int, ...]]] = {}
        self.peer = given.one(Case.peer)
        try:
            split_host_port("localhost" if self.peer is None else self.peer, 1)
        except ConfigurationError as error:
            raise UsageError(f"--peer: {error}") from None
        for memory in given.many(Case.memory):
            numa.check(str(memory), bool(self.peer), sysfs)

    def with_flags(self, flags: Mapping[str, object]) -> Self:
        """The same hosts, for planning a variant."""
        site = copy.copy(self)
        site.given, site._cpus = self.given.changed(flags), {}
        for name, kind in vars(Site).items():
            if isinstance(kind, functools.cached_property):
                vars(site).pop(name, None)
        return site

    def defaults(self) -> Mapping[Setting[Any], str]:
        return {Case.transport: "tcp,rdma" if self.peer else "shm,uds,tcp,rdma"}

    def wishes(self, server: bool) -> Wishes:
        """What the flags say of one end's RDMA port."""
        own = (each for each in catalogue.of_transport("rdma") if Role.LOCAL in each.role)
        values = {each.key: self.given.one(each) for each in own}
        return Settings(needs.settings_for(values, "rdma", server)).wishes

    @functools.cached_property
    def _uses_card(self) -> bool:
        """If so, the other lanes go beside it too, as only lanes on the same CPUs are ranked."""
        return "rdma" in self.given.many(Case.transport, self.defaults().get(Case.transport))

    @functools.cached_property
    def _node_of_card(self) -> int | None:
        host = split_host_port(self.peer, 1)[0] if self.peer else None
        return node_of_card(self.topology, self.wishes(False), host) if self._uses_card else None

    @functools.cached_property
    def _peers_card(self) -> Wishes | None:
        return self.wishes(True) if self.peer and self._uses_card else None

    def place(self, case: Case) -> Iterable[Case]:
        """The flags' CPUs, or else a CPU for everyone while they last. A peer chooses its own."""
        if (counts := (case.clients, case.server_threads)) not in self._cpus:
            clients, servers, topology = case.client_cpus, case.server_cpus, self.topology
            require_allowed(clients if self.peer else clients + servers, topology)
            first, second = topology.default_pair(self._node_of_card)
            if not servers and not self.peer:
                spare = len(topology.allowed) - (len(clients) or 1)
                wanted = min(case.server_threads, max(spare, 1))
                servers = pick_cpus(topology, second, wanted, clients or (first,))
            taken = () if self.peer else servers
            clients = clients or pick_cpus(topology, first, case.clients, taken)
            self._cpus[counts] = {"client_cpus": clients, "server_cpus": servers}
        return [case.replace(**self._cpus[counts])]

    def cast(self, case: Case) -> Cast:
        host = 0 if case.peer else None
        server = Seat(SERVER, 0, case.server_cpus, case.server_threads, host, self._peers_card)
        if not case.has_lane:
            return Cast((server,))
        indices = range(case.clients)
        clients = (Seat(CLIENT, n, share_of(case.client_cpus, n, case.clients)) for n in indices)
        links = (Pairing(n, 0, case.transport, spec_of(case).connections) for n in indices)
        return Cast(tuple(clients), (server,) * needs.has_server(case), tuple(links))

    def shares_cpus(self, case: Case) -> bool:
        if not needs.has_server(case):
            return False
        if case.clients > len(case.client_cpus) or 0 < len(case.server_cpus) < case.server_threads:
            return True
        return not case.peer and not set(case.client_cpus).isdisjoint(case.server_cpus)

    def check(self, case: Case) -> None:
        """Raise if the case cannot run here. A peer checks its own end."""
        cast = self.cast(case)
        for lane in case.lanes:
            if case.peer and not needs.capabilities(lane).crosses_hosts:
                remedy = "With --peer, use tcp or rdma."
                raise ConfigurationError(f"{lane} cannot reach another host.", remedy)
            registry.load(lane).check(needs.options_for(case, lane))
        needed_bytes = len(cast.links) * (needs.INTERPRETER_BYTES + needs.client_bytes(case))
        if not case.peer:
            load(case.workload).check_server(case)
            needed_bytes += needs.INTERPRETER_BYTES + needs.server_bytes(case, cast.links)
        require_memory(case, needed_bytes, self.free_bytes)

    def placement(self, case: Case) -> tuple[str | None, str | None]:
        """What its first client and server share, and what else sets the pair apart."""
        if case.peer:
            return "remote", None
        return self.topology.placement(case.client_cpus[0], case.server_cpus[0]), None

    def reconsider(
        self, cases: Iterable[Case], obstacles: dict[Case, LanebenchError]
    ) -> dict[Case, LanebenchError]:
        """With the whole plan in view."""
        return obstacles

    def excuses(self, case: Case, error: LanebenchError) -> bool:
        """Whether the run still succeeds when this case ends with this error."""
        if isinstance(error, InapplicableError):
            return True
        asked = case.transport != "rdma" or Case.transport in self.given
        return not asked and isinstance(error, UnavailableError)

    def uses(self, setting: Setting[Any], cases: Sequence[Case]) -> bool | None:
        """Whether a flag bears on any of the cases, or None if their own values show that."""
        if setting.name == Case.transport.name:
            return any(case.lanes for case in cases)
        if setting is catalogue.TOKEN_FILE:
            return bool(self.peer)
        return True if setting in (Case.client_cpus, Case.server_cpus) else None

    def warnings(self, cases: Iterable[Case]) -> Warnings:
        if Case.wait in self.given or not any(map(self.shares_cpus, cases)):
            return []
        return [("shared_cpu", "the ends share a CPU, so they block in place of spinning.")]


def require_memory(case: Case, needed_bytes: int, free_bytes: int, where: str = "") -> None:
    if needed_bytes > free_bytes:
        raise OutOfMemoryError(
            f"the case needs {format_size(needed_bytes)} of memory{where}, and "
            f"{format_size(free_bytes)} are free.",
            f"Lower {spec_of(case).memory_flags}.",
        )
