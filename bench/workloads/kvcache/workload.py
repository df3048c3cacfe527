"""An LLM serving trace as transfers of its KV cache (native/workloads/kvcache.h).

A server does without numpy, so that is imported late.
"""

import functools

from lanebench.bench.engine.case import MAX_SIZE_BYTES, Case
from lanebench.bench.engine.workload import Input, KvTotals, Script, Service, Warnings
from lanebench.bench.host.topology import Topology
from lanebench.bench.workloads.kvcache.pools import (
    FRAGMENT,
    POOL_SIZE,
    Pool,
    PoolHolding,
    private_pages,
)
from lanebench.bench.workloads.regions.workload import (
    ACCESS,
    Holding,
    OneSided,
    has_regions,
    is_one_sided,
    without_messages,
)
from lanebench.bench.workloads.replay.workload import USUAL_DEPTH, Traced, facts_of
from lanebench.bench.workloads.shared.traces import settings as flags
from lanebench.bench.workloads.shared.traces.settings import COALESCE, SPEED, TRACE
from lanebench.errors import LanebenchError, UsageError
from lanebench.native.bindings import ffi, lib
from lanebench.settings import COUNT, SIZE, Role, Setting
from lanebench.units import GIB, MIB, format_size

_MOONCAKE_BLOCK_TOKENS = 512
_MOST_REQUEST_BYTES = 1024 * GIB
_LEAST_POOL_BYTES, _POOL_OVER_CACHE = 256 * MIB, 4
#: As for a stream: a ring that stays in the cache. With three slots neither end need wait.
_RING_BYTES, _LEAST_SLOTS = 3 * MIB, 3
_IOVEC_BYTES = 16

# fmt: off
BYTES_PER_TOKEN = Setting(
    "bytes_per_token", SIZE, "For kvcache: layers × KV heads × head width × 2 × bytes a value.",
    "128KiB", limits=(1, MAX_SIZE_BYTES), role=Role.CASE, many=False, label="{} a token")
BLOCK_TOKENS = Setting[int | None](
    "block_tokens", COUNT, "For kvcache: the tokens behind each of a trace's hash_ids. [512]",
    limits=(1, 10**9), role=Role.CASE, many=False, label="blocks of {} token{s}")
# fmt: on


@functools.cache
def _usual_pool_bytes() -> int:
    return max(_POOL_OVER_CACHE * (Topology.read().l3_bytes or 0), _LEAST_POOL_BYTES)


def _can_reach(case: Case) -> bool:
    try:
        return has_regions(case)
    except LanebenchError:  # which is reported where the lane is checked
        return False


class KvCache(Traced, OneSided):
    """A case's `size_bytes` is that of a full transfer."""

    settings = (
        *(TRACE, flags.SIZE_COLUMN, flags.TIME_COLUMN, flags.TIME_UNIT),
        *(BYTES_PER_TOKEN, BLOCK_TOKENS, POOL_SIZE, SPEED, FRAGMENT, COALESCE, ACCESS),
    )
    defaults = {Case.depth: str(USUAL_DEPTH), ACCESS: ""}
    implied_by = (BYTES_PER_TOKEN, FRAGMENT)
    memory_flags = "--pool-size, --coalesce or --fragment"
    places_payloads = True

    def read_input(self, case: Case) -> Input:
        from lanebench.bench.workloads.shared.traces.schedule import Schedule

        trace = flags.read_trace_of(case, case.get(BLOCK_TOKENS) or _MOONCAKE_BLOCK_TOKENS)
        facts = facts_of(trace, token_bytes := case[BYTES_PER_TOKEN])
        if facts.largest_bytes > _MOST_REQUEST_BYTES:
            raise UsageError(
                f"a request of {case[TRACE]} comes to {format_size(facts.largest_bytes)}, and the "
                f"limit is {format_size(_MOST_REQUEST_BYTES)}.",
                "Lower --bytes-per-token, or choose the column of tokens with --size-column.",
            )
        moved = trace.sizes if trace.unseen_tokens is None else trace.unseen_tokens
        if not moved.any():
            raise UsageError(f"no request of {case[TRACE]} has a token.", "Check --size-column.")
        data = Schedule.pack(moved * token_bytes, trace.times_ns)
        return Input(data, trace.summary, trace_file=facts)

    def settle(self, case: Case, given: Input) -> Case:
        size_bytes = max(-(-case[COALESCE] // case[FRAGMENT]), 1) * case[FRAGMENT]
        pool_bytes = case.get(POOL_SIZE) or _usual_pool_bytes()
        if size_bytes > (most_bytes := min(MAX_SIZE_BYTES, pool_bytes // 2)):
            raise UsageError(
                f"a transfer of {format_size(size_bytes)} is over {format_size(most_bytes)}: it "
                "must fit in one message, and in half of the pool.",
                "Lower --coalesce or --fragment, or raise --pool-size.",
            )
        usual = "one-sided" if _can_reach(case) else "rpc"
        case = case.replace(access=case.get(ACCESS) or usual)
        if is_one_sided(case):
            case = without_messages(case)
        return (
            super()
            .settle(case, given)
            .replace(
                size_bytes=size_bytes,
                pool_size_bytes=pool_bytes,
                slots=case.slots or max(min(_RING_BYTES // size_bytes, case.depth), _LEAST_SLOTS),
                payload="copy",
            )
        )

    def check(self, case: Case) -> None:
        if is_one_sided(case):
            super().check(case)

    def runners(self, case: Case) -> tuple[str, str]:
        return super().runners(case) if is_one_sided(case) else ("client", "server")

    def kv_totals(self, case: Case, given: Input) -> KvTotals:
        assert given.trace_file
        sizes_bytes, token_bytes = self.schedule(case, given).sizes_bytes, case[BYTES_PER_TOKEN]
        moved_bytes = int(sizes_bytes.sum())
        return KvTotals(
            requests=len(sizes_bytes),
            tokens=given.trace_file.bytes // token_bytes,
            moved_tokens=moved_bytes // token_bytes,
            moved_bytes=moved_bytes,
            transfers=int(((sizes_bytes + (case.size_bytes - 1)) // case.size_bytes).sum()),
        )

    def warnings(self, case: Case, given: Input, l3_bytes: int | None) -> Warnings:
        found = self.schedule(case, given).warnings(case, "requests")
        if l3_bytes and case[POOL_SIZE] <= l3_bytes:
            text = (
                f"the pool of {format_size(case[POOL_SIZE])} fits in the {format_size(l3_bytes)} "
                "cache, which an engine's does not. Raise --pool-size."
            )
            found.append(("fits_in_cache", text))
        return found

    def message_bytes(self, case: Case) -> int:
        if is_one_sided(case):
            return int(lib.order_size(case.size_bytes // case[FRAGMENT]))
        return case.size_bytes + 1

    def marker_bytes(self, case: Case) -> int:
        return 0 if is_one_sided(case) else super().marker_bytes(case)

    def client_bytes(self, case: Case) -> int:
        return case[POOL_SIZE] + _IOVEC_BYTES * (case.size_bytes // case[FRAGMENT])

    def server_bytes(self, case: Case) -> int:
        return case[POOL_SIZE]

    def table(self, case: Case) -> object:
        return "kvcache", case[POOL_SIZE], is_one_sided(case) and case.transport

    def overlaps(self, case: Case) -> bool:
        return True

    def script(self, case: Case, index: int, data: memoryview) -> Script:
        from lanebench.bench.workloads.kvcache.transfers import PutScript, SendScript

        return (PutScript if is_one_sided(case) else SendScript)(case, data)

    def service(self, case: Case) -> Service:
        struct = ffi.new("struct kv_service *")
        lib.kv_service_init(struct, Pool(case, private_pages("server", case[POOL_SIZE])).fields)
        return Service(struct)

    def holding(self, case: Case) -> Holding:
        return PoolHolding(case)
