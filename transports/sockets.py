"""TCP and Unix stream sockets, framed by native/sock.h."""

import socket
from contextlib import ExitStack
from pathlib import Path

from lanebench.native.core import ffi, lib, private_memory
from lanebench.transports.addresses import Address, tcp_address, unix_address
from lanebench.transports.base import Capabilities, Options, Report
from lanebench.transports.channel import Channel
from lanebench.transports.meeting import MeetingTransport
from lanebench.transports.native_channel import NativeChannel
from lanebench.transports.wire import Wire
from lanebench.units import MIB


class _Socket(MeetingTransport):
    protocol = "lanebench socket 1"

    def memory_bytes(self, options: Options) -> int:
        return int(lib.sock_memory_size(options.max_message_bytes))

    def open(self, wire: Wire, options: Options, listening: bool, peer_sleeps: bool) -> Channel:
        sock = wire.socket
        if sock.family == socket.AF_UNIX:
            # TCP sizes its own buffers, and stops doing so once they are set.
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 * MIB)
        memory = private_memory(self.memory_bytes(options))
        lane = ffi.new("struct sock *")
        lib.sock_init(lane, ffi.from_buffer(memory), options.max_message_bytes, sock.fileno())
        resources = ExitStack()
        resources.enter_context(sock)
        return NativeChannel(lane, memory, options, resources, lambda: _report(sock))


class Tcp(_Socket):
    capabilities = Capabilities(crosses_hosts=True, kernel_copies=True)

    def locate(self, address: str) -> Address:
        return tcp_address(address)


class Unix(_Socket):
    capabilities = Capabilities(kernel_copies=True)

    def locate(self, address: str) -> Address:
        return unix_address("uds", address, paths=True)


def _report(sock: socket.socket) -> Report:
    facts: dict[str, object] = {
        "send_buffer_bytes": sock.getsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF)
    }
    if sock.family == socket.AF_UNIX:
        return Report(facts)
    algorithm = sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, 16)
    facts["congestion_control"] = algorithm.rstrip(b"\0").decode()
    return Report(facts, link_bytes_per_s=_link_bytes_per_s(sock.getsockname()[0]))


def _link_bytes_per_s(local_host: str) -> float | None:
    """The rate of the card that has this address. A virtual interface's figure is made up."""
    import psutil

    for name, addresses in psutil.net_if_addrs().items():
        ours = any(address.address == local_host for address in addresses)
        if ours and Path("/sys/class/net", name, "device").exists():
            stats = psutil.net_if_stats().get(name)
            return stats.speed * 1e6 / 8 if stats and stats.speed > 0 else None
    return None
