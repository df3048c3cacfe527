"""The ends of `get`, `put`, `atomic` and `cas`. Their scripts are in native/workloads/reach.h."""

from collections.abc import Callable, Sequence
from typing import Any

from lanebench.bench.engine.case import Case
from lanebench.bench.engine.passes import Pass
from lanebench.bench.engine.worker.runners import Post, Runner
from lanebench.bench.engine.worker.scripts import Work
from lanebench.bench.workloads.regions.both_ways import MutualEnd
from lanebench.bench.workloads.regions.workload import buffer_bytes, region_bytes, stride
from lanebench.bench.workloads.shared.bidirectional import BIDIRECTIONAL
from lanebench.bench.workloads.shared.devices import plan as devices
from lanebench.bench.workloads.shared.region_ends import (
    DISTRUST,
    Holding,
    RegionClient,
    RegionOwner,
    RegionScript,
    Statement,
    make_region,
)
from lanebench.errors import CorruptError
from lanebench.native.bindings import ffi, lib
from lanebench.transports.interface.region import Region

_WORD_VALUES = 2**64


def client(post: Post) -> Runner:
    if post.case.get(BIDIRECTIONAL):
        return MutualEnd(post, _script(post), _holding(post), is_client=True)
    if devices.uses_torch(post.case):
        from lanebench.bench.workloads.shared.devices import regions

        return regions.Client(post, _script(post), tagged=True)
    return RegionClient(post, _script(post))


def server(post: Post) -> Runner:
    if post.case.get(BIDIRECTIONAL):
        return MutualEnd(post, _script(post), _holding(post), is_client=False)
    if devices.uses_torch(post.case):
        from lanebench.bench.workloads.shared.devices import regions

        return regions.owner(post, _holding(post))
    return RegionOwner(post, _holding(post))


def _script(post: Post) -> RegionScript:
    struct = _reach_struct(post.case, _KINDS[post.case.workload][0], post.index)
    return _ReachScript(struct, buffer_bytes(post.case))


def _holding(post: Post) -> Holding:
    op, holding = _KINDS[post.case.workload]
    region = make_region(devices.region_lane(post.case), post.host, region_bytes(post.case), op)
    return holding(region, post.case)


def _reach_struct(case: Case, op: int, client: int = 0) -> Any:
    struct = ffi.new("struct reach_script *")
    lib.reach_script_init(struct)
    struct.op, struct.client, struct.depth = op, client, case.depth
    struct.size, struct.stride = case.size_bytes, stride(case)
    struct.script.seed = lib.mix(case.seed)
    return struct


class _ReachScript(RegionScript):
    def begin(self, plan: Pass, client: Any) -> Pass:
        self.struct.fetched = 0
        return plan

    def end(self, requests: int) -> Work:
        self.fetched = self.struct.fetched
        return Work(requests, 0, requests * self.struct.size)


def _filled(region: Region, case: Case) -> Holding:
    lib.reach_fill(_reach_struct(case, lib.REGION_GET), ffi.from_buffer(region.memory))
    return Holding(region)


class _PutHolding(Holding):
    def __init__(self, region: Region, case: Case) -> None:
        super().__init__(region)
        self._case = case
        lib.payload_fill(ffi.from_buffer(region.memory), len(region.memory), 0)

    def verify(self, plan: Pass, statements: Sequence[Statement]) -> None:
        for client, first, end, _ in statements:
            script = _reach_struct(self._case, lib.REGION_PUT, client)
            script.script.thorough, script.script.omit = plan.manner.thorough, plan.manner.omit
            if not lib.reach_puts_arrived(script, ffi.from_buffer(self.region.memory), first, end):
                raise CorruptError(f"the region lacks what client {client} put there.", DISTRUST)


class _Counter(Holding):
    def __init__(self, region: Region, case: Case) -> None:
        super().__init__(region)
        self._word = region.memory.cast("Q")
        self._word[0] = self._before = 0
        self._depth = case.depth

    def verify(self, plan: Pass, statements: Sequence[Statement]) -> None:
        """Between them, the additions must have found each value once."""
        before, after = self._before, self._word[0]
        added, self._before = sum(each.end - each.first for each in statements), after
        if after - before != added:
            cause = f"the clients added {added}, and the counter rose by {after - before}."
            raise CorruptError(cause, DISTRUST)
        expected = added * (before + after - 1) // 2
        if (sum(each.fetched for each in statements) - expected) % _WORD_VALUES:
            raise CorruptError("atomic additions returned values that cannot be.", DISTRUST)


class _SwappedCounter(_Counter):
    def verify(self, plan: Pass, statements: Sequence[Statement]) -> None:
        """Between them, the swaps that succeeded must have stored each value once."""
        before, after = self._before, self._word[0]
        self._before = after
        expected = (after - before) * (before + 1 + after) // 2
        if after < before or (sum(each.fetched for each in statements) - expected) % _WORD_VALUES:
            cause = f"the swaps that succeeded cannot have taken a word from {before} to {after}."
            raise CorruptError(cause, DISTRUST)
        # A client's first answer tells it the word's value, so its next request must succeed.
        if after == before and any(each.end - each.first > self._depth for each in statements):
            raise CorruptError("swaps failed although they expected the right value.", DISTRUST)


#: For each workload: its operation, and what prepares and checks the server's region.
_KINDS: dict[str, tuple[int, Callable[[Region, Case], Holding]]] = {
    "get": (lib.REGION_GET, _filled),
    "put": (lib.REGION_PUT, _PutHolding),
    "atomic": (lib.REGION_ADD, _Counter),
    "cas": (lib.REGION_SWAP, _SwappedCounter),
}
