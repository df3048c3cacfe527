"""Starts a Mooncake Transfer Engine, keeps it to one interface, and asks it for its protocol."""

import contextlib
import importlib
import importlib.metadata
import json
import math
import os
import socket
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lanebench.transports import plugin
from lanebench.transports.engines.shared import host

#: A handshake's frame begins with its length, which counts the byte of its kind, and that byte.
_HEADER, _METADATA = struct.Struct("=QB"), 1
_LONGEST_ANSWER_BYTES = 1 << 20
#: Mooncake takes no shorter timeout.
_LEAST_TIMEOUT_S, _MOST_TIMEOUT_S = 5, 86400


class Engine:
    """An engine with one registered buffer, and no metadata server."""

    def __init__(self, address: str, memory: memoryview, timeout_s: float) -> None:
        self._host, self._memory, self._timeout_s = address, memory, timeout_s
        self.address = plugin.address_of(memory)
        environment = host.environment("MC_")
        limit_s = math.ceil(min(max(timeout_s, _LEAST_TIMEOUT_S), _MOST_TIMEOUT_S))
        # At its usual level it writes a line for every batch.
        defaults = {"MC_LOG_LEVEL": "ERROR", "MC_TRANSFER_TIMEOUT": str(limit_s)}
        with host.starting(**defaults), _unpinned():
            self.mooncake: Any = _module().TransferEngine()
            with _listening_only_at(address):
                # It uses RDMA if it finds a device, whatever protocol is named here.
                failed = self.mooncake.initialize(_bracketed(address), "P2PHANDSHAKE", "rdma", "")
            if failed or self.mooncake.register_memory(self.address, len(memory)):
                raise plugin.ConfigurationError(
                    f"Mooncake cannot {'start' if failed else 'register its memory'} on "
                    f"{socket.gethostname()}.",
                    "MC_LOG_DIR=FOLDER keeps its log. MC_FORCE_TCP=1 keeps it off RDMA.",
                )
        self._port: int = self.mooncake.get_rpc_port()
        self.name = f"{_bracketed(address)}:{self._port}"
        packages = importlib.metadata.distributions(path=[str(Path(_module().__file__).parents[1])])
        versions = (it.version for it in packages if it.name.startswith("mooncake"))
        self.facts = {"version": next(versions, None), "environment": environment}

    def protocol(self) -> str | None:
        """The one in the description of itself that it gives its peers, who then use that."""
        with (
            contextlib.suppress(OSError, ValueError, KeyError, struct.error),
            socket.create_connection((self._host, self._port), min(self._timeout_s, 10)) as sock,
            sock.makefile("rb") as stream,
        ):
            sock.sendall(_HEADER.pack(3, _METADATA) + b"{}")
            length, _ = _HEADER.unpack(stream.read(_HEADER.size))
            answer = json.loads(stream.read(min(length - 1, _LONGEST_ANSWER_BYTES)))
            return str(answer["protocol"])
        return None


def _module() -> Any:
    try:
        return importlib.import_module("mooncake.engine")
    except ImportError as error:
        raise plugin.UnavailableError(
            f"Mooncake does not load: {error}.", "Run: sudo apt-get install libibverbs1 libcurl4"
        ) from None


def _bracketed(address: str) -> str:
    return f"[{address}]" if ":" in address else address


@contextlib.contextmanager
def _unpinned() -> Iterator[None]:
    """Mooncake's own threads move the bytes while its caller spins. On the one CPU of a
    worker they would get half of it at best, so they may use all that the worker's parent may."""
    own = os.sched_getaffinity(0)
    with contextlib.suppress(OSError):
        os.sched_setaffinity(0, own | os.sched_getaffinity(os.getppid()))
    try:
        yield
    finally:
        os.sched_setaffinity(0, own)


def _listening_ports() -> set[tuple[str, int]]:
    import psutil

    process = psutil.Process()
    sockets = (getattr(process, "net_connections", None) or process.connections)("tcp")
    return {(each.laddr.ip, each.fd) for each in sockets if each.status == psutil.CONN_LISTEN}


@contextlib.contextmanager
def _listening_only_at(address: str) -> Iterator[None]:
    """Mooncake listens on every interface, has no setting for that, and lets anyone who connects
    read and write its memory. So the sockets that it opens are bound to the address's interface."""
    interface, before = host.interface_of(address), _listening_ports()
    yield
    for listening_at, descriptor in _listening_ports() - before:
        if interface and listening_at in ("0.0.0.0", "::"):
            with socket.socket(fileno=os.dup(descriptor)) as sock:
                try:
                    sock.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, interface.encode())
                except PermissionError:
                    raise plugin.UnavailableError(
                        f"Mooncake cannot be kept from listening beyond {interface}.",
                        "That needs Linux 5.7, or else CAP_NET_RAW.",
                    ) from None
