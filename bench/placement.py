"""Which CPUs the clients and the server's threads get."""

from collections.abc import Mapping
from typing import Any

from lanebench.bench.case import Case
from lanebench.bench.topology import Topology, format_cpu_list
from lanebench.errors import UsageError

Cpus = tuple[tuple[int, ...], tuple[int, ...]]


def assign_cpus(case: Case, values: Mapping[str, Any], topology: Topology) -> Cpus:
    """The flags' CPUs, or else a CPU for everyone while they last. A peer chooses its own."""
    if "cpus" in values and values.keys() & {"client_cpus", "server_cpus"}:
        raise UsageError(
            "--cpus names both ends' CPUs.", "Leave out --client-cpus and --server-cpus."
        )
    clients, servers = values.get("client_cpus", ()), values.get("server_cpus", ())
    if "cpus" in values:
        clients, servers = values["cpus"][:1], values["cpus"][1:]
    require_allowed(clients if case.peer else clients + servers, topology)

    first, second = topology.default_pair()
    if not servers and not case.peer:
        spare = len(topology.allowed) - (len(clients) or 1)
        wanted = min(case.server_threads, max(spare, 1))
        servers = pick_cpus(topology, second, wanted, clients or (first,))
    return clients or pick_cpus(
        topology, first, case.clients, () if case.peer else servers
    ), servers


def pick_cpus(topology: Topology, best: int, count: int, taken: tuple[int, ...]) -> tuple[int, ...]:
    """Up to `count` CPUs that are not taken, on cores of their own where there are enough."""
    home, picked = topology.cpu(best), list[int]()
    free = [cpu for cpu in topology.allowed if cpu not in taken]
    while free and len(picked) < count:
        busy = {topology.cpu(cpu).core for cpu in (*taken, *picked) if cpu in topology.cpus}
        cpu = min(
            map(topology.cpu, free),
            key=lambda cpu: (cpu.core in busy, cpu.node != home.node, cpu.number != best),
        )
        picked.append(cpu.number)
        free.remove(cpu.number)
    return tuple(picked) or (best,)


def require_allowed(cpus: tuple[int, ...], topology: Topology) -> None:
    for cpu in cpus:
        if cpu not in topology.allowed:
            raise UsageError(
                f"CPU {cpu} is outside the allowed set.",
                f"Choose from {format_cpu_list(topology.allowed)}.",
            )


def share_of(cpus: tuple[int, ...], index: int, count: int) -> tuple[int, ...]:
    """The CPUs of one of `count` clients or threads."""
    return cpus[index % len(cpus) :: count] if count <= len(cpus) else (cpus[index % len(cpus)],)


def shares_cpus(case: Case) -> bool:
    if case.clients > len(case.client_cpus) or 0 < len(case.server_cpus) < case.server_threads:
        return True
    return not case.peer and not set(case.client_cpus).isdisjoint(case.server_cpus)
