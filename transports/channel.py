"""The two things that a program holds: a listener, and a channel of whole, ordered messages."""

import operator
import select
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Self

from lanebench.errors import ClosedError, ConfigurationError, DeadlineError, LanebenchError
from lanebench.native.core import Probe, lib
from lanebench.transports.base import Options, Report
from lanebench.units import format_size

if TYPE_CHECKING:
    import numpy
    from typing_extensions import Buffer

    # numpy's own types say that an array is a buffer only from Python 3.12.
    Bytes = Buffer | numpy.ndarray[Any, Any]

#: The longest that any sleep goes without a look at signals, the peer and the deadline.
SLICE_S = 0.05
ADAPTIVE_SPIN_S: float = lib.ADAPTIVE_SPIN_NS / 1e9


class Listener(ABC):
    #: Where to connect; it holds the real port if port 0 was asked for.
    address: str

    @abstractmethod
    def accept(self, timeout: float | None = None) -> "Channel":
        """Wait for the next connection."""

    @abstractmethod
    def close(self) -> None:
        """Stop listening. Channels already accepted stay open."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Channel:
    """Every `timeout` is in seconds; None means the one that the channel was opened with.

    One thread can send while another receives; threads that do the same take turns.
    """

    _options: Options
    #: Where all its slots lie, if they lie in one place.
    _memory: memoryview | None = None

    @property
    def max_message_bytes(self) -> int:
        return self._options.max_message_bytes

    @property
    def slots(self) -> int:
        return self._options.slots

    def send(self, data: "Bytes", /, timeout: float | None = None) -> None:
        """Send any contiguous buffer as one message. After a timeout, none of it was sent."""
        raise NotImplementedError

    def recv(self, timeout: float | None = None) -> bytes:
        """Return the next message."""
        raise NotImplementedError

    def recv_into(self, buffer: "Bytes", /, timeout: float | None = None) -> int:
        """Copy the next message to the start of `buffer`, and return its size in bytes."""
        raise NotImplementedError

    def reserve(
        self, size: int, timeout: float | None = None
    ) -> AbstractContextManager[memoryview]:
        """Write a message in place. It is sent when the block ends, unless by an exception."""
        if (size := operator.index(size)) < 0:
            raise ConfigurationError(f"a message cannot have {size} bytes.", "Reserve 0 or more.")
        return _Reservation(self, size, timeout)

    def receive(self, timeout: float | None = None) -> AbstractContextManager[memoryview]:
        """Read the next message in place. Its slot is reused after the block ends."""
        return _Delivery(self, timeout)

    def close(self) -> None:
        """Messages already sent can still be received by the peer."""
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    # What the two kinds of channel, NativeChannel and LinkChannel, provide.

    def _slot_view(self, size: int, timeout: float | None) -> memoryview:
        raise NotImplementedError

    def _publish(self, size: int, timeout: float | None) -> None:
        raise NotImplementedError

    def _message_view(self, timeout: float | None) -> memoryview:
        raise NotImplementedError

    def _release(self) -> None:
        raise NotImplementedError

    def _abandon(self, sending: bool) -> None:
        raise NotImplementedError

    def _ready(self) -> bool:
        """Whether receiving would return, or fail, at once."""
        raise NotImplementedError

    def _arm(self) -> list[tuple[int, int]] | None:
        """Announce sleep. Returns descriptors and events to poll, or None if a message is here."""
        raise NotImplementedError

    def _check(self) -> None:
        """Consume wake-ups, and look for a dead peer."""

    def _set_probe(self, probe: Probe | None) -> None:
        raise NotImplementedError

    def _report(self) -> Report:
        return Report()


# These are classes, not generators, because a generator costs more than a message's journey.


class _Reservation:
    __slots__ = ("_channel", "_size", "_timeout", "_view")

    def __init__(self, channel: Channel, size: int, timeout: float | None) -> None:
        self._channel, self._size, self._timeout = channel, size, timeout

    def __enter__(self) -> memoryview:
        self._view = self._channel._slot_view(self._size, self._timeout)
        return self._view

    def __exit__(self, failure: object, *details: object) -> None:
        _withdraw(self._view)
        if failure:
            self._channel._abandon(True)
        else:
            self._channel._publish(self._size, self._timeout)


class _Delivery:
    __slots__ = ("_channel", "_timeout", "_view")

    def __init__(self, channel: Channel, timeout: float | None) -> None:
        self._channel, self._timeout = channel, timeout

    def __enter__(self) -> memoryview:
        self._view = self._channel._message_view(self._timeout).toreadonly()
        return self._view

    def __exit__(self, *exception: object) -> None:
        _withdraw(self._view)
        self._channel._release()


def _withdraw(view: memoryview) -> None:
    try:  # noqa: SIM105
        view.release()
    except BufferError:
        pass  # An array made from it lives on. It keeps the memory mapped, so it cannot crash.


def wait_any(channels: Sequence[Channel], timeout_s: float) -> list[Channel]:
    """The channels, of any transports, that can be received from; none if the time runs out."""
    waits = {channel._options.wait for channel in channels}
    start = time.monotonic()
    while not (ready := [channel for channel in channels if channel._ready()]):
        waited_s = time.monotonic() - start
        if waited_s >= timeout_s:
            for channel in channels:
                channel._check()
            return [channel for channel in channels if channel._ready()]
        if "spin" not in waits and ("block" in waits or waited_s > ADAPTIVE_SPIN_S):
            _sleep_on(channels, min(timeout_s - waited_s, SLICE_S))
    return ready


def _sleep_on(channels: Sequence[Channel], limit_s: float) -> None:
    poller, owners = select.poll(), {}
    for channel in channels:
        if (watched := channel._arm()) is None:
            return
        for descriptor, events in watched:
            poller.register(descriptor, events)
            owners[descriptor] = channel
    for descriptor, _ in poller.poll(limit_s * 1000):
        owners[descriptor]._check()


def closed_error() -> ClosedError:
    return ClosedError("the channel is closed.", "Open another with connect() or accept().")


def view_open_error() -> LanebenchError:
    return ConfigurationError(
        "this thread still has a view open in the same direction.",
        "End the `with` block of reserve() or receive() first.",
    )


def too_big_error(size: int, limit: int) -> LanebenchError:
    return ConfigurationError(
        f"a message of {size} bytes is over this channel's limit of {limit} "
        f"({format_size(limit)}).",
        "Raise max_message_bytes in listen(), or split the message.",
    )


def small_buffer_error(size: int) -> LanebenchError:
    return ConfigurationError(
        f"the next message has {size} bytes, more than the buffer holds.",
        "It is still there: receive it with a larger buffer, or with recv().",
    )


def timeout_error(sending: bool, timeout_s: float) -> DeadlineError:
    awaited = "no slot came free" if sending else "no message came"
    return DeadlineError(
        f"{awaited} within {timeout_s:g} s.",
        "Check that the peer is running, or raise the timeout.",
    )
