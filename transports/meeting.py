"""The base of transports whose ends first meet on a socket, and agree there on the limits."""

import contextlib
import time
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar

from lanebench.errors import ConfigurationError, PeerLostError, explain
from lanebench.transports.addresses import Address, join_host_port
from lanebench.transports.base import Options, Transport
from lanebench.transports.channel import Channel, Listener
from lanebench.transports.doorway import Doorway, knock
from lanebench.transports.wire import Frame, Wire


class MeetingTransport(Transport):
    #: Names the transport and the version of its format; both ends must agree.
    protocol: ClassVar[str]

    @abstractmethod
    def locate(self, address: str) -> Address: ...

    @abstractmethod
    def open(self, wire: Wire, options: Options, listening: bool, peer_sleeps: bool) -> Channel:
        """Make one end's channel, which then owns the wire. Errors reach the other end too."""

    def listen(self, address: str, options: Options) -> Listener:
        return _Listener(self, address, options)

    def connect(self, address: str, options: Options) -> Channel:
        hello = {"wait": options.wait}
        wire = knock(self.locate(address), self.protocol, options.secret, hello, options.timeout_s)
        with _reporting(wire):
            terms = wire.recv(options.timeout_s)
            return self.open(wire, _agree(wire, options, terms), False, terms.get("wait") != "spin")


def _agree(wire: Wire, options: Options, terms: Frame) -> Options:
    try:
        return replace(options, max_message_bytes=terms["max_message_bytes"], slots=terms["slots"])
    except (KeyError, ConfigurationError):
        raise wire.garbage("impossible limits") from None


@contextlib.contextmanager
def _reporting(wire: Wire) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if isinstance(error, Exception):
            wire.send_error(explain(error))
        wire.close()
        raise


class _Listener(Listener):
    def __init__(self, transport: MeetingTransport, address: str, options: Options) -> None:
        self._transport, self._options = transport, options
        self._doorway = Doorway(transport.locate(address), transport.protocol, options.secret)
        self.address = join_host_port(*self._doorway.bound) if self._doorway.bound else address

    def accept(self, timeout: float | None = None) -> Channel:
        options = self._options
        terms = {name: getattr(options, name) for name in ("max_message_bytes", "slots", "wait")}
        deadline = time.monotonic() + (options.timeout_s if timeout is None else timeout)
        while True:
            wire, hello = self._doorway.admit(round(max(deadline - time.monotonic(), 0), 2))
            # A caller that gives up half way is no reason to stop waiting for the next.
            with contextlib.suppress(PeerLostError), _reporting(wire):
                wire.send(terms, options.timeout_s)
                return self._transport.open(wire, options, True, hello.get("wait") != "spin")

    def close(self) -> None:
        self._doorway.close()
