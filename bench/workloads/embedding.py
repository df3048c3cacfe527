"""Batches of keys against a store: `lookup`, `update` and `mixed` (native/embedding.h)."""

import struct
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from lanebench.bench import stores
from lanebench.bench.case import MAX_SIZE_BYTES, MODEL, PS, STORAGE, Case
from lanebench.bench.workloads.base import Input, Pass, Script, Service, Warnings, Workload
from lanebench.errors import ConfigurationError, CorruptError, UsageError, require_extra
from lanebench.native.core import ffi, lib
from lanebench.units import format_size

if TYPE_CHECKING:
    from lanebench.bench.workloads.keys import Rows

DEFAULT_ROWS = 1_000_000
OP_BYTES = KEY_BYTES = 8


def key_pool(case: Case, index: int, data: memoryview) -> "Rows":
    from lanebench.bench.workloads.keys import row_pool  # a server does without numpy

    pool = row_pool(case, index, data)
    if stores.load(case.need("store")).sparse_keys:
        lib.scatter_keys(ffi.from_buffer("uint64_t[]", pool), len(pool))
    return pool


class _EmbeddingScript(Script):
    def __init__(self, case: Case, pool: "Rows") -> None:
        self._batches = pool.reshape(-1, case.need("batch"))
        self._value_bytes = case.need("value_size_bytes")
        super().__init__(ffi.new("struct embedding_script *"))
        keys = ffi.from_buffer("uint64_t[]", pool)
        shape = (*self._batches.shape, self._value_bytes)
        lib.embedding_script_init(self.struct, keys, *shape, case.need("read_ratio"))

    def begin(self, plan: Pass, client: Any) -> Pass:
        self.struct.version += 1
        self.struct.last_update = 0
        return plan

    def audit(self, ask: Callable[[bytes], bytes]) -> None:
        """Read back the last update: its rows must carry the version that this pass wrote."""
        if not self.struct.last_update:
            return
        keys = self._batches[(self.struct.last_update - 1) % len(self._batches)]
        rows = ask(struct.pack("<Q", lib.OP_LOOKUP) + keys.tobytes())
        for place, key in enumerate(keys.tolist()):
            row = rows[place * self._value_bytes : (place + 1) * self._value_bytes]
            head = lib.row_head(key)
            if row[:8] + row[-8:] != struct.pack("<QQ", head, head ^ self.struct.version):
                raise CorruptError(
                    f"the row of key {key} does not hold what was written to it.",
                    "The store or the transport lost an update; do not trust this lane.",
                )


class Mixed(Workload):
    layers: ClassVar[tuple[str, ...]] = (STORAGE, PS)
    default_layers = (STORAGE, PS)
    defaults: ClassVar[Mapping[str, tuple[Any, ...]]] = {
        "store": ("dense",),
        "rows": (None,),
        "value_size_bytes": (512,),
        "batch": (500,),
        "dist": (None,),
        "keys": (None,),
        "key_columns": ((),),
        "read_ratio": (0.5,),
    }

    def read_input(self, values: Mapping[str, Any]) -> Input:
        if "keys" not in values:
            return Input()
        if "dist" in values:
            raise UsageError("--keys and --dist both choose the keys.", "Leave one out.")
        from lanebench.bench.inputs.keys import read_keys

        file = read_keys(Path(values["keys"]), values.get("key_columns", ()))
        counts = {"lookups": file.lookups, "distinct": file.distinct, "empty": file.empty}
        return Input(file.ids.tobytes(), {"keys_file": counts})

    def settle(self, case: Case, given: Input) -> Case:
        distinct = given.facts["keys_file"]["distinct"] if case.keys else 0
        if case.rows and case.rows < distinct:
            raise UsageError(
                f"{case.keys} has {distinct:,} distinct keys, and --rows is {case.rows:,}.",
                "Raise --rows, or leave it out.",
            )
        batch, value_bytes = case.need("batch"), case.need("value_size_bytes")
        if (size_bytes := batch * (value_bytes + KEY_BYTES)) > MAX_SIZE_BYTES:
            raise UsageError(
                f"{batch} keys of {value_bytes} B make a message of {format_size(size_bytes)}.",
                f"Lower --batch or --value-size to stay within {format_size(MAX_SIZE_BYTES)}.",
            )
        return replace(
            case,
            rows=case.rows or max(DEFAULT_ROWS, distinct),
            dist="file" if case.keys else case.dist or "uniform",
            size_bytes=batch * value_bytes,
        )

    def check(self, case: Case) -> None:
        if case.layer != MODEL:
            return
        require_extra("torch", "torch", "the model layer")
        if case.need("value_size_bytes") % 8:
            raise ConfigurationError(
                f"rows of {case.value_size_bytes} B are no whole pairs of float32 values.",
                "Give the model layer a --value-size that is a multiple of 8.",
            )

    def check_server(self, case: Case) -> None:
        stores.load(case.need("store")).check()

    def warnings(self, case: Case, given: Input, l3_bytes: int | None) -> Warnings:
        rows = given.facts["keys_file"]["distinct"] if case.keys else case.rows
        touched_bytes = rows * case.need("value_size_bytes")
        if not l3_bytes or touched_bytes > l3_bytes:
            return []
        return [
            (
                "fits_in_cache",
                f"the {rows:,} rows in use take {format_size(touched_bytes)}, which fits in the "
                f"{format_size(l3_bytes)} cache. A larger set of keys will be slower.",
            )
        ]

    def message_bytes(self, case: Case) -> int:
        return int(OP_BYTES + case.need("batch") * (KEY_BYTES + case.need("value_size_bytes")))

    def server_bytes(self, case: Case) -> int:
        store = stores.load(case.need("store"))
        return store.memory_bytes(case.need("rows"), case.need("value_size_bytes"))

    def wire_bytes(self, case: Case) -> float | None:
        return self.message_bytes(case) * (2 if case.layer == MODEL else 1)

    def passes(self, case: Case, given: Input) -> list[Pass]:
        audit = [Pass("audit", None, None)] if case.need("read_ratio") < 1 else []
        return [step for plan in super().passes(case, given) for step in (plan, *audit)]

    def script(self, case: Case, index: int, data: memoryview) -> Script:
        return _EmbeddingScript(case, key_pool(case, index, data))

    def service(self, case: Case) -> Service:
        store = stores.load(case.need("store"))(case.need("rows"), case.need("value_size_bytes"))
        service = ffi.new("struct embedding_service *")
        lib.embedding_service_init(service, store.pointer)
        return Service(service, store)


_FIXED_RATIO = {name: value for name, value in Mixed.defaults.items() if name != "read_ratio"}


class Lookup(Mixed):
    layers = (STORAGE, PS, MODEL)
    defaults = _FIXED_RATIO

    def settle(self, case: Case, given: Input) -> Case:
        return super().settle(replace(case, read_ratio=1.0), given)


class Update(Mixed):
    defaults = _FIXED_RATIO

    def settle(self, case: Case, given: Input) -> Case:
        return super().settle(replace(case, read_ratio=0.0), given)
