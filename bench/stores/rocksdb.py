"""RocksDB, through rocksdict: a third-party engine behind the same service as ours."""

import tempfile
from typing import Any

from lanebench.bench.stores.base import Store
from lanebench.errors import require_extra
from lanebench.native.core import ffi, lib
from lanebench.units import MIB

_FILL_ROWS = 4096
_OVERHEAD_BYTES = 256 * MIB


class RocksDb(Store):
    """Its files are in RocksDB's memory environment: no disk is measured, and none is left."""

    sparse_keys = True

    @classmethod
    def check(cls) -> None:
        require_extra("rocksdict", "rocksdb", "the rocksdb store")

    @classmethod
    def memory_bytes(cls, rows: int, value_bytes: int) -> int:
        # Compaction holds its inputs and its output at once.
        return 2 * rows * (value_bytes + 32) + _OVERHEAD_BYTES

    def __init__(self, rows: int, value_bytes: int) -> None:
        import rocksdict

        self._rocksdict, self._value_bytes = rocksdict, value_bytes
        options = rocksdict.Options(raw_mode=True)
        options.set_env(rocksdict.Env.mem_env())
        options.set_compression_type(rocksdict.DBCompressionType.none())
        with tempfile.TemporaryDirectory() as folder:  # rocksdict keeps a settings file there
            self._db = rocksdict.Rdict(folder, options)
        self._unlogged = rocksdict.WriteOptions()
        self._unlogged.disable_wal = True
        row = ffi.new("char[]", value_bytes)
        for first in range(0, rows, _FILL_ROWS):
            batch = rocksdict.WriteBatch(raw_mode=True)
            for key in map(lib.mix, range(first, min(first + _FILL_ROWS, rows))):
                lib.row_fill(row, value_bytes, key, 0)
                batch.put(key.to_bytes(8, "little"), ffi.buffer(row)[:])
            self._db.write(batch, self._unlogged)
        self._db.compact_range(None, None)
        self._handle = ffi.new_handle(self)
        self.pointer = ffi.new(
            "struct store *", (lib.python_store_apply, value_bytes, self._handle)
        )

    def facts(self) -> dict[str, Any]:
        return {
            "index": "LSM tree, compacted",
            "allocator": "RocksDB memory environment",
            "page_bytes": None,
            "binding": "rocksdict, called once a batch",
        }

    def apply(self, op: int, packed_keys: bytes, values: Any) -> bool:
        size = self._value_bytes
        keys = [packed_keys[at : at + 8] for at in range(0, len(packed_keys), 8)]
        if op == lib.OP_LOOKUP:
            if None in (rows := self._db.get(keys)):
                return False
            values[:] = b"".join(rows)
            return True
        rows = [values[at : at + size] for at in range(0, len(values), size)]
        batch = self._rocksdict.WriteBatch(raw_mode=True)
        for key, row in (
            self._summed(keys, rows) if op == lib.OP_ADD else zip(keys, rows, strict=True)
        ):
            batch.put(key, row)
        self._db.write(batch, self._unlogged)
        return True

    def _summed(self, keys: list[bytes], terms: list[bytes]) -> list[tuple[bytes, bytes]]:
        import numpy as np

        stored = zip(keys, self._db.get(keys), strict=True)
        sums = {key: np.frombuffer(row, np.float32).copy() for key, row in stored}
        for key, term in zip(keys, terms, strict=True):
            sums[key] += np.frombuffer(term, np.float32)
        return [(key, row.tobytes()) for key, row in sums.items()]


def _apply(store: Any, op: int, keys: Any, count: int, values: Any) -> bool:
    owner: RocksDb = ffi.from_handle(store.context)
    return owner.apply(
        op, ffi.buffer(keys, 8 * count)[:], ffi.buffer(values, count * store.value_size)
    )


ffi.def_extern(name="python_store_apply", error=False)(_apply)
