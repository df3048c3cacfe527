"""TCP and Unix stream sockets, framed by native/lanes/sock.h."""

import functools
import socket
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from lanebench.native.bindings import ffi, lib, private_memory
from lanebench.transports.interface.channel import Channel
from lanebench.transports.interface.native_channel import NativeChannel
from lanebench.transports.interface.transport import Capabilities, Options, Report
from lanebench.transports.meeting.addresses import Address, local_host, tcp_address, unix_address
from lanebench.transports.meeting.transport import MeetingTransport
from lanebench.transports.meeting.wire import Wire, hang_up
from lanebench.units import MIB


class _Socket(MeetingTransport):
    protocol = "lanebench socket 1"

    def memory_bytes(self, options: Options) -> int:
        return int(lib.sock_memory_size(options.max_message_bytes)) + _read_ahead_bytes(options)

    def open(self, wire: Wire, options: Options, listening: bool, peer_sleeps: bool) -> Channel:
        sock = wire.socket
        if sock.family == socket.AF_UNIX:
            # TCP sizes its own buffers, and stops doing so once they are set.
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 * MIB)
        memory = private_memory(self.memory_bytes(options))
        lane = ffi.new("struct sock *")
        lib.sock_init(lane, ffi.from_buffer(memory), options.max_message_bytes, sock.fileno())
        lane.in_capacity += _read_ahead_bytes(options)
        resources = ExitStack()
        resources.enter_context(sock)
        resources.callback(hang_up, sock)
        channel = NativeChannel(lane, memory, options, resources, lambda: _report(sock))
        take_in = ffi.cast("uintptr_t", ffi.addressof(lib, "sock_take_in"))
        channel._attach_socket(sock.fileno(), int(take_in))
        channel._cross_forks(functools.partial(lib.sock_undelivered, lane))
        return channel


def _read_ahead_bytes(options: Options) -> int:
    """Room for the rest of `slots` messages, within reason. Only a sender that waits touches it."""
    frame_bytes = options.max_message_bytes + 16
    return min((options.slots - 1) * frame_bytes, max(frame_bytes, 16 * MIB))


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
    return Report(facts, link_bytes_per_s=_link_bytes_per_s(local_host(sock)))


def _link_bytes_per_s(host: str) -> float | None:
    """The rate of the card that has this address. A virtual interface's figure is made up."""
    import psutil

    for name, addresses in psutil.net_if_addrs().items():
        ours = any(address.address == host for address in addresses)
        if ours and Path("/sys/class/net", name, "device").exists():
            stats = psutil.net_if_stats().get(name)
            return stats.speed * 1e6 / 8 if stats and stats.speed > 0 else None
    return None


def wire_channel(wire: Wire, options: Options, report: Callable[[], Report] = Report) -> Channel:
    """A channel over the socket that the two ends met on, for a transport that has only regions."""
    channel = Tcp().open(wire, options, listening=False, peer_sleeps=True)
    assert isinstance(channel, NativeChannel)
    channel._make_report = report
    return channel
