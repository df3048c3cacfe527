"""Holds what an engine says of its path against the counters of this host's ports.

The counters include the traffic of every process. So they can show that a port carried too little
for the bytes to have gone through it, but not whose bytes it did carry.
"""

import contextlib
import socket
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from lanebench.transports import plugin
from lanebench.transports.engines.shared import host

#: The paths that go through the kernel's network stack, with the protocol of each.
_KERNEL_PATHS = {"tcp": "TCP", "sockets": "TCP", "net": "TCP", "udp": "UDP"}
_MEMORY_PATHS = ("shm", "sysv", "posix", "cma", "knem", "xpmem", "self")
#: Less traffic than this cannot be told from what opens a connection.
_LEAST_BYTES = 16384
_LARGEST_PACKET_BYTES = 4096
#: Drivers count in different ways. Each row has two files, and the bytes in one unit at most.
_RDMA_COUNTERS = (
    ("counters/port_xmit_data", "counters/port_rcv_data", 4),
    ("hw_counters/tx_bytes", "hw_counters/rx_bytes", 1),
    ("hw_counters/sent_pkts", "hw_counters/rcvd_pkts", _LARGEST_PACKET_BYTES),
)
_EMULATED_DEVICES = ("rxe", "siw")


class Traffic(NamedTuple):
    """Bytes in both directions. The RDMA figure is None unless every active port counts."""

    rdma_bytes: int | None
    network_bytes: int

    @classmethod
    def read(cls, root: Path) -> "Traffic":
        ports = list(map(_port_bytes, host.rdma_ports(root).values()))
        files = root.glob("class/net/*/statistics/[rt]x_bytes")
        network_bytes = sum(_count(file) or 0 for file in files if file.parts[-3] != "lo")
        return cls(None if None in ports or not ports else sum(filter(None, ports)), network_bytes)

    def since(self, before: "Traffic") -> "Traffic":
        now, then = self.rdma_bytes, before.rdma_bytes
        rdma_bytes = None if now is None or then is None else now - then
        return Traffic(rdma_bytes, self.network_bytes - before.network_bytes)

    def sole_carrier(self, payload_bytes: int) -> str | None:
        """Returns "rdma" or "network", if only that one carried enough for the payload.

        An engine may divide its bytes among paths, so half is enough. If neither rose, that shows
        only that some driver is slow to count.
        """
        if self.rdma_bytes is None:
            return None
        by_rdma, by_network = (
            2 * each >= payload_bytes for each in (self.rdma_bytes, self.network_bytes)
        )
        return None if by_rdma == by_network else "rdma" if by_rdma else "network"


def _count(file: Path) -> int | None:
    with contextlib.suppress(OSError, ValueError):
        return int(file.read_text())
    return None


def _port_bytes(port: Path) -> int | None:
    for *names, unit_bytes in _RDMA_COUNTERS:
        sent, received = (_count(port / name) for name in names)
        if sent is not None and received is not None:
            return (sent + received) * unit_bytes
    return None


class PathCheck:
    """Both ends make one as their channel opens, and it then writes that channel's reports."""

    def __init__(
        self, engine: str, wire: plugin.Wire, timeout_s: float, root: Path = host.SYSFS
    ) -> None:
        self._engine, self._root = engine, root
        self._ports = list(host.rdma_ports(root))
        wire.send({"rdma_ports": self._ports}, timeout_s)
        self._peer_ports = list(map(str, wire.recv(timeout_s).get("rdma_ports", ())))
        self.between_hosts = host.interface_of(plugin.remote_host(wire.socket)) is None
        self._before = Traffic.read(root)

    def report(
        self,
        path: Sequence[str],
        moved_bytes: int,
        facts: Mapping[str, Any],
        no_path_reason: str | None = None,
        warnings: Sequence[tuple[str, str]] = (),
    ) -> plugin.Report:
        """`path` is what the engine says, and `moved_bytes` is the payload so far."""
        facts, found = dict(facts), list(warnings)
        protocol = next((_KERNEL_PATHS[each] for each in path if each in _KERNEL_PATHS), None)
        uses_rdma = any(each not in (*_KERNEL_PATHS, *_MEMORY_PATHS) for each in path)
        if self.between_hosts and moved_bytes >= _LEAST_BYTES:
            traffic = Traffic.read(self._root).since(self._before)
            facts["counters"] = {"payload_bytes": moved_bytes, **traffic._asdict()}
            carrier = traffic.sole_carrier(moved_bytes)
            named = {"network"} if protocol else set()
            named |= {"rdma"} if uses_rdma else set()
            if carrier and named and carrier not in named:
                found.append(("path_contradicted", self._contradiction(path, moved_bytes, traffic)))
            if carrier == "network" and (uses_rdma or not path):
                protocol = protocol or "TCP"
        if protocol and (self._ports or self._peer_ports):
            found.insert(0, ("tcp_fallback", self._fallback(protocol)))
        emulated = all(each.startswith(_EMULATED_DEVICES) for each in self._ports)
        return plugin.Report(
            facts,
            tuple(found),
            emulated=bool(uses_rdma and self._ports and emulated),
            path=tuple(path),
            no_path_reason=None if path else no_path_reason,
        )

    def _contradiction(self, path: Sequence[str], moved_bytes: int, traffic: Traffic) -> str:
        return (
            f"{self._engine} says that it used {' and '.join(path)}, but the counters of "
            f"{socket.gethostname()} disagree. It moved {moved_bytes:,} bytes, while the network "
            f"interfaces carried {traffic.network_bytes:,} and the RDMA ports "
            f"{traffic.rdma_bytes:,}."
        )

    def _fallback(self, protocol: str) -> str:
        both = self._ports and self._peer_ports
        remedy = (
            "Check its environment variables, and that the run's address is on that port."
            if both
            else "One of the two ends sees no active RDMA port: run `lanebench doctor` at both."
        )
        ports = ", ".join(sorted({*self._ports, *self._peer_ports}))
        return (
            f"{self._engine} sent its bytes by {protocol}, although the RDMA port {ports} is "
            f"active. {remedy}"
        )
