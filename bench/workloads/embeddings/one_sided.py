"""`lookup --access one-sided`: clients read rows straight from the server's dense table."""

import functools
from typing import TYPE_CHECKING

from lanebench.bench.engine.case import Case
from lanebench.bench.workloads.embeddings.pool_script import PoolScript
from lanebench.bench.workloads.embeddings.settings import VALUE_SIZE
from lanebench.bench.workloads.embeddings.stock import StockList
from lanebench.bench.workloads.embeddings.stores.base import Stock
from lanebench.bench.workloads.embeddings.stores.table import Dense
from lanebench.bench.workloads.shared.region_ends import Holding, RegionScript, make_region
from lanebench.native.bindings import ffi, lib

if TYPE_CHECKING:
    from lanebench.bench.workloads.embeddings.keys import Pool


class GatherScript(PoolScript, RegionScript):
    def __init__(self, case: Case, pool: "Pool") -> None:
        super().__init__(ffi.new("struct gather_script *"), case.depth * case.size_bytes)
        self.pool, struct = pool, self.struct
        lib.gather_script_init(struct)
        struct.keys = ffi.from_buffer("uint64_t[]", pool.batches)
        struct.batches, struct.batch = pool.batches.shape
        struct.value_size, struct.depth = case[VALUE_SIZE], case.depth


@functools.cache
def table_region(transport: str, host: str, wanted: StockList) -> Holding:
    """The table, in a region of this transport. The cases of one process share it."""
    (group,) = wanted.groups
    held = Holding(make_region(transport, host, wanted.memory_bytes(), lib.REGION_GET))
    held.store = Stock([Dense(group.rows, group.value_bytes, held.region.memory)], wanted.groups)
    return held
