"""The pools of pages that `kvcache` moves fragments between (native/workloads/kvcache.h)."""

import functools
import itertools
import math
import zlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

from lanebench.bench.engine.case import MAX_SIZE_BYTES, Case
from lanebench.bench.engine.passes import Pass
from lanebench.bench.workloads.kvcache.settings import FRAGMENT, GATHER, LINE_BYTES, POOL_SIZE
from lanebench.bench.workloads.shared.devices import plan as devices
from lanebench.bench.workloads.shared.one_sided import is_one_sided
from lanebench.bench.workloads.shared.region_ends import DISTRUST, Holding, Statement, make_region
from lanebench.errors import CorruptError
from lanebench.native.bindings import ffi, lib, private_memory

if TYPE_CHECKING:
    from lanebench.transports.interface.region import Region

#: A client names the transfer to check as its place in the pass times this, plus its size.
WITNESS_SIZES = 2 * MAX_SIZE_BYTES


def _filled(memory: memoryview) -> memoryview:
    lib.kv_pool_fill(ffi.from_buffer(memory), len(memory) // 8 * 8)
    return memory


@functools.cache
def private_pages(end: str, size_bytes: int) -> memoryview:
    """The cases of a process share those of their end."""
    return _filled(private_memory(size_bytes))


@functools.cache
def _region(transport: str | None, host: str, size_bytes: int) -> "Region":
    _filled((region := make_region(transport, host, size_bytes, lib.REGION_PUT)).memory)
    return region


def page_bytes_of(case: Case) -> int:
    return -(-case[FRAGMENT] // LINE_BYTES) * LINE_BYTES


class Pool:
    """`fields` are those of a `struct kv_pool`."""

    def __init__(self, case: Case, memory: memoryview) -> None:
        page_bytes = page_bytes_of(case)
        pages = len(memory) // page_bytes
        # Steps of the golden ratio keep a transfer's fragments furthest apart.
        step = next(n for n in itertools.count(int(pages * 0.618)) if math.gcd(n, pages) == 1)
        ways = (*devices.SETTINGS, devices.ROUTE, GATHER)
        own = (str(case.seed), case.transport, case.size_bytes, *map(case.get, ways))
        self.fields = {
            "bytes": ffi.from_buffer(memory),
            "fragment": case[FRAGMENT],
            "page_bytes": page_bytes,
            "pages": pages,
            "step": step,
            "salt": zlib.crc32(" ".join(map(str, filter(None, own))).encode()) << 32,
        }
        self._shifts = itertools.count()
        self.shift()

    def shift(self) -> None:
        """From now on fragments land elsewhere, so what has landed before cannot pass for them."""
        chance = lib.mix(self.fields["salt"] + next(self._shifts))
        self.fields["shift"] = 1 + chance % (self.fields["pages"] - 1)


class PoolHolding(Holding):
    """The server's pool as a region. Both ends shift once for each pass."""

    def __init__(self, case: Case, host: str) -> None:
        lane = devices.region_lane(case) if is_one_sided(case) else None
        super().__init__(_region(lane, host, case[POOL_SIZE]))
        self._pool, self._most_bytes = Pool(case, self.region.memory), case.size_bytes

    def verify(self, plan: Pass, statements: Sequence[Statement]) -> None:
        self._pool.shift()
        for client, first, _, witness in statements:
            place, size_bytes = divmod(witness, WITNESS_SIZES)
            fits = size_bytes <= self._most_bytes
            if not (fits and lib.kv_has_landed(self._pool.fields, first + place, size_bytes)):
                raise CorruptError(
                    f"the pool lacks fragments that client {client} put there.",
                    DISTRUST,
                )
