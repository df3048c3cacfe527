"""A lanebench transport whose region is a file in memory, which the peer reads and writes with
pread and pwrite. Its data path is the C lane in lane.c."""

import ctypes
import functools
import mmap
import tempfile
from pathlib import Path

from lanebench.transports import plugin


@functools.cache
def library():
    code = plugin.compile_lane("pread", Path(__file__).parent, remedy="It needs only a compiler.")
    code.file_region_size.restype = ctypes.c_size_t
    code.file_region_init.argtypes = (ctypes.c_void_p, ctypes.c_int)
    return code


class FileRegion(plugin.Region):
    def __init__(self, size_bytes, rights):
        self.file = tempfile.TemporaryFile(dir="/dev/shm")  # noqa: SIM115
        self.file.truncate(size_bytes)
        super().__init__(memoryview(mmap.mmap(self.file.fileno(), size_bytes)), rights)


class Pread(plugin.MeetingTransport):
    protocol = "lanebench pread 1"
    capabilities = plugin.Capabilities(regions=True, messages=False)

    def check(self, options):
        library()

    def locate(self, address):
        return plugin.unix_address("pread", address)

    def make_region(self, size_bytes, rights, host):
        if rights & ~(plugin.Operation.GET | plugin.Operation.PUT):
            raise plugin.InapplicableError("pread has no atomic operations.", "Use get or put.")
        return FileRegion(size_bytes, rights)

    def open(self, wire, options, listening, peer_sleeps):
        orders = None
        if region := options.region:
            wire.send(region.description(), options.timeout_s, [region.file.fileno()])
        elif options.region_buffer is not None:
            description = wire.recv(options.timeout_s)
            struct = plugin.private_memory(library().file_region_size())
            library().file_region_init(plugin.address_of(struct), wire.descriptors[-1])
            orders = plugin.RegionChannel(struct, wire, description, options)
        return plugin.with_region(plugin.wire_channel(wire, options), orders)
