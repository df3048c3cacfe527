"""One-sided operations on the server's region: `get`, `put` and `atomic`.

The scripts are those of native/workloads/reach.h, and the runners are in worker/regions.py.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, runtime_checkable

from lanebench.bench.engine.case import Case
from lanebench.bench.engine.passes import Pass
from lanebench.bench.engine.workload import Input, Script, Warnings, Work, Workload
from lanebench.bench.workloads.embeddings.stores.base import Stock
from lanebench.errors import CorruptError, InapplicableError
from lanebench.native.bindings import ffi, lib, private_memory
from lanebench.settings import Setting, choice

if TYPE_CHECKING:
    from lanebench.transports.interface.region import Region

ACCESS = Setting(
    "access",
    choice("rpc", "one-sided"),
    "rpc asks the server; one-sided reaches into its memory, on shm or rdma.",
    "rpc",
    label="{}",
)
RUNNERS = "reacher", "owner"
_LINE_BYTES, _WORD_BYTES, _WORD_VALUES = 64, 8, 2**64
_DISTRUST = "The transport or this host's memory is at fault; do not trust this lane."


class Statement(NamedTuple):
    """What a client tells the owner after a pass."""

    client: int
    #: Its requests had the numbers [first, end).
    first: int
    end: int
    #: The sum of the values that its additions found, or what else its `Holding` is to check.
    fetched: int


class Ordering(Script):
    """Its requests are orders, and its data lies in `near`."""

    near: memoryview
    #: For the Statement of its last pass.
    fetched = 0


class RegionScript(Ordering):
    """With a `near` of its own."""

    def __init__(self, struct: Any, near_bytes: int) -> None:
        super().__init__(struct)
        self.near = private_memory(near_bytes)
        struct.near = self._pinned = ffi.from_buffer(self.near)
        lib.payload_fill(struct.near, near_bytes, 0)


class Holding:
    """A region at its owner's end."""

    store: Stock | None = None

    def __init__(self, region: "Region") -> None:
        self.region = region

    def verify(self, plan: Pass, statements: Sequence[Statement]) -> None:
        """Raise unless the region shows what the clients say that they did."""


def is_one_sided(case: Case) -> bool:
    return case.get(ACCESS) == "one-sided"


def make_region(case: Case, size_bytes: int, op: int) -> "Region":
    """It gives the right to that one operation."""
    from lanebench.transports.interface.region import Operation  # --help does without it
    from lanebench.transports.library import registry

    return registry.load(case.transport).make_region(size_bytes, Operation(op), "127.0.0.1")


def without_messages(case: Case) -> Case:
    """What says how messages travel has no bearing on a region."""
    return case.replace(verb=None, copy=None)


def has_regions(case: Case) -> bool:
    from lanebench.transports.library import registry  # slow, and --help does without it

    return all(registry.load(lane).capabilities.regions for lane in case.lanes)


def require_regions(case: Case) -> None:
    if not has_regions(case):
        raise InapplicableError(
            f"{case.transport} has no regions: it cannot reach memory without the peer's CPU.",
            "Use --transport shm or rdma.",
        )


@runtime_checkable
class Owning(Protocol):
    """A workload whose runners may be RUNNERS."""

    def holding(self, case: Case) -> Holding: ...


class OneSided(Workload):
    """Its server owns a region, and sleeps while the clients use it."""

    def check(self, case: Case) -> None:
        require_regions(case)

    def runners(self, case: Case) -> tuple[str, str]:
        return RUNNERS

    def crowded(self, case: Case) -> bool:
        return case.clients > 1 or bool(case.rate and case.depth > 1)

    def holding(self, case: Case) -> Holding:
        raise NotImplementedError


def _stride(case: Case) -> int:
    return -(-max(case.size_bytes, 1) // _LINE_BYTES) * _LINE_BYTES


def _reach_struct(case: Case, op: int, client: int = 0) -> Any:
    struct = ffi.new("struct reach_script *")
    lib.reach_script_init(struct)
    struct.op, struct.client, struct.depth = op, client, case.depth
    struct.size, struct.stride = case.size_bytes, _stride(case)
    struct.script.seed = lib.mix(case.seed)
    return struct


class _ReachScript(RegionScript):
    def begin(self, plan: Pass, client: Any) -> Pass:
        self.struct.fetched = 0
        return plan

    def end(self, requests: int) -> Work:
        self.fetched = self.struct.fetched
        return Work(requests, 0, requests * self.struct.size)


class _Reaching(OneSided):
    settings: ClassVar[tuple[Setting[Any], ...]] = (Case.size_bytes,)
    memory_flags = "--size or --depth"
    _op: ClassVar[int]

    def settle(self, case: Case, given: Input) -> Case:
        return without_messages(case).replace(payload="copy", server_threads=1)

    def message_bytes(self, case: Case) -> int:
        return int(lib.order_size(1))

    def client_bytes(self, case: Case) -> int:
        return case.depth * _stride(case)

    def wire_bytes(self, case: Case) -> float | None:
        return case.size_bytes

    def warnings(self, case: Case, given: Input, l3_bytes: int | None) -> Warnings:
        text = (
            "the owner leaves its region alone, so on shm what fits in the client's cache stays "
            "there: this is no transfer between CPUs."
        )
        shared = self._op == lib.REGION_ADD and case.clients > 1
        return [("own_cache", text)] if case.transport == "shm" and not shared else []

    def script(self, case: Case, index: int, data: memoryview) -> Script:
        return _ReachScript(_reach_struct(case, self._op, index), self.client_bytes(case))

    def _region(self, case: Case) -> "Region":
        return make_region(case, self.server_bytes(case), self._op)


class Get(_Reaching):
    _op = lib.REGION_GET

    def server_bytes(self, case: Case) -> int:
        return (case.depth + 1) * _stride(case)

    def holding(self, case: Case) -> Holding:
        region = self._region(case)
        lib.reach_fill(_reach_struct(case, self._op), ffi.from_buffer(region.memory))
        return Holding(region)


class _PutHolding(Holding):
    def __init__(self, region: "Region", case: Case) -> None:
        super().__init__(region)
        self._case, self._memory = case, ffi.from_buffer(region.memory)
        lib.payload_fill(self._memory, len(region.memory), 0)

    def verify(self, plan: Pass, statements: Sequence[Statement]) -> None:
        for client, first, end, _ in statements:
            script = _reach_struct(self._case, lib.REGION_PUT, client)
            script.script.thorough, script.script.omit = plan.manner.thorough, plan.manner.omit
            if not lib.reach_puts_arrived(script, self._memory, first, end):
                raise CorruptError(f"the region lacks what client {client} put there.", _DISTRUST)


class Put(_Reaching):
    _op = lib.REGION_PUT

    def server_bytes(self, case: Case) -> int:
        return case.clients * self.client_bytes(case)

    def holding(self, case: Case) -> Holding:
        return _PutHolding(self._region(case), case)


class _Counter(Holding):
    def __init__(self, region: "Region") -> None:
        super().__init__(region)
        self._word = region.memory.cast("Q")
        self._word[0] = self._before = 0

    def verify(self, plan: Pass, statements: Sequence[Statement]) -> None:
        """Between them, the additions must have found each value once."""
        before, after = self._before, self._word[0]
        added, self._before = sum(each.end - each.first for each in statements), after
        if after - before != added:
            cause = f"the clients added {added}, and the counter rose by {after - before}."
            raise CorruptError(cause, _DISTRUST)
        expected = added * (before + after - 1) // 2
        if (sum(each.fetched for each in statements) - expected) % _WORD_VALUES:
            raise CorruptError("atomic additions returned values that cannot be.", _DISTRUST)


class Atomic(_Reaching):
    """Fetch and add, by all clients on one word."""

    settings = ()
    _op = lib.REGION_ADD

    def settle(self, case: Case, given: Input) -> Case:
        return super().settle(case, given).replace(size_bytes=_WORD_BYTES)

    def server_bytes(self, case: Case) -> int:
        return _WORD_BYTES

    def wire_bytes(self, case: Case) -> float | None:
        return 2 * _WORD_BYTES

    def holding(self, case: Case) -> Holding:
        return _Counter(self._region(case))
