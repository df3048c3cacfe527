"""The base of transports whose ends first meet on a socket, and agree there on the limits."""

import contextlib
import os
import socket
import time
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar

from lanebench.errors import ConfigurationError, PeerLostError, explain
from lanebench.native import _endpoint
from lanebench.transports.interface.channel import Channel, Listener, Peer
from lanebench.transports.interface.endpoint import Endpoint
from lanebench.transports.interface.transport import Options, Transport, seconds, whole_number
from lanebench.transports.meeting.addresses import Address, join_host_port, remote_host
from lanebench.transports.meeting.doorway import BROADCAST, Doorway, credentials_of, knock
from lanebench.transports.meeting.wire import Frame, Wire


class MeetingTransport(Transport):
    #: Names the transport and the version of its format; both ends must agree.
    protocol: ClassVar[str]
    #: Whether both ends must be one user's, even where they meet through a file.
    _one_user: ClassVar[bool] = False

    @abstractmethod
    def locate(self, address: str) -> Address: ...

    @abstractmethod
    def open(self, wire: Wire, options: Options, listening: bool, peer_sleeps: bool) -> Channel:
        """Make one end's channel, which then owns the wire. Errors reach the other end too."""

    def listen(self, address: str, options: Options) -> Listener:
        return _Listener(self, address, options)

    def connect(self, address: str, options: Options) -> Channel:
        greeting = _protocol(self, options), options.secret, _introduction(options)
        wire = knock(self.locate(address), *greeting, options.timeout_s, one_user=self._one_user)
        with _reporting(wire):
            terms = wire.recv(options.timeout_s)
            return _open(self, wire, _agree(wire, options, terms), False, terms)


def _protocol(transport: MeetingTransport, options: Options) -> str:
    """The number is that of the notes in native/pool/carrier.h, which go over every transport."""
    return f"{transport.protocol}, notes 1{BROADCAST * options.broadcast}"


def _introduction(options: Options) -> Frame:
    return {"wait": options.wait, "pid": os.getpid()}


def peer_of(sock: socket.socket) -> Peer:
    if sock.family == socket.AF_UNIX:
        pid, uid = credentials_of(sock)
        return Peer(pid or None, uid)
    try:
        return Peer(address=join_host_port(remote_host(sock), sock.getpeername()[1]))
    except OSError:  # The peer has already gone.
        return Peer()


def _open(
    transport: MeetingTransport, wire: Wire, options: Options, listening: bool, peer: Frame
) -> Channel:
    identity = peer_of(wire.socket)
    channel = transport.open(wire, options, listening, peer.get("wait") != "spin")
    if isinstance(channel, Endpoint):
        channel.peer, channel._socket = identity, wire.socket
        channel._keep_until_closed(wire.socket)
        if identity.address and type(pid := peer.get("pid")) is int:
            channel._claimed_pid = pid
    return channel


def _agree(wire: Wire, options: Options, terms: Frame) -> Options:
    try:
        limit = None if options.limit_bytes is None else whole_number("", terms["limit_bytes"])
        slot, slots = terms["max_message_bytes"], terms["slots"]
        return replace(options, max_message_bytes=slot, slots=slots, limit_bytes=limit)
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
        self._timeout_s = options.timeout_s
        terms = _protocol(transport, options), options.secret, transport._one_user
        self._doorway = Doorway(transport.locate(address), *terms)
        self.address = join_host_port(*self._doorway.bound) if self._doorway.bound else address

    def accept(self, timeout: float | None = None) -> Channel:
        timeout_s = self._timeout_s if timeout is None else seconds(timeout)
        deadline = time.monotonic() + timeout_s
        while True:
            _endpoint.uninterrupted(self._admit)
            if channel := self._take_early():
                return channel
            self._doorway.pause(deadline, timeout_s)

    def _admit(self) -> None:
        options = self._options
        terms = _introduction(options) | {
            "max_message_bytes": options.max_message_bytes,
            "limit_bytes": options.longest_message_bytes,
            "slots": options.slots,
        }
        # A caller that gives up half way is no reason to stop waiting for the next.
        while not self._early and (admitted := self._doorway.try_admit()):
            wire, hello = admitted
            with contextlib.suppress(PeerLostError), _reporting(wire):
                wire.send(terms, options.timeout_s)
                self._early.append(_open(self._transport, wire, options, True, hello))

    def _descriptors(self) -> list[int]:
        return [each for source in self._doorway.sources() if (each := source.fileno()) >= 0]

    def _all_descriptors(self) -> list[int]:
        return list({*self._descriptors(), self._doorway.fileno()} - {-1})

    def close(self) -> None:
        self._doorway.close()
