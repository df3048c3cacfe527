"""A trace as the script of `kvcache`: its requests, each in as many transfers as it takes."""

from typing import Any

import numpy as np

from lanebench.bench.engine.case import Case
from lanebench.bench.engine.worker.scripts import Work
from lanebench.bench.workloads.kvcache.pools import WITNESS_SIZES, Pool, private_pages
from lanebench.bench.workloads.kvcache.settings import FRAGMENT, POOL_SIZE
from lanebench.bench.workloads.shared.region_ends import Ordering
from lanebench.bench.workloads.shared.traces.schedule import Schedule
from lanebench.bench.workloads.shared.traces.script import TraceScript
from lanebench.native.bindings import ffi, lib


class _TransferScript(TraceScript):
    _parts = ffi.NULL

    def __init__(self, case: Case, data: memoryview) -> None:
        schedule = Schedule.unpack(data)
        super().__init__(ffi.new("struct kv_script *"), case, schedule)
        self._sizes_bytes, self._transfer_bytes = schedule.sizes_bytes, case.size_bytes
        self.near = private_pages("client", case[POOL_SIZE])
        self._pool = Pool(case, self.near)

    def rewind(self, messages: int, times_ns: Any, first: int) -> int:
        sizes_bytes, full_bytes = self._sizes_bytes[:messages], self._transfer_bytes
        sizes = ffi.from_buffer("uint64_t[]", sizes_bytes)
        lib.kv_script_init(self.struct, self._pool.fields, full_bytes, self._parts, sizes, messages)
        self.struct.times_ns = times_ns
        return int(np.maximum((sizes_bytes + (full_bytes - 1)) // full_bytes, 1).sum())

    def end(self, requests: int) -> Work:
        """A warm-up can end within its first request."""
        return Work(max(self.pointer.items, 1), 0, self.pointer.bytes)


class SendScript(_TransferScript):
    def __init__(self, case: Case, data: memoryview) -> None:
        super().__init__(case, data)
        self._parts = ffi.new("struct iovec[]", case.size_bytes // case[FRAGMENT] + 1)


class PutScript(_TransferScript, Ordering):
    def rewind(self, messages: int, times_ns: Any, first: int) -> int:
        self._pool.shift()
        transfers = super().rewind(messages, times_ns, first)
        self.struct.witness = self._first = first
        return transfers

    def end(self, requests: int) -> Work:
        place = self.struct.witness - self._first
        self.fetched = place * WITNESS_SIZES + self.struct.witness_bytes
        return super().end(requests)
