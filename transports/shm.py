"""LOCAL_SHM: the lock-free ring of native/ring.h, over a POSIX shared-memory segment.

The listening end makes the segment, unlinks it at once and passes its descriptor, so that nothing
is left however either end dies.
"""

import errno
import mmap
import os
import socket
from contextlib import ExitStack

import posix_ipc

from lanebench.errors import LanebenchError, OutOfMemoryError, UnavailableError
from lanebench.native.core import ffi, lib
from lanebench.transports.addresses import Address, unix_address
from lanebench.transports.base import Capabilities, Options, Report
from lanebench.transports.channel import Channel
from lanebench.transports.meeting import MeetingTransport
from lanebench.transports.native_channel import NativeChannel
from lanebench.transports.wire import Wire
from lanebench.units import format_size

FOLDER = "/dev/shm"


class SharedMemory(MeetingTransport):
    capabilities = Capabilities(in_place=True)
    protocol = "lanebench shm 1"

    def check(self, options: Options) -> None:
        if not os.access(FOLDER, os.W_OK):
            raise _unusable()
        if self.memory_bytes(options) > free_bytes():
            raise _no_room(self.memory_bytes(options))

    def memory_bytes(self, options: Options) -> int:
        return int(lib.ring_segment_size(options.slots, options.max_message_bytes))

    def locate(self, address: str) -> Address:
        return unix_address("shm", address)

    def open(self, wire: Wire, options: Options, listening: bool, peer_sleeps: bool) -> Channel:
        size = self.memory_bytes(options)
        if listening:
            wire.descriptors.append(_create_segment(size))
            wire.send({"segment_bytes": size}, options.timeout_s, wire.descriptors)
        else:
            wire.recv(options.timeout_s)
            if not wire.descriptors:  # the kernel drops one that we have no room for
                raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
            if os.fstat(wire.descriptors[-1]).st_size != size:
                raise wire.garbage("a segment of the wrong size")
        memory = mmap.mmap(wire.descriptors[-1], size, mmap.MAP_SHARED | mmap.MAP_POPULATE)
        while wire.descriptors:
            os.close(wire.descriptors.pop())
        return ring_channel(memoryview(memory), wire.socket, options, listening, peer_sleeps)


def ring_channel(
    memory: memoryview, doorbell: socket.socket, options: Options, end: bool, peer_sleeps: bool
) -> NativeChannel:
    ring = ffi.new("struct ring *")
    segment = ffi.from_buffer(memory)
    size = options.max_message_bytes
    lib.ring_init(ring, segment, end, options.slots, size, doorbell.fileno(), peer_sleeps)
    resources = ExitStack()
    resources.enter_context(doorbell)
    resources.callback(lib.ring_close, ring)
    report = Report({"segment_bytes": len(memory), "page_bytes": mmap.PAGESIZE})
    return NativeChannel(ring, memory, options, resources, lambda: report)


def free_bytes() -> int:
    status = os.statvfs(FOLDER)
    return status.f_bavail * status.f_frsize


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
