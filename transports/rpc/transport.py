"""What the RPC transports share: one framework server for each listener, keys, and closing.

The ends meet on a socket of ours, as those of other transports do. There they agree on the limits
and on a key, which every call must show, and there they later announce a close. Messages travel
only by the framework, on a port of its own.
"""

import contextlib
import hmac
import os
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import ClassVar

from lanebench.errors import ClosedError, ConfigurationError, LanebenchError, UnreachableError
from lanebench.transports.interface.channel import Channel, Listener
from lanebench.transports.interface.endpoint import stranded_error, undelivered_error
from lanebench.transports.interface.transport import Options, Transport
from lanebench.transports.meeting.addresses import (
    Address,
    join_host_port,
    remote_host,
    split_host_port,
    tcp_address,
)
from lanebench.transports.meeting.transport import MeetingTransport
from lanebench.transports.meeting.wire import Frame, Wire, hang_up

_LINGER_S = 5.0


class End(ABC):
    """One end of a connection, as the framework carries it."""

    @abstractmethod
    def channel(self, resources: ExitStack) -> Channel:
        """The channel over it, which closes `resources` last."""

    @abstractmethod
    def sent(self) -> int:
        """How many messages have been published."""

    @abstractmethod
    def drain(self) -> int:
        """Take in messages though the program has no room, and say how many have ever arrived."""

    @abstractmethod
    def end(self) -> None:
        """The peer is gone. What has arrived can still be read."""

    @abstractmethod
    def close(self) -> None: ...


class Server(ABC):
    port: int

    @abstractmethod
    def admit(self, key: bytes, options: Options) -> End:
        """Take calls that show this key."""

    @abstractmethod
    def stop(self) -> None: ...


class RpcTransport(Transport):
    name: ClassVar[str]

    @abstractmethod
    def serve(self, host: str, port: int, options: Options) -> Server:
        """Start the framework's server. `host` is numeric."""

    @abstractmethod
    def dial(self, host: str, port: int, key: bytes, options: Options, timeout_s: float) -> End:
        """Connect to the server, and make a first call to check the key."""

    def check(self, options: Options) -> None:
        if options.wait == "spin":
            raise ConfigurationError(
                f"{self.name} cannot spin: its own threads need the CPU.", "Use the wait block."
            )

    def listen(self, address: str, options: Options) -> Listener:
        self.check(options)
        return _Listener(self, address, options)

    def connect(self, address: str, options: Options) -> Channel:
        self.check(options)
        return _Meeting(self).connect(address, options)

    def unreachable(self, host: str, port: int, reason: str) -> LanebenchError:
        return UnreachableError(
            f"cannot reach {self.name}'s own port, {join_host_port(host, port)}: {reason}.",
            "Let it through any firewall. After a fixed port it is the next one, if that is free.",
        )


class _Shared:
    """A server that stops when its listener and all its channels have closed."""

    def __init__(self, server: Server) -> None:
        self._server, self._users, self._lock = server, 1, threading.Lock()

    def acquire(self) -> Server:
        with self._lock:
            if not self._users:
                raise ClosedError("the listener is closed.", "Open another with listen().")
            self._users += 1
        return self._server

    def release(self) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._server.stop()


class _Listener(Listener):
    def __init__(self, transport: RpcTransport, address: str, options: Options) -> None:
        meeting = _Meeting(transport)
        self._timeout_s, self._process = options.timeout_s, os.getpid()
        with ExitStack() as stack:
            self._door = stack.enter_context(meeting.listen(address, options))
            self.address = self._door.address
            host, _ = split_host_port(self.address)
            if port := split_host_port(address)[1]:
                port = _next_port(host, port)
            meeting.shared = _Shared(transport.serve(host, port, options))
            stack.callback(meeting.shared.release)
            self._resources = stack.pop_all()

    def accept(self, timeout: float | None = None) -> Channel:
        if os.getpid() != self._process:
            raise stranded_error("listener")
        return self._door.accept(timeout)

    def close(self) -> None:
        # A child has none of the framework's threads, and stopping its copy would reach the parent.
        (self._resources if os.getpid() == self._process else self._door).close()

    def _descriptors(self) -> list[int]:
        return self._door._descriptors()


def _next_port(host: str, port: int) -> int:
    """The next port is one that a firewall can be told of. If it is taken, any other will serve."""
    with contextlib.suppress(ConfigurationError):
        tcp_address(join_host_port(host, port + 1)).bind().close()
        return port + 1
    return 0


class _Meeting(MeetingTransport):
    shared: _Shared

    def __init__(self, transport: RpcTransport) -> None:
        self._transport = transport
        self.protocol = f"lanebench {transport.name} 2"  # type: ignore[misc]

    def locate(self, address: str) -> Address:
        return tcp_address(address)

    def open(self, wire: Wire, options: Options, listening: bool, peer_sleeps: bool) -> Channel:
        options, timeout_s = replace(options, wait="block"), min(max(options.timeout_s, 1), 3600)
        with ExitStack() as resources:
            if listening:
                server = self.shared.acquire()
                resources.callback(self.shared.release)
                nonce = os.urandom(16).hex()
                end = server.admit(_key(options, nonce), options)
                resources.callback(end.close)
                settings = {"rpc_mode": options.settings.get("rpc_mode")}
                wire.send({"port": server.port, "nonce": nonce, "settings": settings}, timeout_s)
                wire.recv(timeout_s)
            else:
                end = self._dial(wire, options, timeout_s)
                resources.callback(end.close)
                wire.send({}, timeout_s)
            resources.callback(_Farewell(wire, end, options.timeout_s).close)
            return end.channel(resources.pop_all())

    def _dial(self, wire: Wire, options: Options, timeout_s: float) -> End:
        match wire.recv(timeout_s):
            case {"port": int(port), "nonce": str(nonce), "settings": dict(settings)}:
                host, key = remote_host(wire.socket), _key(options, nonce)
                options = replace(options, settings={"listener": settings, **options.settings})
                return self._transport.dial(host, port, key, options, timeout_s)
        raise wire.garbage("no port to call")


def _key(options: Options, nonce: str) -> bytes:
    """32 characters. It shows that a caller has met us, and tells nothing of the secret."""
    secret = os.fsencode(options.secret or "")
    return hmac.new(secret, ascii(("rpc", nonce)).encode(), "sha256").hexdigest()[:32].encode()


class _Farewell:
    """Watches the meeting socket. An end that closes says there how many messages it has sent, and
    its peer answers once they have all arrived: a framework would drop those still on their way.
    """

    def __init__(self, wire: Wire, end: End, timeout_s: float) -> None:
        self._wire, self._end = wire, end
        self._linger_s = min(max(timeout_s, 1), _LINGER_S)
        self._closing = threading.Event()
        self._speaking = threading.Lock()
        #: Whether the peer has all our messages, or has closed and so wants no more.
        self._settled = False
        self._watcher = in_background(self._watch)

    def close(self) -> None:
        self._closing.set()
        self._say({"sent": (sent := self._end.sent())})
        with contextlib.closing(self._wire):
            try:
                self._watcher.join(self._linger_s)
            finally:
                hang_up(self._wire.socket)
            self._watcher.join()
        if sent and not self._settled:
            raise undelivered_error()

    def _watch(self) -> None:
        arrived = False
        with contextlib.suppress(LanebenchError):
            sent = self._wire.recv(float("inf")).get("sent")
            self._settled, deadline = True, time.monotonic() + _LINGER_S
            while isinstance(sent, int) and not (arrived := self._end.drain() >= sent):
                if self._closing.wait(0.001) or time.monotonic() > deadline:
                    break
        self._end.end()
        if arrived:
            self._say({})
        hang_up(self._wire.socket)

    def _say(self, frame: Frame) -> None:
        with self._speaking, contextlib.suppress(LanebenchError):
            self._wire.send(frame, self._linger_s)


def in_background(job: Callable[[], None]) -> threading.Thread:
    """A channel that is left open must not keep the program from exiting."""
    thread = threading.Thread(target=job, daemon=True)
    thread.start()
    return thread
