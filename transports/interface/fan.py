"""One writer and many readers, over a channel to each reader.

The writer copies a message once, into a block of its pool. A reader on `shm` is then sent only
where that block is, and a reader on any other transport is sent its contents.
"""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from lanebench.errors import ConfigurationError, DeadlineError, LanebenchError
from lanebench.native import _endpoint
from lanebench.native.bindings import lib
from lanebench.transports.interface.channel import Channel
from lanebench.transports.interface.endpoint import Endpoint, no_memory_error
from lanebench.transports.interface.link import Link, LinkChannel
from lanebench.transports.interface.transport import Options

_MOST_NAMED = 8


@dataclass(frozen=True, eq=False)
class Reader:
    channel: Endpoint
    #: Its seat in the pool, or 0 if it is sent copies.
    seat: int


class Fan(Link):
    """A link that sends each message to all its readers, or to none. It never receives."""

    def __init__(self, channels: Iterable[Channel] = ()) -> None:
        #: Held around every use of the readers' channels.
        self.lock = threading.RLock()
        self.pool = _endpoint.Pool()
        self.readers: list[Reader] = []
        #: The readers that had no room at the latest try.
        self.laggards: list[Reader] = []
        #: If set, this is published in place of the message that was reserved.
        self.substitute: _endpoint.Memory | None = None
        self._reserved: _endpoint.Memory | None = None
        for channel in channels:
            self.add(channel)

    def add(self, channel: Channel) -> None:
        if not isinstance(channel, Endpoint):
            raise ConfigurationError(
                "this transport's channels cannot carry a broadcast.",
                "Build them with LinkChannel.",
            )
        # The list is replaced and never changed, so a loop over it is safe from a loss.
        self.readers = [*self.readers, Reader(channel, channel._join(self.pool))]

    def lose(self, reader: Reader, error: LanebenchError) -> None:
        """Called when a reader's channel fails. A subclass may drop the reader and go on."""
        raise error

    def reserve(self, size: int) -> memoryview | None:
        with self.lock:
            self.laggards = self._those_waiting(self.readers, Endpoint._await_room)
            if self.laggards:
                return None
            self._reserved = None  # which frees the block of a message that was abandoned
            if (memory := self.pool.take(size)) is None:
                raise no_memory_error(size, sending=True)
            self._reserved = memory
            return memory.lend()

    def publish(self, size: int) -> None:
        with self.lock:
            assert self._reserved
            memory, self._reserved = self._reserved, None
            if not self.pool.settle(memory):
                raise no_memory_error(size, sending=True)
            message = self.substitute or memory
            # Only a reader that has joined since the reservation can lack room, and not for long.
            for reader in self.readers:
                try:
                    if reader.channel.send(message, _endpoint.AT_ONCE) is NotImplemented:  # type: ignore[func-returns-value]
                        reader.channel.send(message)
                except LanebenchError as error:
                    self.lose(reader, error)

    def flush(self) -> bool:
        with self.lock:
            return not self._those_waiting(self._unflushed(), Endpoint._flush)

    def arm(self, sending: bool) -> list[tuple[int, int]] | None:
        with self.lock:
            watched = []
            for reader in self.awaited():
                if (descriptors := reader.channel._arm(lib.WANT_SLOT, False)) is None:
                    return None
                watched += descriptors
            return watched if self.awaited() else None

    def check(self) -> None:
        with self.lock:
            for reader in self.awaited():
                reader.channel._arm(0, True)

    def poll(self) -> memoryview | None:
        raise ConfigurationError("a publisher cannot receive.", "Use subscribe() for that.")

    def release(self) -> None:
        """Nothing is ever polled."""

    def close(self) -> None:
        """The channels stay open, since they belong to whoever added them."""
        self._reserved = None

    def awaited(self) -> list[Reader]:
        return self.laggards or self._unflushed()

    def _unflushed(self) -> list[Reader]:
        return [reader for reader in self.readers if reader.channel._unflushed]

    def _those_waiting(self, readers: list[Reader], step: Callable[..., object]) -> list[Reader]:
        waiting = []
        for reader in readers:
            try:
                if step(reader.channel, _endpoint.AT_ONCE) is NotImplemented:
                    waiting.append(reader)
            except LanebenchError as error:
                self.lose(reader, error)
        return waiting


class FanChannel(LinkChannel):
    """The calls that send, over a Fan. `options` are those of the readers' channels."""

    _link: Fan

    def __init__(self, fan: Fan, options: Options) -> None:
        super().__init__(fan, options, carries_any_size=True)
        self._prepare_in(fan.pool)

    def _send_prepared(self, memory: _endpoint.Memory, timeout: float) -> Any:
        self._link.substitute = memory
        try:
            return self.send(b"", timeout)
        finally:
            self._link.substitute = None

    def _undelivered(self, only_user: bool) -> int:
        """Each reader's channel delivers the rest when it closes."""
        return 0

    def _error(self, result: int, sending: bool, size: int, timeout_s: float) -> LanebenchError:
        if result == lib.LB_TIMEOUT and (slow := self._link.laggards):
            names = [name_of(reader) for reader in slow[:_MOST_NAMED]]
            names += [f"{len(slow) - _MOST_NAMED} more"] * (len(slow) > _MOST_NAMED)
            return DeadlineError(
                f"the message was sent to nobody, because for {timeout_s:g} s there was no room "
                f"at {', '.join(names)}.",
                "See why that reader has stopped receiving, or end it. Otherwise raise slots or "
                "the timeout.",
            )
        return super()._error(result, sending, size, timeout_s)


def name_of(reader: Reader) -> str:
    peer = reader.channel.peer
    pid = peer.pid or reader.channel._claimed_pid
    name = f"the reader with pid {pid}" if pid else "the reader"
    return f"{name} at {peer.address}" if peer.address else name
