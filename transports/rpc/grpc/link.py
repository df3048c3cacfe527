"""What the ends of both modes share: an ordered inbox, stage marks, failure and waking."""

import contextlib
import os
import select
import threading
from abc import abstractmethod
from contextlib import ExitStack
from typing import Any

from lanebench.errors import CorruptError, LanebenchError, PeerLostError
from lanebench.native.bindings import STAGES, private_memory
from lanebench.transports.interface.channel import Channel
from lanebench.transports.interface.link import Link, LinkChannel
from lanebench.transports.interface.shortcuts import Asking, Handler, Handling
from lanebench.transports.interface.transport import Options, Report
from lanebench.transports.rpc import transport as rpc
from lanebench.transports.rpc.grpc.messages import Message, Parcel


class GrpcLink(Link, rpc.End):
    """`_lock` guards the fields that gRPC's threads share with the program's."""

    def __init__(self, options: Options, key: bytes = b"") -> None:
        self.options, self._key = options, key
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        #: The handler that requests go to, during a pass.
        self._handler: Handler | None = None
        self._inbox: dict[int, Parcel] = {}
        self._sent = self._arrived = self._taken = 0
        self._failure: Exception | None = None
        self._draining = False
        self._slot = private_memory(options.max_message_bytes)
        self._polled: bytes | None = None
        self._armed = [False, False]
        self.resources = ExitStack()
        self._bells = [self._new_bell(), self._new_bell()]

    @abstractmethod
    def _has_room(self) -> bool: ...

    @abstractmethod
    def _transmit(self, data: bytes) -> None: ...

    def _read_ahead(self) -> None:
        """Have gRPC bring more messages, if the inbox has room."""

    def _cancel(self) -> None:
        """End the calls that are open."""

    def ask(self, request: bytes) -> bytes:
        raise NotImplementedError

    def handle(self, handler: Handler) -> None:
        raise NotImplementedError

    def reserve(self, size: int) -> memoryview | None:
        if self._failure:
            raise self._failure
        return self._slot[:size] if self._has_room() else None

    def publish(self, size: int) -> None:
        if self.probe:
            self.probe.mark("sync")
        self._transmit(self._encode(self._slot[:size]))

    def poll(self) -> memoryview | None:
        if self._polled is None:
            with self._lock:
                if (parcel := self._pop()) is None and self._failure:
                    raise self._failure
                if parcel is None:
                    self._read_ahead()
                    return None
                if self._armed[True]:
                    self._ring()
            self._polled = self._decode(parcel)
        return memoryview(self._polled)

    def release(self) -> None:
        self._polled = None

    def arm(self, sending: bool) -> list[tuple[int, int]] | None:
        with self._lock:
            if self._failure or self._is_ready(sending):
                return None
            if not self._armed[sending]:
                self._armed[sending] = True
                with contextlib.suppress(BlockingIOError):
                    os.eventfd_read(self._bells[sending])
        return [(self._bells[sending], select.POLLIN)]

    def report(self) -> Report:
        import grpc

        return Report({"grpcio": grpc.__version__})

    def channel(self, resources: ExitStack) -> Channel:
        return GrpcChannel(self, resources)

    def sent(self) -> int:
        return self._sent

    def drain(self) -> int:
        with self._lock:
            self._draining = True
            self._read_ahead()
            self._changed.notify_all()
            return self._arrived

    def end(self) -> None:
        self._fail(PeerLostError("the peer closed the channel or died.", "Look at its output."))

    def close(self) -> None:
        self.end()
        self._inbox.clear()
        self.resources.close()

    def _new_bell(self) -> int:
        bell = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self.resources.callback(os.close, bell)
        return bell

    def _is_ready(self, sending: bool) -> bool:
        if sending:
            return self._has_room()
        return self._polled is not None or self._taken + 1 in self._inbox

    def _ring(self) -> None:
        for sending in (False, True):
            if self._armed[sending] and (self._failure or self._is_ready(sending)):
                self._armed[sending] = False
                os.eventfd_write(self._bells[sending], 1)

    def _fail(self, error: Exception) -> Exception:
        """Returns the first failure, as later ones are its effects."""
        with self._lock:
            first, self._failure = not self._failure, self._failure or error
            self._finish(self._failure)
            self._ring()
            self._changed.notify_all()
        if first:
            self._cancel()
        return self._failure

    def _finish(self, error: Exception | None) -> None:
        with self._lock:
            handler, self._handler = self._handler, None
        if handler:
            handler.finish(error)

    def _inbox_has_room(self) -> bool:
        return self._draining or len(self._inbox) < self.options.slots

    def _deliver(self, parcel: Parcel) -> None:
        self._inbox[parcel[0].number] = parcel
        self._arrived += 1
        self._ring()

    def _pop(self) -> Parcel | None:
        if parcel := self._inbox.pop(self._taken + 1, None):
            self._changed.notify_all()
        return parcel

    def _encode(self, payload: bytes | memoryview) -> bytes:
        return self._serialise(
            Message(payload=bytes(payload), number=self._sent + 1, key=self._key)
        )

    def _serialise(self, message: Any) -> bytes:
        self._sent += 1
        if probe := self.probe:
            probe.mark("copy")
        data: bytes = message.SerializeToString()
        if probe:
            probe.mark("codec")
        return data

    def _encode_request(self, request: bytes) -> bytes:
        """As `_encode`, with the marks and delays that LinkChannel.send would add."""
        if not (probe := self.probe):
            return self._encode(request)
        probe.inject("slot")
        probe.mark("sync")
        probe.inject("copy")
        data = self._encode(request)
        probe.inject("sync")
        probe.mark("sync")
        return data

    def _decode(self, parcel: Parcel) -> bytes:
        message, parse_ns = parcel
        if probe := self.probe:
            probe.mark("wait")
            spent_ns = probe.pointer.spent_ns
            parse_ns = min(parse_ns, spent_ns[STAGES["wait"]])
            spent_ns[STAGES["wait"]] -= parse_ns
            spent_ns[STAGES["codec"]] += parse_ns
        payload: bytes = message.payload
        if probe:
            probe.mark("copy")
        self._taken += 1
        if message.number != self._taken or len(payload) > self.options.max_message_bytes:
            raise self._fail(garbled())
        return payload

    def _step(self, handler: Handler, parcel: Parcel) -> tuple[bytes | None, bool]:
        """The reply, serialised, and whether the pass has ended."""
        with handler.turn:
            reply, ended = handler.step(request := self._decode(parcel))
            if reply is request:  # an echo sends back the message that it has
                parcel[0].number, parcel[0].key = self._sent + 1, self._key
                return self._serialise(parcel[0]), ended
            return None if reply is None else self._encode(reply), ended


def garbled() -> LanebenchError:
    return CorruptError(
        "the peer sent an impossible length or sequence number.",
        "Check that both ends run the same lanebench.",
    )


class GrpcChannel(LinkChannel, Asking, Handling):
    _link: GrpcLink

    def __init__(self, link: GrpcLink, resources: ExitStack) -> None:
        super().__init__(link, link.options)
        self._resources = resources
        self._keep_until_closed(resources)

    def _release(self) -> None:
        # The link must outlast the farewell, so it closes among the resources.
        self._resources.close()

    def ask(self, request: bytes) -> bytes:
        return self._link.ask(request)

    def handle(self, handler: Handler) -> None:
        self._link.handle(handler)
