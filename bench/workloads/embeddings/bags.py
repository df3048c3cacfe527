"""The two ends of a lookup of bags (native/workloads/bags.h)."""

from typing import TYPE_CHECKING, Any

from lanebench.bench.engine.worker.scripts import Service
from lanebench.bench.workloads.embeddings.pool_script import PoolScript
from lanebench.bench.workloads.embeddings.shape import Shape
from lanebench.bench.workloads.embeddings.stores.base import Stock
from lanebench.native.bindings import ffi, lib, private_memory

if TYPE_CHECKING:
    from lanebench.bench.workloads.embeddings.keys import Pool


def _lay_out(layout: Any, shape: Shape) -> None:
    layout.group_count, layout.bags = len(shape.groups), shape.bags
    layout.server_pools = shape.pool_at == "server"
    for native, group in zip(layout.groups, shape.groups, strict=False):
        native.bags, native.value_size = len(group.tables) * shape.samples, group.value_bytes


class BagsScript(PoolScript):
    def __init__(self, shape: Shape, pool: "Pool") -> None:
        super().__init__(script := ffi.new("struct bags_script *"))
        lib.bags_script_init(script)
        _lay_out(script.layout, shape)
        self.pool = pool
        script.keys = ffi.from_buffer("uint64_t[]", pool.keys)
        script.starts = ffi.from_buffer("uint64_t[]", pool.starts)
        script.lengths = ffi.from_buffer("uint32_t[]", pool.lengths)
        script.batches, script.lengths_step = len(pool), shape.bags * (len(pool.lengths) > 1)
        script.sums = self._sums = ffi.from_buffer(private_memory(shape.sums_bytes))


class BagsService(Service):
    def __init__(self, shape: Shape, held: Stock, aside_bytes: int) -> None:
        super().__init__(service := ffi.new("struct bags_service *"), held)
        lib.bags_service_init(service)
        _lay_out(service.layout, shape)
        for native, store in zip(service.layout.groups, held.stores, strict=False):
            native.store = store.pointer
        service.aside = self._aside = ffi.from_buffer(private_memory(aside_bytes))
        service.aside_size = aside_bytes
