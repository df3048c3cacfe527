"""Batches of keys for a store: `lookup`, `update` and `mixed` (native/workloads/embedding.h)."""

import functools
import struct
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from lanebench.bench.engine.case import LAYER, SERVERS, Case
from lanebench.bench.engine.layers import ALONE, MODEL, PS, STORAGE, Layer
from lanebench.bench.engine.passes import Pass
from lanebench.bench.engine.workload import Input, KeysFile, Script, Service, Warnings, Workload
from lanebench.bench.workloads.embeddings import shape, stores, tables
from lanebench.bench.workloads.embeddings.bags import BagsScript, BagsService
from lanebench.bench.workloads.embeddings.pool_script import PoolScript
from lanebench.bench.workloads.embeddings.settings import (
    ACCELERATOR,
    BATCH,
    DIST,
    KEY_COLUMNS,
    KEY_SEPARATOR,
    KEYS,
    POOL_AT,
    POOLING,
    PREFETCH,
    READ_RATIO,
    ROWS,
    SAMPLES,
    STORE,
    TABLES,
    VALUE_SIZE,
)
from lanebench.bench.workloads.embeddings.shape import KEY_BYTES, shape_of
from lanebench.bench.workloads.embeddings.stores.base import Stock
from lanebench.errors import ConfigurationError, CorruptError, UsageError, require_extra
from lanebench.native.bindings import ffi, lib, private_memory
from lanebench.plug_ins import failure_to_load
from lanebench.settings import Setting
from lanebench.units import MIB, format_size

if TYPE_CHECKING:
    from lanebench.bench.workloads.embeddings.keys import Pool

#: A row's last word holds its version in one byte, and 0 stands for never written.
VERSIONS = 255
_Groups = tuple[tables.Group, ...]
_StoreSettings = tuple[tuple[str, Any], ...]


def key_pool(case: Case, index: int, data: memoryview) -> "Pool":
    from lanebench.bench.workloads.embeddings.keys import pool_for  # a server does without numpy

    store = stores.traits(case[STORE])
    # A router turns row numbers into each server's own keys.
    sparse = store.sparse_keys and not case.get(SERVERS)
    return pool_for(case, index, data, sparse, shared=PS in store.layers)


@functools.cache
def _shared_store(name: str, groups: _Groups, settings: _StoreSettings) -> Stock:
    with failure_to_load(f"the store {name}"):
        return stores.load(name).stocked(groups, **dict(settings))


class _EmbeddingScript(PoolScript):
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


class _EmbeddingService(Service):
    def __init__(self, held: Stock, batch: int, aside_bytes: int) -> None:
        super().__init__(ffi.new("struct embedding_service *"), held)
        lib.embedding_service_init(self.struct, held.stores[0].pointer)
        self._aside = ffi.from_buffer(private_memory(aside_bytes))
        self.struct.aside, self.struct.aside_keys = self._aside, batch


class _Embedding(Workload):
    settings: ClassVar[tuple[Setting[Any], ...]] = (
        *(STORE, TABLES, ROWS, VALUE_SIZE, BATCH, SAMPLES),
        *(DIST, KEYS, KEY_COLUMNS),
    )
    defaults = {LAYER: "storage,ps"}
    memory_flags = "--rows or --value-size"
    _read_ratio: ClassVar[float]

    def extra_settings(self, case: Case) -> tuple[Setting[Any], ...]:
        model = (ACCELERATOR, *[PREFETCH] * case.has_lane) * case.layer.is_program
        return (*stores.traits(case[STORE]).settings, *model)

    def exclusion(self, case: Case) -> str | None:
        layers = stores.traits(case[STORE]).layers
        if case.layer in layers and (PS in layers or self._read_ratio == 1):
            return None
        names = " and ".join(layer.alias for layer in layers)
        return f"{case[STORE]} runs only lookup, at the layers {names}."

    def read_input(self, case: Case) -> Input:
        if not case.get(KEYS):
            if case.get(KEY_SEPARATOR) is not None:
                raise UsageError("--key-separator splits a file's cells.", "Give it with --keys.")
            return Input()
        if case.get(DIST):
            raise UsageError("--keys and --dist both choose the keys.", "Leave one out.")
        from lanebench.bench.inputs.keys import read_keys
        from lanebench.bench.workloads.embeddings.file_bags import FileBags

        columns, in_bags = case.get(KEY_COLUMNS) or (), shape.has_samples(case)
        file = read_keys(Path(case[KEYS]), columns, case.get(KEY_SEPARATOR), in_bags)
        counts = KeysFile(file.lookups, file.distinct, file.empty, file.ignored_columns)
        data = FileBags(*file.bags, file.ids).pack() if file.bags else file.ids.tobytes()
        return Input(data, file.summary, keys_file=counts)

    def settle(self, case: Case, given: Input) -> Case:
        dist = "file" if given.keys_file else case.get(DIST) or "uniform"
        case = shape.settle(case.replace(dist=dist), given)
        if (rows := case[ROWS]) < (servers := case.get(SERVERS) or 1):
            raise UsageError(f"{rows} rows cannot be shared by {servers} servers.", "Raise --rows.")
        return case.replace(read_ratio=case.values.get(READ_RATIO.key, self._read_ratio))

    def check_server(self, case: Case) -> None:
        name, groups, settings = self.table(case)
        with failure_to_load(f"the store {name}"):
            for group in groups:
                stores.load(name).check(group.value_bytes, **dict(settings))

    def warnings(self, case: Case, given: Input, l3_bytes: int | None) -> Warnings:
        groups = self.table(case)[1]
        rows = sum(group.rows for group in groups)
        touched_bytes = sum(group.rows * group.value_bytes for group in groups)
        if given.keys_file:
            rows = given.keys_file.distinct
            touched_bytes = min(touched_bytes, rows * max(it.value_bytes for it in groups))
        if not l3_bytes or touched_bytes > l3_bytes:
            return []
        text = (
            f"the {rows:,} rows in use take {format_size(touched_bytes)}, which fits in the "
            f"{format_size(l3_bytes)} cache. A larger set of keys will be slower."
        )
        return [("fits_in_cache", text)]

    def runners(self, case: Case) -> tuple[str, str]:
        return ("router", "server") if case.get(SERVERS) else super().runners(case)

    def apart(self, case: Case) -> object:
        threaded = stores.traits(case[STORE]).has_threads
        return super().apart(case) or (self.table(case) if threaded else None)

    def message_bytes(self, case: Case) -> int:
        keys_bytes = KEY_BYTES * shape.most_keys(case)
        return shape_of(case).head_bytes + keys_bytes + shape.value_bytes(case)

    def client_bytes(self, case: Case) -> int:
        """Its pool of keys, its sums, and a router's notes on the batches in flight."""
        pool_bytes = min(8 * 1024 * MIB // case[VALUE_SIZE], 64 * MIB)
        sums_bytes = shape_of(case).sums_bytes * (case.get(POOL_AT) == "client")
        return 2 * pool_bytes + sums_bytes + 16 * case.depth * case[BATCH] * bool(case.get(SERVERS))

    def server_bytes(self, case: Case) -> int:
        name, groups, settings = self.table(case)
        store, own = stores.traits(name), dict(settings)
        with failure_to_load(f"the store {name}"):
            return sum(store.memory_bytes(it.rows, it.value_bytes, **own) for it in groups)

    def table(self, case: Case) -> tuple[str, _Groups, _StoreSettings]:
        groups = shape_of(case).groups
        if servers := case.get(SERVERS):
            groups = tables.grouped([tables.Size(-(-case[ROWS] // servers), case[VALUE_SIZE])])
        own = [each for each in stores.traits(case[STORE]).settings if each.key in case.values]
        return case[STORE], groups, tuple((each.key, case[each]) for each in own)

    def audits(self, case: Case) -> bool:
        return case[READ_RATIO] < 1 or bool(case.get(SERVERS))  # a router also reorders rows

    def wire_bytes(self, case: Case) -> float | None:
        if shape.requests_differ(case):
            return None
        return self.message_bytes(case) * (2 if case.layer.is_program else 1)

    def script(self, case: Case, index: int, data: memoryview) -> Script:
        pool = key_pool(case, index, data)
        return (
            BagsScript(shape_of(case), pool) if case.get(POOL_AT) else _EmbeddingScript(case, pool)
        )

    def stocked(self, case: Case) -> Stock:
        return _shared_store(*self.table(case))

    def service(self, case: Case) -> Service:
        if case.get(POOL_AT):
            return BagsService(shape_of(case), self.stocked(case), shape.value_bytes(case))
        return _EmbeddingService(self.stocked(case), case[BATCH], self.message_bytes(case))


class Lookup(_Embedding):
    layers: ClassVar[tuple[Layer, ...]] = (STORAGE, PS, MODEL)
    settings = (*_Embedding.settings, KEY_SEPARATOR, POOLING, POOL_AT)
    implied_by: ClassVar[tuple[Setting[Any], ...]] = (
        *(KEYS, LAYER, STORE, TABLES, SAMPLES),
        *(POOLING, POOL_AT, ACCELERATOR, PREFETCH),
    )
    _read_ratio = 1.0

    def fixed(self, case: Case) -> Mapping[str, object]:
        if case.layer.is_program and case.layer in stores.traits(case[STORE]).runners:
            return ALONE | {"server_threads": 1}
        return {}

    def settle(self, case: Case, given: Input) -> Case:
        # A store that no lane can reach always pools by itself.
        if case.get(POOL_AT) and PS not in stores.traits(case[STORE]).layers:
            case = case.replace(pool_at="server")
        return super().settle(case, given)

    def check(self, case: Case) -> None:
        if not case.layer.is_program:
            return
        require_extra("torch", "torch", "the model layer")
        if case[VALUE_SIZE] % 8 and not case.get(POOL_AT):  # pooled rows have been checked
            raise ConfigurationError(
                f"rows of {case[VALUE_SIZE]} B are no whole pairs of float32 values.",
                "Give the model layer a --value-size that is a multiple of 8.",
            )

    def runners(self, case: Case) -> tuple[str, str]:
        own = stores.traits(case[STORE]).runners.get(case.layer)
        return (own, "keeper") if own else super().runners(case)

    def hidden_stages(self, case: Case) -> dict[str, str]:
        if case.get(PREFETCH) == "on":
            return dict.fromkeys(("serve", "copy", "wire"), "prefetching hides a part of it")
        local = case.layer.is_program and not case.has_lane
        return dict.fromkeys(("serve", "copy") * local, "the tables are a part of the model")


class Update(_Embedding):
    layers = (STORAGE, PS)
    _read_ratio = 0.0

    def settle(self, case: Case, given: Input) -> Case:
        if (case := super().settle(case, given)).get(POOL_AT):
            raise UsageError(
                f"{case.workload} writes plain batches of rows, of one width and in no bags.",
                "Give --tables one width and no --keys, or use --workload lookup --layer model.",
            )
        return case


class Mixed(Update):
    settings = (*Update.settings, READ_RATIO)
