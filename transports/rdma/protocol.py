"""The wire protocol of both data paths, and the sizes that follow from it.

Each end has an outbound and an inbound ring. Message n of a direction uses slot n % slots of both,
and data queue pair n % qps. Its 32 bits of immediate data are its size, then 3 bits of credits.

    write   RDMA WRITE with immediate, into the peer's slot
    send    SEND with immediate, into a receive that was posted on the peer's slot
    read    an empty SEND with immediate; the peer then pulls the slot by RDMA READ

A credit says that one more message has been released. At most `slots` messages go uncredited.
Credits that find no message to ride on go as an empty SEND on one more queue pair, the control one,
whose immediate data is their number. Receives are posted before the credits that allow their use.

The TCP connection stays open. An end that is closing says there how many messages have arrived, in
8 little-endian bytes. End of file says that the end is gone.
"""

import mmap
import os
from dataclasses import dataclass

from lanebench.errors import CorruptError, LanebenchError, PeerLostError
from lanebench.units import KIB

# These four are in native/lanes/verbs/verbs.h too.
VERBS = ("write", "send", "read")
CREDIT_BITS = 3
SIGNAL_EVERY = 16
RECEIVE_BATCH = 16

#: A send is retired when the peer's card has it, long before its slot comes back, so a send queue
#: need not grow with the ring. mlx5 has room for 4,681 sends that can hold 236 bytes inline.
_MOST_SENDS = 1024

FAREWELL_BYTES = 8
#: In place of a count of messages: no farewell has come.
UNHEARD = -1

#: Several packets at any MTU.
PROBE_BYTES = 32 * KIB

_FABRIC = "Check the link (rdma link), the cable and the peer."
_SAME = "Check that both ends run the same lanebench."
# By the values of enum ibv_wc_status.
_FAILURES = {
    1: ("a message was longer than its slot", _SAME),
    2: ("our device could not send", _FABRIC),
    4: ("the device could not reach our own memory", "Look in dmesg for IOMMU faults."),
    5: ("the queue pair went into its error state", _FABRIC),
    9: ("the peer's device refused a request as invalid", _SAME),
    10: ("the peer's device refused access to its memory", _SAME),
    11: ("the peer's device failed", "Look in dmesg there."),
    12: ("the peer stopped acknowledging packets", _FABRIC),
    13: ("the peer posted no receive", _SAME),
}


@dataclass(frozen=True)
class Layout:
    """The rings and queues of a channel, which are the same at both ends."""

    verb: str
    slots: int
    max_message_bytes: int
    qps: int

    @property
    def stride(self) -> int:
        size = max(self.max_message_bytes, 1)
        return _round_up(size, mmap.PAGESIZE if size >= mmap.PAGESIZE else 64)

    @property
    def ring_bytes(self) -> int:
        return _round_up(max(self.slots * self.stride, PROBE_BYTES), mmap.PAGESIZE)

    @property
    def credit_batch(self) -> int:
        """An end that is sending too waits for one more, so round trips need no extra packet."""
        return max(self.slots // 4, 1)

    @property
    def data_room(self) -> int:
        """Sends that a data queue pair may hold unretired. Some of them are always signalled."""
        return min(self._share, _MOST_SENDS) + SIGNAL_EVERY

    @property
    def control_room(self) -> int:
        return min(self.slots, _MOST_SENDS) + SIGNAL_EVERY

    @property
    def depths(self) -> list[tuple[int, int]]:
        """Each queue pair's send and receive depth. One more send is for closing."""
        pulls = self._share if self.verb == "read" else 0
        data = (self.data_room + pulls + 1, self._share + RECEIVE_BATCH)
        return [data] * self.qps + [(self.control_room + 1, self.slots + RECEIVE_BATCH)]

    @property
    def completions(self) -> int:
        """A queue pair that fails completes everything that it holds, signalled or not."""
        return sum(map(sum, self.depths))

    @property
    def locked_bytes(self) -> int:
        """The rings, and an allowance for the queues, which drivers round up to powers of two."""
        queues = sum(1024 * sends + 128 * receives + 16 * KIB for sends, receives in self.depths)
        return 2 * self.ring_bytes + queues + 128 * self.completions

    @property
    def _share(self) -> int:
        return -(-self.slots // self.qps)


def _round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit


def failure(code: int) -> LanebenchError:
    """The error for a completion's status, or for minus an errno."""
    if code < 0:
        cause = f"the device refused a request ({os.strerror(-code)})"
        return PeerLostError(f"rdma failed: {cause}.", _FABRIC)
    cause, remedy = _FAILURES.get(code, ("the device reported an error", _FABRIC))
    return PeerLostError(f"rdma failed: {cause} (completion status {code}).", remedy)


def violation() -> LanebenchError:
    return CorruptError("the peer sent an impossible length, message or credit.", _SAME)
