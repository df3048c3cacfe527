"""The transport interface in Python, and the channel that waits on it."""

from abc import ABC, abstractmethod
from typing import ClassVar

from lanebench.native.bindings import WAIT_MODES, Probe, ffi
from lanebench.transports.interface.endpoint import Endpoint
from lanebench.transports.interface.transport import Options, Report


class Link(ABC):
    """One end of a connection, as native/lanes/lane.h has it in C.

    No call blocks, and no two run at once. `reserve` and `poll` may be repeated or abandoned. They
    raise PeerLostError once the peer is gone, `poll` only after its last message.
    """

    #: Set during a stamped pass, for a link whose stage boundaries lie inside its calls.
    probe: Probe | None = None
    #: Whether a forked child can go on with it: it has no threads, and no state in a device.
    crosses_forks: ClassVar[bool] = False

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
    def close(self) -> None:
        """What was sent must still arrive. Raise PeerLostError if some of it may not."""


class LinkChannel(Endpoint):
    """Adds waiting, deadlines, limits, turns and stage marks to a Link."""

    def __init__(self, link: Link, options: Options, *, carries_any_size: bool = False) -> None:
        """A link that `carries_any_size` takes each message whole, and lends safe views itself."""
        self._link = link
        limit = options.longest_message_bytes if carries_any_size else options.max_message_bytes
        lane = self._attach_link(link, limit, WAIT_MODES[options.wait], options.timeout_s)
        super().__init__(ffi.cast("struct lane *", lane), options)
        self._keep_until_closed(link)
        if carries_any_size:
            self._set_limits(limit, options.slots, True)
        if link.crosses_forks:
            self._allow_forks()

    def _undelivered(self, only_user: bool) -> int:
        return int(self._unflushed and not self._link.flush())

    def _release(self) -> None:
        self._link.close()

    def _set_probe(self, probe: Probe | None) -> None:
        super()._set_probe(probe)
        self._link.probe = probe

    def _report(self) -> Report:
        return self._link.report()
