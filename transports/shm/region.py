"""A region on shm: a file in memory that holds nothing else, and that the peer maps."""

import contextlib
import fcntl
import mmap
import os
import weakref

from lanebench.native.bindings import (
    ADD_SEALS,
    SEAL_FUTURE_WRITE,
    SEAL_GROW,
    SEAL_SHRINK,
    ffi,
    lib,
    memory_file,
    private_memory,
)
from lanebench.transports.interface.region import Operation, Region, RegionChannel
from lanebench.transports.interface.transport import Options
from lanebench.transports.meeting.wire import Wire


class SharedRegion(Region):
    """A page that can be written can be read, so any right but GET brings all the others."""

    def __init__(self, size_bytes: int, rights: Operation) -> None:
        own = memory_file()
        try:
            os.ftruncate(own, size_bytes or 1)
            memory = mmap.mmap(own, size_bytes or 1)
            with contextlib.suppress(OSError):
                memory.madvise(mmap.MADV_HUGEPAGE)
            fcntl.fcntl(own, ADD_SEALS, SEAL_SHRINK | SEAL_GROW)
            if rights == Operation.GET:
                # Or the peer could open it again, to write. It needs Linux 5.1.
                with contextlib.suppress(OSError):
                    fcntl.fcntl(own, ADD_SEALS, SEAL_FUTURE_WRITE)
                self.descriptor = os.open(f"/proc/self/fd/{own}", os.O_RDONLY)
            else:
                self.descriptor = os.dup(own)
        finally:
            os.close(own)
        weakref.finalize(self, os.close, self.descriptor)
        super().__init__(memoryview(memory)[:size_bytes], rights)


def meet(wire: Wire, options: Options) -> RegionChannel | None:
    """Hands a region over, if there is one. Call it before the ring takes the socket over."""
    if isinstance(region := options.region, SharedRegion):
        wire.send(region.description(), options.timeout_s, [region.descriptor])
    if options.region_buffer is None:
        return None
    description = wire.recv(options.timeout_s)
    struct = private_memory(ffi.sizeof("struct mapped_region"))
    mapped = ffi.cast("struct mapped_region *", ffi.from_buffer(struct))
    lib.mapped_region_init(mapped, ffi.NULL)
    orders = RegionChannel(struct, wire, description, options)
    if not wire.descriptors or os.fstat(wire.descriptors[-1]).st_size < mapped.region.far_size:
        raise wire.garbage("no file for its region")
    access = mmap.PROT_READ | mmap.PROT_WRITE * (mapped.region.rights != Operation.GET)
    memory = mmap.mmap(wire.descriptors[-1], 0, mmap.MAP_SHARED | mmap.MAP_POPULATE, access)
    os.close(wire.descriptors.pop())
    orders._resources.callback(memory.close)
    lib.mapped_region_init(mapped, orders._resources.enter_context(ffi.from_buffer(memory)))
    return orders
