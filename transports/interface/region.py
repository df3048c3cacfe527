"""Regions: memory that a peer reads, writes and updates directly (native/lanes/region.h).

The listening end, which owns the memory, has a `Region` in `Options.region`. The connecting end has
a buffer of its own in `Options.region_buffer`. Beside its ordinary channel it then gets a second
one, whose messages are orders. An order is one operation on a list of fragments.
"""

import enum
import os
import select
from abc import abstractmethod
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from lanebench.errors import ConfigurationError, LanebenchError, PeerLostError
from lanebench.native.bindings import ffi, lib, private_memory
from lanebench.transports.interface.channel import Channel
from lanebench.transports.interface.lane_channel import LaneChannel, system_failure
from lanebench.transports.interface.link import Link
from lanebench.transports.interface.transport import Options
from lanebench.transports.meeting.wire import Frame, Wire


class Operation(enum.IntFlag):
    """What an order does. Several together are the rights that a region gives."""

    GET = lib.REGION_GET
    PUT = lib.REGION_PUT
    ADD = lib.REGION_ADD
    SWAP = lib.REGION_SWAP


class Region:
    """Zeroed memory that holds nothing else. Any number of channels may offer one region."""

    def __init__(self, memory: memoryview, rights: Operation, gpu: int | None = None) -> None:
        self.memory, self.rights = memory, rights
        #: The number of the GPU that holds the memory, if one does.
        self.gpu = gpu

    def description(self) -> Frame:
        """What a peer must be told. A transport adds its own addresses and keys."""
        return {"region_bytes": len(self.memory), "rights": int(self.rights)}


def with_region(channel: Channel, orders: Channel | None) -> Channel:
    """Returns `channel`, with `orders` as its way into the peer's region. They close together."""
    channel._orders = orders
    return channel


class RegionChannel(LaneChannel):
    """The channel for orders, over a lane in C.

    `struct` begins with a `struct region`, which this fills in from the owner's `description`.
    The transport initialises the rest, before or afterwards.
    """

    def __init__(
        self,
        struct: memoryview,
        wire: Wire,
        description: Frame,
        options: Options,
        explain: Callable[[int], LanebenchError] = system_failure,
    ) -> None:
        self._buffer = options.region_buffer
        region = ffi.cast("struct region *", ffi.from_buffer(struct))
        slot = _fill_in(region, wire, description, options)
        super().__init__(struct, slot, options, ExitStack(), explain=explain)

    def _lane_error(self, result: int) -> LanebenchError:
        return _beyond_region() if result == lib.LB_CORRUPT else super()._lane_error(result)


class RegionLink(Link):
    """The lane for orders, in Python. It checks each order, and a subclass carries it out."""

    def __init__(self, wire: Wire, description: Frame, options: Options) -> None:
        self._region, self._buffer = ffi.new("struct region *"), options.region_buffer
        self._slot = _fill_in(self._region, wire, description, options)
        self._header = self._slot[:_ORDER_HEADER_BYTES].cast("Q")
        self._slots, self._wire = options.slots, wire
        self._under_way: deque[Any] = deque()
        self._owner_gone = False

    @abstractmethod
    def start(self, operation: Operation, fragments: memoryview) -> Any:
        """Start an order. Returns what `finished` will be asked about, or None if it is done.

        `fragments` has a row of three unsigned 64-bit numbers for each fragment: its offset in the
        region, its offset in this end's buffer, and its size. It is valid only during this call.
        """

    def finished(self, transfer: Any) -> bool:
        """Whether all of an order has been moved. It is not asked again after it says True."""
        raise NotImplementedError

    def reserve(self, size: int) -> memoryview | None:
        if self._owner_gone:
            raise _owner_lost()
        return self._slot[:size] if len(self._under_way) < self._slots else None

    def publish(self, size: int) -> None:
        if not lib.region_allows(self._region, size):
            raise _beyond_region()
        transfer = None
        if count := size // _FRAGMENT_BYTES:
            fragments = self._slot[_ORDER_HEADER_BYTES:size].cast("Q", (count, 3))
            transfer = self.start(_OPERATIONS[self._header[0]], fragments)
        self._under_way.append(transfer)

    def poll(self) -> memoryview | None:
        under_way = self._under_way
        if under_way and (under_way[0] is None or self.finished(under_way[0])):
            under_way[0] = None
            return _EMPTY
        if self._owner_gone:
            raise _owner_lost()
        return None

    def release(self) -> None:
        self._under_way.popleft()

    def arm(self, sending: bool) -> list[tuple[int, int]] | None:
        """An order under way is polled, since it has no descriptor to sleep on."""
        if self._under_way or sending:
            os.sched_yield()  # the owner may be waiting for this CPU
            return None
        return [(self._wire.fileno(), select.POLLRDHUP)]

    def check(self) -> None:
        poller = select.poll()
        poller.register(self._wire, select.POLLRDHUP)
        self._owner_gone = bool(poller.poll(0))

    def close(self) -> None:
        """The wire belongs to the ordinary channel, so it stays open."""


_EMPTY = memoryview(b"")
_ORDER_HEADER_BYTES = lib.order_size(0)
_FRAGMENT_BYTES = lib.order_size(1) - _ORDER_HEADER_BYTES
_OPERATIONS = {int(each): each for each in Operation}


def _fill_in(region: Any, wire: Wire, description: Frame, options: Options) -> memoryview:
    """Fills in a `struct region`, and returns the slot in which its orders are written."""
    size_bytes, rights = description.get("region_bytes"), description.get("rights")
    if not all(type(each) is int and 0 <= each < 1 << 63 for each in (size_bytes, rights)):
        raise wire.garbage("an impossible description of its region")
    assert options.region_buffer is not None
    slot = private_memory(max(options.max_message_bytes, _ORDER_HEADER_BYTES))
    region.order = ffi.cast("struct order *", ffi.from_buffer(slot))
    region.near = ffi.from_buffer(options.region_buffer)
    region.near_size, region.far_size = len(options.region_buffer), size_bytes
    region.rights, region.slots = rights, options.slots
    region.lane.max_size = options.max_message_bytes
    return slot


def _beyond_region() -> LanebenchError:
    return ConfigurationError(
        "an order goes beyond the region, its rights or the buffer at this end.",
        "Check that both ends run the same lanebench.",
    )


def _owner_lost() -> LanebenchError:
    return PeerLostError("the region's owner closed the channel or died.", "Look at its output.")
