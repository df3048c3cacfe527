"""The checks of `lanebench doctor`, and their display."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

from rich.text import Text

from lanebench.bench import host
from lanebench.bench.host import Check
from lanebench.bench.topology import Topology
from lanebench.errors import LanebenchError, require_extra
from lanebench.tools.views.terminal import console
from lanebench.transports import registry, shm
from lanebench.transports.base import Options
from lanebench.units import format_size, printable

_EXTRAS = (
    ("torch", "torch", "the model layer"),
    ("rocksdict", "rocksdb", "the rocksdb store"),
    ("matplotlib", "plot", "an HTML report"),
    ("mpi4py", "mpi", "lanebench cluster"),
)


def examine(topology: Topology, facts: dict[str, Any]) -> dict[str, list[Check]]:
    return {
        "host": [*_host(topology, facts), *host.checks(facts)],
        "transports": list(map(_transport, registry.names())),
        "rdma": _rdma(),
        "extras": list(map(_extra, _EXTRAS)),
    }


def _host(topology: Topology, facts: dict[str, Any]) -> Iterator[Check]:
    pair = topology.default_pair()
    yield Check(
        "cpus",
        pair[0] != pair[1],
        f"{facts['allowed_cpus']}; runs use {pair[0]},{pair[1]} ({topology.placement(*pair)})",
        "Allow two CPUs, so that the ends can spin (docker run --cpuset-cpus=0,1).",
    )
    yield Check(
        "machine",
        not facts["virtual"],
        "virtual: CPUs can move under a run" if facts["virtual"] else "no hypervisor is visible",
        "Pin the virtual CPUs on their host, or raise --repeat and heed the floor warnings.",
    )
    yield Check(
        "huge_pages",
        facts["huge_pages"] in ("always", "madvise"),
        f"transparent huge pages, for tables: {facts['huge_pages'] or 'none'}",
        "echo madvise | sudo tee /sys/kernel/mm/transparent_hugepage/enabled",
    )


def _attempt(name: str, attempt: Callable[[], str]) -> Check:
    try:
        return Check(name, True, attempt())
    except LanebenchError as error:
        cause, _, remedy = str(error).partition("\n")
        return Check(name, False, cause, remedy.strip())


def _transport(name: str) -> Check:
    def attempt() -> str:
        transport = registry.load(name)
        transport.check(Options(max_message_bytes=4096, slots=2))
        can = transport.capabilities
        where = "between hosts too" if can.crosses_hosts else "on this host"
        room = f"; {format_size(shm.free_bytes())} free in {shm.FOLDER}" if name == "shm" else ""
        return f"{where}; loops: {', '.join(can.loops)}{room}"

    return _attempt(name, attempt)


def _rdma() -> list[Check]:
    from lanebench.transports.rdma.diagnosis import checks

    return [Check(*check) for check in checks()]


def _extra(extra: tuple[str, str, str]) -> Check:
    def attempt() -> str:
        require_extra(*extra)
        return f"for {extra[2]}"

    return _attempt(extra[1], attempt)


def show(facts: dict[str, Any], sections: dict[str, list[Check]]) -> None:
    out = console(sys.stdout)
    title = f"{facts['name']}: {facts['cpu_model']}, Linux {facts['kernel']}"
    out.print(Text(printable(title), "bold"))
    for name, checks in sections.items():
        out.print(Text(f"\n{name}", "bold"))
        for check in checks:
            mark = Text("  ok", "green") if check.fine else Text("  !!", "yellow")
            out.print(Text.assemble(mark, f"  {check.name:<11} {check.detail}"), soft_wrap=True)
            if not check.fine and check.mend:
                out.print(Text(f"{'':18}{check.mend}", "cyan"), soft_wrap=True)
