"""The script and the service for plain batches of keys (native/workloads/embedding.h)."""

import struct
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from lanebench.bench.engine.case import SERVERS, Case
from lanebench.bench.engine.layers import PS
from lanebench.bench.engine.passes import Pass
from lanebench.bench.engine.worker.scripts import Service
from lanebench.bench.workloads.embeddings import stores
from lanebench.bench.workloads.embeddings.pool_script import PoolScript
from lanebench.bench.workloads.embeddings.settings import READ_RATIO, STORE, VALUE_SIZE
from lanebench.bench.workloads.embeddings.stores.base import Stock
from lanebench.errors import CorruptError
from lanebench.native.bindings import ffi, lib, private_memory

if TYPE_CHECKING:
    from lanebench.bench.workloads.embeddings.keys import Pool

#: A row's last word holds its version in one byte, and 0 stands for never written.
VERSIONS = 255


def key_pool(case: Case, index: int, data: memoryview) -> "Pool":
    from lanebench.bench.workloads.embeddings.keys import pool_for  # a server does without numpy

    store = stores.traits(case[STORE])
    # A router turns row numbers into each server's own keys.
    sparse = store.sparse_keys and not case.get(SERVERS)
    return pool_for(case, index, data, sparse, shared=PS in store.layers)


class BatchScript(PoolScript):
    def __init__(self, case: Case, pool: "Pool") -> None:
        super().__init__(ffi.new("struct embedding_script *"))
        self.pool, self._value_bytes = pool, case[VALUE_SIZE]
        keys = ffi.from_buffer("uint64_t[]", pool.batches)
        shape = (*pool.batches.shape, self._value_bytes)
        lib.embedding_script_init(self.struct, keys, *shape, case[READ_RATIO])

    def begin(self, plan: Pass, client: Any) -> Pass:
        self.struct.version = self.struct.version % VERSIONS + 1
        self.struct.last_update = 0
        return super().begin(plan, client)

    def audit(self, ask: Callable[[bytes], bytes]) -> None:
        """Read back the last update: its rows must carry the version that this pass wrote."""
        if not self.struct.last_update:
            return
        keys = self.pool.batch(self.struct.last_update - 1 + self.struct.skip)
        rows = ask(struct.pack("<Q", lib.OP_LOOKUP) + keys.tobytes())
        for place, key in enumerate(keys.tolist()):
            row = rows[place * self._value_bytes : (place + 1) * self._value_bytes]
            head = lib.row_head(key)
            if row[:8] + row[-8:] != struct.pack("<QQ", head, head ^ self.struct.version):
                raise CorruptError(
                    f"the row of key {key} does not hold what was written to it.",
                    "The store or the transport lost an update; do not trust this lane.",
                )


class BatchService(Service):
    def __init__(self, held: Stock, batch: int, aside_bytes: int) -> None:
        super().__init__(ffi.new("struct embedding_service *"), held)
        lib.embedding_service_init(self.struct, held.stores[0].pointer)
        self._aside = ffi.from_buffer(private_memory(aside_bytes))
        self.struct.aside, self.struct.aside_keys = self._aside, batch
