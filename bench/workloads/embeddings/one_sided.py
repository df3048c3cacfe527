"""`lookup --access one-sided`: clients read rows straight from the server's dense table."""

from typing import TYPE_CHECKING, Any

from lanebench.bench.engine.case import SERVERS, Case
from lanebench.bench.engine.layers import PS
from lanebench.bench.engine.workload import Input, Script
from lanebench.bench.workloads.embeddings import workload as embedding
from lanebench.bench.workloads.embeddings.pool_script import PoolScript
from lanebench.bench.workloads.embeddings.settings import BATCH, POOL_AT, STORE, VALUE_SIZE
from lanebench.bench.workloads.embeddings.stores.base import Stock
from lanebench.bench.workloads.embeddings.stores.table import Dense
from lanebench.bench.workloads.embeddings.tables import Group
from lanebench.bench.workloads.regions import workload as regions
from lanebench.bench.workloads.regions.workload import ACCESS, Holding, RegionScript, is_one_sided
from lanebench.errors import InapplicableError
from lanebench.native.bindings import ffi, lib
from lanebench.settings import Setting

if TYPE_CHECKING:
    from lanebench.bench.workloads.embeddings.keys import Pool

#: The cases of a process share them.
_tables: dict[tuple[str, Group], Holding] = {}


class _GatherScript(PoolScript, RegionScript):
    def __init__(self, case: Case, pool: "Pool") -> None:
        super().__init__(ffi.new("struct gather_script *"), case.depth * case.size_bytes)
        self.pool, struct = pool, self.struct
        lib.gather_script_init(struct)
        struct.keys = ffi.from_buffer("uint64_t[]", pool.batches)
        struct.batches, struct.batch = pool.batches.shape
        struct.value_size, struct.depth = case[VALUE_SIZE], case.depth


class Lookup(embedding.Lookup):
    """With `rpc`, which is the default, nothing differs from the workload that it extends."""

    implied_by = (*embedding.Lookup.implied_by, ACCESS)

    def extra_settings(self, case: Case) -> tuple[Setting[Any], ...]:
        return (*super().extra_settings(case), *[ACCESS] * case.layer.has_lane)

    def settle(self, case: Case, given: Input) -> Case:
        case = super().settle(case, given)
        return regions.without_messages(case) if is_one_sided(case) else case

    def check(self, case: Case) -> None:
        if not is_one_sided(case):
            return super().check(case)
        if (store := case[STORE]) != "dense":
            raise InapplicableError(
                f"only its server can find a row of the {store} store.",
                "Use --store dense for one-sided lookups.",
            )
        if case.get(POOL_AT):
            raise InapplicableError(
                "one-sided lookups read plain batches of rows, of one width and in no bags.",
                "Leave out --pooling and --pool-at, and give --tables one width and no --keys.",
            )
        if case.layer is not PS or SERVERS.key in case.values:
            raise InapplicableError(
                "one-sided lookups read from one server, at the ps layer.",
                "Use `lanebench run --layer ps`.",
            )
        return regions.require_regions(case)

    def runners(self, case: Case) -> tuple[str, str]:
        return regions.RUNNERS if is_one_sided(case) else super().runners(case)

    def apart(self, case: Case) -> object:
        """A region is a table of its own, which no other transport can use."""
        return (ACCESS.key, case.transport) if is_one_sided(case) else super().apart(case)

    def crowded(self, case: Case) -> bool:
        return (is_one_sided(case) and case.clients > 1) or super().crowded(case)

    def message_bytes(self, case: Case) -> int:
        if is_one_sided(case):
            return int(lib.order_size(case[BATCH]))
        return super().message_bytes(case)

    def client_bytes(self, case: Case) -> int:
        return super().client_bytes(case) + is_one_sided(case) * case.depth * case.size_bytes

    def wire_bytes(self, case: Case) -> float | None:
        return case.size_bytes if is_one_sided(case) else super().wire_bytes(case)

    def script(self, case: Case, index: int, data: memoryview) -> Script:
        if is_one_sided(case):
            return _GatherScript(case, embedding.key_pool(case, index, data))
        return super().script(case, index, data)

    def holding(self, case: Case) -> Holding:
        (group,) = groups = self.table(case)[1]
        if (held := _tables.get((case.transport, group))) is None:
            held = Holding(regions.make_region(case, self.server_bytes(case), lib.REGION_GET))
            held.store = Stock([Dense(group.rows, group.value_bytes, held.region.memory)], groups)
            _tables[case.transport, group] = held
        return held
