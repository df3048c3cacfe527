"""Boots a lab, and takes it down again."""

import os
import socket
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from lanebench.errors import UnavailableError, UsageError
from lanebench.tools.lab.guest import Guest
from lanebench.tools.lab.machine import DRIVERS, Machine, Topology
from lanebench.tools.lab.provision import setup
from lanebench.transports.rdma import native_path
from lanebench.units import GIB, MIB, format_size


@dataclass(frozen=True)
class Lab:
    """Running guests. `shared` is writable, and has the same path on the host and in each."""

    guests: tuple[Guest, ...]
    shared: Path


@contextmanager
def boot(
    guests: int = 2,
    *,
    cpus: int | Topology = 2,
    memory_bytes: int = 2 * GIB,
    accel: str = "tcg",
    shared: Path | None = None,
    timeout_s: float = 240,
    driver: str = "rxe",
) -> Iterator[Lab]:
    """Boot guests joined by a private wire, after fetching whatever the lab lacks.

    Each guest has one RDMA device: rxe0, which is Soft-RoCE, or with `driver="siw"` the software
    iWARP device siw0.
    Without `shared`, the shared folder is a temporary one that goes with the lab.
    """
    topology = cpus if isinstance(cpus, Topology) else Topology(cores=cpus)
    _check(guests, memory_bytes, accel, shared, driver)
    assets = setup()
    with suppress(UnavailableError):
        native_path.library()  # compiled here, as a guest is slow at it and forgets the result
    with ExitStack() as stack:
        if shared is None:
            # Open to every user in a guest, and closed to the host's by its private parent.
            private = stack.enter_context(tempfile.TemporaryDirectory(prefix="lanebench-lab-"))
            shared = Path(private, "shared")
            shared.mkdir()
            shared.chmod(0o777)
        machine = Machine(assets, shared.resolve(), topology, memory_bytes, accel, driver)
        wires: Sequence[socket.socket | None] = socket.socketpair() if guests == 2 else [None]
        booted = []
        for index, wire in enumerate(wires):
            booted.append(Guest(machine, index, wire))
            stack.callback(booted[-1].close)
        deadline = time.monotonic() + timeout_s
        for guest in booted:
            guest.wait_ready(deadline - time.monotonic())
        yield Lab(tuple(booted), machine.shared)


def _check(guests: int, memory_bytes: int, accel: str, shared: Path | None, driver: str) -> None:
    if guests not in (1, 2):
        raise UsageError(f"a lab cannot have {guests} guests.", "Ask for 1 or 2.")
    if memory_bytes < 256 * MIB:
        raise UsageError(
            f"a guest cannot boot in {format_size(memory_bytes)}.", "Give it 256 MiB or more."
        )
    if accel not in ("tcg", "kvm"):
        raise UsageError(f"there is no accelerator {accel!r}.", "Use --accel tcg or --accel kvm.")
    if driver not in DRIVERS:
        raise UsageError(
            f"the lab has no driver {driver!r}.", "Use --driver rxe for RoCE, or siw for iWARP."
        )
    if shared and (not shared.is_dir() or shared.resolve() == Path("/")):
        raise UsageError(f"cannot share {shared}.", "Name a folder that exists, other than /.")
    if accel == "kvm" and not os.access("/dev/kvm", os.R_OK | os.W_OK):
        raise UnavailableError(
            "--accel kvm needs to read and write /dev/kvm.",
            "Join the kvm group, or leave the flag out to use software emulation.",
        )
