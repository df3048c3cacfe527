"""What the benchmark needs of a channel beyond its public calls. None of this is public."""

from collections.abc import Sequence
from typing import Any

from lanebench.errors import LanebenchError
from lanebench.native.bindings import Probe, ffi, lib
from lanebench.transports.interface.channel import Channel, wait
from lanebench.transports.interface.fan import Fan, FanChannel
from lanebench.transports.interface.native_channel import NativeChannel
from lanebench.transports.interface.transport import Report


def lane_of(channel: Channel) -> Any:
    """The `struct lane *`, or null for a channel with no C data path."""
    return channel._lane if isinstance(channel, NativeChannel) else ffi.NULL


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
    return wait(channels, timeout_s)
