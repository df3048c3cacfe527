"""Who runs where: roles, CPUs and addresses. Every rank works out the same from the same offers."""

import functools
import ipaddress
import os
import socket
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec
import psutil

from lanebench.bench.host.cards import node_of_card
from lanebench.bench.host.cpus import pick_cpus
from lanebench.bench.host.facts import free_memory_bytes
from lanebench.bench.host.limits import read_text
from lanebench.bench.host.topology import Topology
from lanebench.errors import LanebenchError, UsageError
from lanebench.transports.interface.transport import Options
from lanebench.transports.library import registry
from lanebench.transports.rdma.settings import Settings

WORKER, SERVER = "worker", "server"
_LOOPBACK = "127.0.0.1"
_T = TypeVar("_T")


class Offer(msgspec.Struct, frozen=True):
    """What a rank says about itself."""

    name: str
    pid: int
    #: Ranks of one machine share its CPUs and memory.
    machine: str
    #: Ranks of one host share a network namespace too, and so can meet for shm.
    host: str
    #: Those that it may use, best first.
    cpus: tuple[int, ...]
    free_bytes: int
    #: Pairs of interface and address/prefix, fastest first.
    interfaces: list[tuple[str, str]]
    #: Why it cannot use RDMA, if it cannot.
    no_rdma: str = ""
    #: How many its machine has, and whether those that it may use are threads of one core.
    machine_cpus: int = 0
    one_core: bool = False

    @classmethod
    def read(cls, topology: Topology, rdma: Options) -> "Offer":
        name, no_rdma = socket.gethostname(), ""
        machine = read_text(Path("/proc/sys/kernel/random/boot_id")) or name
        host = f"{machine}/{Path('/proc/self/ns/net').stat().st_ino}"
        try:
            registry.load("rdma").check(rdma)
            node = node_of_card(topology, Settings(rdma.settings).wishes)
        except (LanebenchError, OSError) as error:
            node, no_rdma = None, str(error).partition("\n")[0]
        cpus = pick_cpus(topology, topology.default_pair(node)[0], len(topology.allowed), ())
        own = (name, os.getpid(), machine, host, cpus, free_memory_bytes(), _interfaces(), no_rdma)
        return cls(*own, len(topology.cpus), len({topology.cpu(cpu).core for cpu in cpus}) == 1)


@dataclass(frozen=True)
class Member:
    """A worker or a server. It has a process of its own, which its rank starts."""

    role: str
    index: int
    rank: int


@dataclass(frozen=True)
class Layout:
    offers: Sequence[Offer]
    workers: Sequence[Member]
    servers: Sequence[Member]
    #: By rank: where it listens.
    addresses: Sequence[str]
    #: Lacks the ends of a machine that has too few.
    cpus: dict[Member, int]

    @property
    def ends(self) -> list[Member]:
        return [*self.workers, *self.servers]

    @functools.cached_property
    def nodes(self) -> list[Member]:
        """By rank: its first end."""
        firsts = {end.rank: end for end in reversed(self.ends)}
        return [firsts[rank] for rank in range(len(self.offers))]

    def between(self, worker: Member, server: Member) -> "Layout":
        """With these two alone, on the CPUs that they have here."""
        ends = {Member(WORKER, 0, worker.rank): worker, Member(SERVER, 0, server.rank): server}
        cpus = {new: self.cpus[old] for new, old in ends.items() if old in self.cpus}
        first, second = ends
        return Layout(self.offers, [first], [second], self.addresses, cpus)

    def same_host(self, one: Member, other: Member) -> bool:
        return self.offers[one.rank].host == self.offers[other.rank].host

    def crowded(self) -> list[str]:
        """The machines on which ends share CPUs."""
        return sorted({self.offers[end.rank].name for end in self.ends if end not in self.cpus})

    def confined(self) -> list[str]:
        """The machines on which ends share a CPU or a core only because their ranks are bound."""
        found = set()
        for ends in grouped(self.ends, lambda end: self.offers[end.rank].machine):
            for rank, count in Counter(end.rank for end in ends).items():
                offer = self.offers[rank]
                cores = offer.machine_cpus // len(offer.cpus)
                squeezed = count > 1 and offer.one_core and cores >= len(ends)
                if squeezed or (ends[0] not in self.cpus and offer.machine_cpus >= len(ends)):
                    found.add(offer.name)
        return sorted(found)

    def describe(self, rank: int) -> str:
        roles = " and ".join(f"{end.role} {end.index}" for end in self.ends if end.rank == rank)
        return f"rank {rank}{f' ({roles})' * bool(self.servers)} on {self.host_name(rank)}"

    def host_name(self, rank: int) -> str:
        address = "" if self.addresses[rank] == _LOOPBACK else f" ({self.addresses[rank]})"
        return self.offers[rank].name + address


@dataclass(frozen=True)
class Headcount:
    """What the user asked of the layout."""

    #: With 0, every rank is one.
    workers: int
    servers: int
    colocate: bool
    interface: str | None


def grouped(items: Iterable[_T], key: Callable[[_T], str]) -> list[list[_T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def lay_out(headcount: Headcount, offers: Sequence[Offer]) -> Layout:
    worker_ranks, server_ranks = _ranks(headcount, offers)
    workers = [Member(WORKER, index, rank) for index, rank in enumerate(worker_ranks)]
    servers = [Member(SERVER, index, rank) for index, rank in enumerate(server_ranks)]
    cpus: dict[Member, int] = {}
    for ends in grouped([*workers, *servers], lambda end: offers[end.rank].machine):
        cpus |= _own_cpus(ends, offers)
    return Layout(offers, workers, servers, _addresses(offers, headcount.interface), cpus)


def _ranks(headcount: Headcount, offers: Sequence[Offer]) -> tuple[Sequence[int], Sequence[int]]:
    ranks, needed = range(len(offers)), headcount.workers + headcount.servers
    if not headcount.workers:
        return ranks, []
    if headcount.colocate and len(ranks) == headcount.workers:
        return ranks, ranks
    if len(ranks) != needed:
        count = headcount.workers if headcount.colocate else needed
        servers = "--colocate" if headcount.colocate else f"--servers {headcount.servers}"
        raise UsageError(
            f"--workers {headcount.workers} {servers} needs {count} ranks, and this job has "
            f"{len(ranks)}.",
            f"Start it with mpiexec -n {count}, or srun --mpi=pmi2 -n {count} (pmix for Open MPI).",
        )
    if not headcount.colocate:
        return ranks[: headcount.workers], ranks[headcount.workers :]
    hosts = grouped(ranks, lambda rank: offers[rank].host)
    for host in hosts:
        if len(host) % 2:
            raise UsageError(
                f"--colocate pairs the ranks of a host, and {offers[host[0]].name} has "
                f"{len(host)}.",
                f"Give each host an even number, or start {headcount.workers} ranks, one for a "
                "pair.",
            )
    paired = [rank for host in hosts for rank in host]
    return paired[::2], paired[1::2]


def _own_cpus(ends: Sequence[Member], offers: Sequence[Offer]) -> dict[Member, int]:
    """A CPU for each end of one machine, or for none. The launcher may have bound some ranks."""
    owners: dict[int, Member] = {}
    for end in sorted(ends, key=lambda end: len(offers[end.rank].cpus)):
        cpu = next((cpu for cpu in offers[end.rank].cpus if cpu not in owners), None)
        if cpu is None:
            return {}
        owners[cpu] = end
    return {end: cpu for cpu, end in owners.items()}


def _interfaces() -> list[tuple[str, str]]:
    stats, found = psutil.net_if_stats(), []
    for name, addresses in psutil.net_if_addrs().items():
        for each in addresses if name in stats and stats[name].isup else ():
            if each.family in (socket.AF_INET, socket.AF_INET6) and "%" not in each.address:
                prefix = int(ipaddress.ip_address(each.netmask or "255.255.255.255")).bit_count()
                order = (each.family != socket.AF_INET, -stats[name].speed)
                found.append((order, name, f"{each.address}/{prefix}"))
    return [(name, address) for _, name, address in sorted(found)]


def _addresses(offers: Sequence[Offer], wanted: str | None) -> list[str]:
    hosts = {offer.host: offer for offer in offers}
    if len(hosts) == 1 and wanted is None:
        return [_LOOPBACK] * len(offers)
    choices = []
    for offer in hosts.values():
        usable = [
            (name, address)
            for name, text in offer.interfaces
            if not (address := ipaddress.ip_interface(text)).ip.is_loopback or len(hosts) == 1
        ]
        choices.append([address for name, address in usable if _matches(wanted, name, address)])
        if not choices[-1]:
            known = ", ".join(f"{name} ({address})" for name, address in usable)
            raise UsageError(
                f"{offer.name} has no interface {wanted or 'but loopback'} that the ranks can use.",
                f"Give --interface a name or a subnet from: {known}." if known else "Bring one up.",
            )
    # A bridge for containers has the same subnet on every host, but the same address too.
    subnets = [first.network for first in choices[0]]
    tries = [[[a for a in each if a.network == subnet] for each in choices] for subnet in subnets]
    if wanted or all(sum(a.version == each[0].version for a in each) == 1 for each in choices):
        tries.append(choices)
    for found in tries:
        if all(found) and len({each[0].ip for each in found}) == len(hosts):
            chosen = {host: str(each[0].ip) for host, each in zip(hosts, found, strict=True)}
            return [chosen[offer.host] for offer in offers]
    raise UsageError(
        "the hosts have no subnet in common on which their addresses differ.",
        "Choose the network with --interface, like eth0 or 10.0.0.0/16.",
    )


def _matches(
    wanted: str | None, name: str, address: ipaddress.IPv4Interface | ipaddress.IPv6Interface
) -> bool:
    try:
        return wanted in (None, name) or address.ip in ipaddress.ip_network(str(wanted), False)
    except ValueError:
        return False
