"""What the benchmark needs of a channel beyond its public calls. None of this is public."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from lanebench.errors import LanebenchError
from lanebench.native.bindings import Probe, ffi, lib
from lanebench.transports.interface.channel import Channel, wait
from lanebench.transports.interface.fan import Fan, FanChannel
from lanebench.transports.interface.native_channel import NativeChannel
from lanebench.transports.interface.transport import Report


class Relay(Channel):
    """Stands between a Python loop and a channel, and does something more with its messages."""

    def __init__(self, inner: Channel) -> None:
        self.inner, self._options, self.peer = inner, inner._options, inner.peer

    def recv(self, timeout: float | None = None) -> bytes:
        return self.inner.recv(timeout)

    def watch(self, probe: Probe | None) -> None:
        """It is given each probe that the channel is, for stage marks of its own."""

    def _set_probe(self, probe: Probe | None) -> None:
        self.inner._set_probe(probe)
        self.watch(probe)


def lane_of(channel: Channel) -> Any:
    """The `struct lane *`, or null for a channel with no C data path."""
    return channel._lane if isinstance(channel, NativeChannel) else ffi.NULL


@contextmanager
def lent(channel: Channel, inbox: Any) -> Iterator[None]:
    """Meanwhile a peer on `shm` may write long messages straight into the inbox, unless that is
    null. native/lanes/ring_halves.c says who may lend one."""
    if not (inbox and (lane := lane_of(channel)) and lib.lane_is_ring(lane)):
        yield
        return
    lib.ring_lend(lane, inbox)
    try:
        yield
    finally:
        lib.ring_lend(lane, ffi.NULL)


def set_probe(channel: Channel, probe: Probe | None) -> None:
    channel._set_probe(probe)


def report_of(channel: Channel) -> Report:
    """A channel for orders that has something to say speaks for the channel that it belongs to."""
    report = channel._orders._report() if channel._orders else Report()
    return channel._report() if report == Report() else report


def memory_of(channel: Channel) -> memoryview | None:
    """Where all its slots lie, if they lie in one place."""
    return channel._memory


def writer_for(channels: Sequence[Channel]) -> Channel:
    """A channel that sends each message on all of these, as a publisher does.

    Their peers receive as usual, and can answer on their own channels. A lost peer is an error.
    Make one writer for a channel's whole life, and close it first; that leaves the channels open.
    """
    if isinstance(first := channels[0], Relay):
        relay = copy.copy(first)
        relay.inner = writer_for([each.inner for each in channels if isinstance(each, Relay)])
        return relay
    return FanChannel(Fan(channels), channels[0]._options)


def orders_of(channel: Channel) -> Channel:
    """For a channel that was opened with a `region_buffer`."""
    assert channel._orders
    return channel._orders


def failure_of(channel: Channel, result: int) -> LanebenchError | None:
    """What a native loop's result means; None if a payload failed its check on a sound lane."""
    assert isinstance(channel, NativeChannel)
    if result == lib.LB_CORRUPT and not channel._lane.failure:
        return None
    channel._told = True
    return channel._lane_error(result)


def wait_any(channels: Sequence[Channel], timeout_s: float) -> list[Channel]:
    """The channels that can be received from, waiting as they do; none if the time runs out."""
    if channels and isinstance(channels[0], Relay):
        relays = {each.inner: each for each in channels if isinstance(each, Relay)}
        return [relays[each] for each in wait(relays, timeout_s)]
    return wait(channels, timeout_s)
