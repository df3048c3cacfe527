"""The transport interface in Python, and the channel that waits on it."""

import contextlib
import select
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from lanebench.errors import LanebenchError
from lanebench.native.core import Probe
from lanebench.transports import channel
from lanebench.transports.base import Options, Report

if TYPE_CHECKING:
    from lanebench.transports.channel import Bytes

_T = TypeVar("_T")
_SENDING, _RECEIVING = True, False
_LINGER_S = 5.0


class Link(ABC):
    """One end of a connection, as native/lane.h has it in C.

    No call blocks, and no two run at once. `reserve` and `poll` may be repeated or abandoned. They
    raise PeerLostError once the peer is gone, `poll` only after its last message.
    """

    #: Set during a stamped pass, for a link whose stage boundaries lie inside its calls.
    probe: Probe | None = None

    @abstractmethod
    def reserve(self, size: int) -> memoryview | None:
        """A new view of room for the next message, or None if there is no room yet."""

    @abstractmethod
    def publish(self, size: int) -> None:
        """Commit the reserved message."""

    def flush(self) -> bool:
        """Push out what is published or released. False while some remains."""
        return True

    @abstractmethod
    def poll(self) -> memoryview | None:
        """A view of the oldest message, or None."""

    @abstractmethod
    def release(self) -> None:
        """Be done with the polled message."""

    @abstractmethod
    def arm(self, sending: bool) -> list[tuple[int, int]] | None:
        """Announce sleep until there is a slot, or else a message, and then look again.

        Returns the descriptors and `select.POLL*` events to sleep on, or None not to sleep.
        """

    def check(self) -> None:
        """Consume wake-ups, and look for a dead peer."""

    def report(self) -> Report:
        return Report()

    @abstractmethod
    def close(self) -> None: ...


class LinkChannel(channel.Channel):
    """Adds waiting, deadlines, limits and stage marks to a Link."""

    def __init__(self, link: Link, options: Options) -> None:
        self._link = link
        self._options = options
        self._closed = False
        self._lock = threading.RLock()
        self._turns = (threading.Lock(), threading.Lock())
        self._owners = [0, 0]

    def send(self, data: "Bytes", /, timeout: float | None = None) -> None:
        source = _flat(data)
        self._slot_view(len(source), timeout)[:] = source
        self._publish(len(source), timeout)

    def recv(self, timeout: float | None = None) -> bytes:
        message = bytes(self._message_view(timeout))
        self._release()
        return message

    def recv_into(self, buffer: "Bytes", /, timeout: float | None = None) -> int:
        target = _flat(buffer)
        if target.readonly:
            raise BufferError("recv_into needs a writable buffer")
        message = self._message_view(timeout)
        if (size := len(message)) > len(target):
            self._abandon(_RECEIVING)
            raise channel.small_buffer_error(size)
        target[:size] = message
        self._release()
        return size

    def close(self) -> None:
        with self._lock:
            if self._closed:
                return
            self._closed = True
            deadline = time.monotonic() + min(self._options.timeout_s, _LINGER_S)
            with contextlib.closing(self._link), contextlib.suppress(LanebenchError):
                while not self._link.flush() and time.monotonic() < deadline:
                    time.sleep(0.001)

    def _slot_view(self, size: int, timeout: float | None) -> memoryview:
        if size > self.max_message_bytes and not self._closed:
            raise channel.too_big_error(size, self.max_message_bytes)
        if probe := self._link.probe:
            probe.mark("sync")
        view = self._begin(_SENDING, lambda: self._link.reserve(size), timeout)
        if probe:
            probe.inject("slot")
            probe.mark("slot")
        return view

    def _publish(self, size: int, timeout: float | None) -> None:
        link = self._link
        try:
            if probe := link.probe:
                probe.inject("copy")
                probe.mark("copy")
                probe.inject("sync")
            with self._lock:
                self._require_open()
                link.publish(size)
                flushed = link.flush()
            if not flushed:
                self._wait(_SENDING, lambda: link.flush() or None, self._timeout_s(timeout))
            if probe:
                probe.mark("sync")
        finally:
            self._abandon(_SENDING)

    def _message_view(self, timeout: float | None) -> memoryview:
        view = self._begin(_RECEIVING, self._link.poll, timeout)
        if probe := self._link.probe:
            probe.mark("wait")
        return view

    def _release(self) -> None:
        if probe := self._link.probe:
            probe.mark("copy")
        try:
            with self._lock:
                if not self._closed:
                    self._link.release()
                    self._link.flush()
        except LanebenchError:
            pass  # The caller has its message, and the next call meets the same failure.
        finally:
            self._abandon(_RECEIVING)
        if probe:
            probe.mark("slot")

    def _abandon(self, sending: bool) -> None:
        self._owners[sending] = 0
        self._turns[sending].release()

    def _ready(self) -> bool:
        try:
            with self._lock:
                self._require_open()
                self._flush_quietly()
                return self._link.poll() is not None
        except LanebenchError:
            return True

    def _arm(self) -> list[tuple[int, int]] | None:
        return self._link.arm(_RECEIVING)

    def _check(self) -> None:
        if not self._closed:
            self._link.check()

    def _set_probe(self, probe: Probe | None) -> None:
        self._link.probe = probe

    def _report(self) -> Report:
        return self._link.report()

    def _require_open(self) -> None:
        if self._closed:
            raise channel.closed_error()

    def _flush_quietly(self) -> None:
        # Failing to send must not hide the messages that are still to be received.
        with contextlib.suppress(LanebenchError):
            self._link.flush()

    def _timeout_s(self, timeout: float | None) -> float:
        if timeout is not None and not timeout >= 0:
            raise ValueError("a timeout is a number of seconds, 0 or more")
        return self._options.timeout_s if timeout is None else timeout

    def _begin(
        self, sending: bool, attempt: Callable[[], memoryview | None], timeout: float | None
    ) -> memoryview:
        """Take a direction, in turn with other threads, and get its slot or message."""
        self._require_open()
        timeout_s, me = self._timeout_s(timeout), threading.get_ident()
        if self._owners[sending] == me:
            raise channel.view_open_error()
        if not self._turns[sending].acquire(True, min(timeout_s, threading.TIMEOUT_MAX)):
            raise channel.timeout_error(sending, timeout_s)
        self._owners[sending] = me
        try:
            if (view := self._wait(sending, attempt, timeout_s)) is None:
                raise channel.timeout_error(sending, timeout_s)
        except BaseException:
            self._abandon(sending)
            raise
        return view

    def _wait(self, sending: bool, attempt: Callable[[], _T | None], timeout_s: float) -> _T | None:
        link, mode = self._link, self._options.wait
        start = checked = time.monotonic()
        expired = woken = False
        while True:
            with self._lock:
                self._require_open()
                if woken:
                    link.check()
                    checked = time.monotonic()
                if (found := attempt()) is not None or expired:
                    return found
                self._flush_quietly()
                now = time.monotonic()
                expired = now - start >= timeout_s
                woken = expired or now - checked > channel.SLICE_S
                spin = mode == "spin" or (
                    mode == "adaptive" and now - start < channel.ADAPTIVE_SPIN_S
                )
                watched = None if spin or expired else link.arm(sending)
            if watched is not None:
                poller = select.poll()
                for descriptor, events in watched:
                    poller.register(descriptor, events)
                poller.poll(min(start + timeout_s - now, channel.SLICE_S) * 1000)
                woken = True


def _flat(buffer: Any) -> memoryview:
    view = memoryview(buffer)
    if not view.c_contiguous:
        raise BufferError("the buffer is not contiguous; copy it, or use numpy.ascontiguousarray")
    return view.cast("B") if view.nbytes else memoryview(bytearray())
