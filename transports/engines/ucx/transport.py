"""The `ucx` transport. Its data path is ucx.c."""

import base64
import ctypes
import dataclasses
import functools
import os
import re
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lanebench.transports import plugin
from lanebench.transports.engines.shared import connection, host, ucx_text

_REMEDY = "Install UCX: sudo apt-get install libucx-dev pkg-config"
#: What UCX itself allocates for one end, at most.
_OWN_BYTES = 48 << 20
_SHARES_MEMORY = re.compile(r"^\^|\b(all|sm|shm|mm|sysv|posix|xpmem)\b")
_DESCRIPTION_BYTES = 1 << 18


@functools.cache
def _library() -> ctypes.CDLL:
    code = connection.load(Path(__file__).parent, "ucx", _REMEDY)
    code.ucx_version.restype = code.ucx_status.restype = ctypes.c_char_p
    code.ucx_region_is_mapped.restype = code.ucx_knows_cuda.restype = ctypes.c_bool
    return code


def _status(status: int) -> str:
    return str(_library().ucx_status(status).decode())


def _context_for(address: str) -> ctypes.c_void_p:
    with host.starting(UCX_NET_DEVICES=host.ucx_devices(address)):
        return _context(tuple(host.environment("UCX_").items()), os.getpid())


@functools.cache
def _context(variables: tuple[tuple[str, str], ...], process: int) -> ctypes.c_void_p:
    """A context lasts as long as its process. A forked child makes its own."""
    context = ctypes.c_void_p()
    if status := _library().ucx_context(ctypes.byref(context)):
        raise plugin.ConfigurationError(
            f"UCX does not start with {' '.join(map('='.join, variables))}: {_status(status)}.",
            "Check those variables. `ucx_info -d` lists this host's transports and devices.",
        )
    return context


class _Allocation(ctypes.Structure):
    _fields_ = [(name, ctypes.c_uint64) for name in ("memory", "address", "key", "key_bytes")]


def _require_reach(context: ctypes.c_void_p, gpu: int | None) -> None:
    """A UCX that does not know CUDA would take a GPU's memory for the host's, and crash."""
    if gpu is not None and not _library().ucx_knows_cuda(context):
        raise plugin.UnavailableError(
            "this UCX cannot use a GPU's memory.",
            "Install one that is built with CUDA, and leave cuda_copy in UCX_TLS.",
        )


class _Region(plugin.Region):
    """UCX allocates its memory, unless it is given some."""

    def __init__(
        self,
        size_bytes: int,
        rights: plugin.Operation,
        address: str,
        given: memoryview | None = None,
        gpu: int | None = None,
    ) -> None:
        code, made, self.context = _library(), _Allocation(), _context_for(address)
        _require_reach(self.context, gpu)
        start, wanted = given and connection.pointer(given), ctypes.c_size_t(size_bytes or 1)
        if status := code.ucx_make_region(self.context, start, wanted, ctypes.byref(made)):
            raise plugin.OutOfMemoryError(
                f"UCX cannot allocate a region of {size_bytes:,} bytes: {_status(status)}.",
                "Make the workload smaller, or raise memlock (ulimit -l unlimited).",
            )
        memory = (ctypes.c_char * size_bytes).from_address(made.address)
        weakref.finalize(memory, code.ucx_free, self.context, ctypes.byref(made)).atexit = False
        if not given:
            ctypes.memset(memory, 0, size_bytes)
        key = base64.b64encode(ctypes.string_at(made.key, made.key_bytes)).decode()
        self.place = {"address": made.address, "key": key}
        super().__init__(memoryview(memory).cast("B"), rights, gpu)


class _Connection(connection.Connection):
    name = "ucx"

    @property
    def _handles_errors(self) -> bool:
        """Without error handling, UCX may abort a process whose peer dies. With it, UCX gives up
        its fastest protocols and its atomic operations. So a program's messages have it, and a
        benchmark does without, as ucx_perftest and MPI do."""
        options = self.options
        return not (options.measured or options.region or options.region_buffer is not None)

    def open_engine(self, name: "ctypes.Array[ctypes.c_char]") -> int:
        region, address = self.options.region, plugin.local_host(self.wire.socket)
        context = region.context if isinstance(region, _Region) else _context_for(address)
        _require_reach(context, self.options.region_buffer_gpu)
        slots, room = connection.extent(self.slots), ctypes.c_size_t(len(name))
        # Without this, an endpoint that handles errors uses TCP even on one host. UCX warns of it
        # on standard output if the user has ruled shared memory out.
        needed = self._handles_errors and _SHARES_MEMORY.search(os.environ.get("UCX_TLS", "all"))
        with host.starting(UCX_MM_ERROR_HANDLING="y" if needed else None):
            return int(self.code.ucx_open(self.engine, context, *slots, name, room))

    def connect(self, name: bytes) -> None:
        self.require(self.code.ucx_connect(self.engine, name, self._handles_errors))

    def offer_region(self, region: plugin.Region) -> dict[str, Any]:
        assert isinstance(region, _Region)
        return region.place

    def use_region(self, buffer: memoryview, description: Mapping[str, Any]) -> None:
        far, key = ctypes.c_uint64(description["address"]), base64.b64decode(description["key"])
        self.require(self.code.ucx_use_region(self.engine, *connection.extent(buffer), far, key))

    def report(self, tally: connection.Tally) -> plugin.Report:
        facts = {
            "version": self.code.ucx_version().decode(),
            "environment": host.environment("UCX_"),
        }
        if self.only_owns:  # only the end that makes the operations knows their path
            return plugin.Report(facts)
        text = ctypes.create_string_buffer(_DESCRIPTION_BYTES)
        self.code.ucx_describe(self.engine, text, ctypes.c_size_t(len(text) - 1))
        operation = str(plugin.Operation(tally.op).name) if tally.op else "message"
        size_bytes = tally.longest_fragment if tally.op else tally.longest_message
        mapped = self.code.ucx_region_is_mapped(self.engine)
        path = ucx_text.path_in(text.value.decode(errors="replace"), operation, size_bytes, mapped)
        reason = "this release of UCX describes its protocols in a form that is not known here"
        return self.path_check.report(path, tally.bytes, facts, reason)


class Ucx(plugin.MeetingTransport):
    protocol = "lanebench ucx 1"
    capabilities = dataclasses.replace(connection.CAPABILITIES, device_memory=True)

    def check(self, options: plugin.Options) -> None:
        _library()

    def memory_bytes(self, options: plugin.Options) -> int:
        return connection.slots_bytes(options) + _OWN_BYTES

    def locate(self, address: str) -> plugin.Address:
        return plugin.tcp_address(address)

    def make_region(self, size_bytes: int, rights: plugin.Operation, host: str) -> plugin.Region:
        return _Region(size_bytes, rights, host)

    def adopt_region(
        self, memory: memoryview, gpu: int | None, rights: plugin.Operation, host: str
    ) -> plugin.Region:
        return _Region(len(memory), rights, host, memory, gpu)

    def open(
        self, wire: plugin.Wire, options: plugin.Options, listening: bool, peer_sleeps: bool
    ) -> plugin.Channel:
        return _Connection(_library(), wire, options).channel(peer_sleeps)
