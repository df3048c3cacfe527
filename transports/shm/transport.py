"""LOCAL_SHM: the lock-free ring of native/lanes/ring.h, over a POSIX shared-memory segment.

The listening end makes the segment, unlinks it at once and passes its descriptor, so that nothing
is left however either end dies, and so that the two need not see the same /dev/shm.
"""

import errno
import functools
import mmap
import os
import select
import socket
import sys
from typing import Any

import posix_ipc

from lanebench.errors import LanebenchError, OutOfMemoryError, UnavailableError
from lanebench.native.bindings import lib, memory_file
from lanebench.transports.interface.channel import Channel
from lanebench.transports.interface.native_channel import NativeChannel
from lanebench.transports.interface.region import Operation, Region, with_region
from lanebench.transports.interface.transport import (
    MAX_SLOTS,
    STREAM_RING_BYTES,
    Capabilities,
    Options,
)
from lanebench.transports.meeting.addresses import Address, unix_address
from lanebench.transports.meeting.transport import MeetingTransport
from lanebench.transports.meeting.wire import Wire, hang_up
from lanebench.transports.shm import region, ring
from lanebench.units import format_size

FOLDER = "/dev/shm"


class SharedMemory(MeetingTransport):
    # A sender must not fill the ring in the time that its sleeping peer takes to wake.
    capabilities = Capabilities(
        in_place=True, regions=True, mutual_regions=True, tunes_above_bytes=lib.SHORT_BYTES
    )
    protocol = ring.PROTOCOL
    settings = ring.SETTINGS
    _one_user = True

    def slots_for_stream(self, message_bytes: int) -> int:
        """Short messages lie in the slots, so only many of those make a lap longer than an L2."""
        header_bytes = lib.RING_HEADER if message_bytes <= lib.PACKED_BYTES else 64
        return min(max(STREAM_RING_BYTES // (message_bytes + header_bytes), 2), MAX_SLOTS)

    def check(self, options: Options) -> None:
        if options.default_slots:
            return
        if not os.access(FOLDER, os.W_OK):
            raise _unusable()
        if (least := ring.segment_bytes(options, 0)) > free_bytes():
            raise _no_room(least)

    def memory_bytes(self, options: Options) -> int:
        return ring.segment_bytes(options)

    def make_region(self, size_bytes: int, rights: Operation, host: str) -> Region:
        return region.SharedRegion(size_bytes, rights)

    def locate(self, address: str) -> Address:
        return unix_address("shm", address, paths=True)

    def open(self, wire: Wire, options: Options, listening: bool, peer_sleeps: bool) -> Channel:
        size, orders = self.memory_bytes(options), region.meet(wire, options)
        if listening:
            lazy = options.default_slots
            if not lazy and os.access(FOLDER, os.W_OK):
                size = ring.segment_bytes(options, free_bytes())
            wire.descriptors.append(_create_file(size) if lazy else _create_segment(size))
            wire.send({"segment_bytes": size, "lazy": lazy}, options.timeout_s, wire.descriptors)
        else:
            lazy = bool(wire.recv(options.timeout_s).get("lazy"))
            if not wire.descriptors:  # the kernel drops one that we have no room for
                raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
            most, size = size, os.fstat(wire.descriptors[-1]).st_size
            if not ring.segment_bytes(options, 0) <= size <= most:
                raise wire.garbage("a segment of the wrong size")
        flags = mmap.MAP_SHARED | (0 if lazy else mmap.MAP_POPULATE)
        memory = mmap.mmap(wire.descriptors[-1], size, flags)
        while wire.descriptors:
            os.close(wire.descriptors.pop())
        channel = ring.channel(memoryview(memory), wire.socket, options, listening, peer_sleeps)
        assert isinstance(channel, NativeChannel)
        channel._cross_forks(functools.partial(_undelivered, channel._lane, wire.socket))
        channel._resources.callback(_part, channel._struct, wire.socket)
        return with_region(channel, orders)


def _part(lane: Any, doorbell: socket.socket) -> None:
    """In this order, or the peer could take us for dead."""
    lib.ring_close(lane)
    hang_up(doorbell)


def _undelivered(lane: Any, doorbell: socket.socket, only_user: bool) -> int:
    """A message has arrived once it is published, unless there is nobody left to read it."""
    poller = select.poll()
    poller.register(doorbell, select.POLLHUP)
    return int(lib.LB_GONE) if poller.poll(0) and lib.ring_has_unread(lane) else 0


def free_bytes() -> int:
    status = os.statvfs(FOLDER)
    return status.f_bavail * status.f_frsize if status.f_blocks else sys.maxsize  # size=0


def _create_file(size: int) -> int:
    """No file system's limit applies to it, so its pages can wait until they are used. Reserving
    those of a default channel would fill a container's /dev/shm, and delay connecting."""
    os.ftruncate(descriptor := memory_file(), size)
    return descriptor


def _create_segment(size: int) -> int:
    name = f"/lanebench-{os.urandom(8).hex()}"
    try:
        segment = posix_ipc.SharedMemory(name, posix_ipc.O_CREX, mode=0o600)
    except (posix_ipc.PermissionsError, posix_ipc.ExistentialError):
        raise _unusable() from None
    segment.unlink()
    try:
        # Reserving now turns a full /dev/shm into an error here, not a SIGBUS later.
        os.posix_fallocate(segment.fd, 0, size)
    except OSError as error:
        segment.close_fd()
        raise _no_room(size) if error.errno in (errno.ENOSPC, errno.ENOMEM) else error from None
    return int(segment.fd)


def _unusable() -> LanebenchError:
    return UnavailableError(
        f"shm needs a writable {FOLDER}.", f"Mount one: mount -t tmpfs tmpfs {FOLDER}"
    )


def _no_room(size: int) -> LanebenchError:
    return OutOfMemoryError(
        f"shm needs {format_size(size)} in {FOLDER}, and {format_size(free_bytes())} are free.",
        "Lower --slots or --size, or enlarge it (docker run --shm-size=1g).",
    )
