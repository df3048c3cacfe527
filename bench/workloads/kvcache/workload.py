"""The cases of `kvcache`: the requests of an LLM serving trace, as transfers of their KV cache."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from lanebench.bench.engine.case import MAX_SIZE_BYTES, Case
from lanebench.bench.engine.workload import Input, Spec
from lanebench.bench.host.topology import Topology
from lanebench.bench.workloads.kvcache.settings import (
    BLOCK_TOKENS,
    BYTES_PER_TOKEN,
    FRAGMENT,
    GATHER,
    POOL_SIZE,
)
from lanebench.bench.workloads.shared.devices import plan as devices
from lanebench.bench.workloads.shared.one_sided import (
    ACCESS,
    has_regions,
    is_one_sided,
    require_regions,
    without_messages,
)
from lanebench.bench.workloads.shared.traces import settings as flags
from lanebench.bench.workloads.shared.traces.settings import COALESCE, SPEED, TRACE
from lanebench.bench.workloads.shared.traces.trace_file import TRACE_FILE, facts_of
from lanebench.bench.workloads.shared.traces.workload import USUAL_DEPTH, Traced, with_whole_trace
from lanebench.errors import LanebenchError, UsageError
from lanebench.native.bindings import lib
from lanebench.settings import Setting
from lanebench.units import GIB, KIB, MIB, format_size

_MOONCAKE_BLOCK_TOKENS = 512
_MOST_REQUEST_BYTES = 1024 * GIB
_LEAST_POOL_BYTES, _POOL_OVER_CACHE = 256 * MIB, 4
#: As for a stream: a ring that stays in the cache. With three slots neither end need wait.
_RING_BYTES, _LEAST_SLOTS = 3 * MIB, 3
_IOVEC_BYTES = 16
#: The transfers that are tried from a device, to find where coalescing stops paying.
_COALESCED_BYTES = (256 * KIB, MIB, 4 * MIB, 16 * MIB)


@functools.cache
def _usual_pool_bytes() -> int:
    return max(_POOL_OVER_CACHE * (Topology.read().l3_bytes or 0), _LEAST_POOL_BYTES)


def _can_reach(case: Case) -> bool:
    try:
        return has_regions(case)
    except LanebenchError:  # which is reported where the lane is checked
        return False


class KvCache(devices.Buffered, Traced):
    """A case's `size_bytes` is that of a full transfer."""

    title = "KV-cache transfers"
    settings = (
        flags.WHOLE_TRACE,
        *flags.READING,
        *(BYTES_PER_TOKEN, BLOCK_TOKENS, POOL_SIZE, SPEED, FRAGMENT, COALESCE, ACCESS),
        *devices.SETTINGS,
    )
    defaults = {Case.depth: str(USUAL_DEPTH), ACCESS: "", COALESCE: ""}
    implied_by = (BYTES_PER_TOKEN, FRAGMENT)

    def narrow(self, case: Case) -> Case:
        case = super().narrow(case)
        reaches = _can_reach(case) and (
            not devices.uses_torch(case) or devices.routes_of(case, one_sided=True)
        )
        return case.replace(access=case.get(ACCESS) or ("one-sided" if reaches else "rpc"))

    def routes(self, case: Case) -> list[str]:
        return devices.routes_of(case, one_sided=True) if is_one_sided(case) else [devices.HOST]

    def extra_settings(self, case: Case | None) -> Sequence[Setting[Any]]:
        extra = list(super().extra_settings(case))
        if case is None or devices.is_device(case.get(devices.BUFFERS)):
            extra.append(GATHER)
            if case and case.get(COALESCE) is None:
                most_bytes = (case.get(POOL_SIZE) or _usual_pool_bytes()) // 2 - case[FRAGMENT]
                sizes = [str(it) for it in _COALESCED_BYTES if case[FRAGMENT] < it <= most_bytes]
                extra.append(replace(COALESCE, default=",".join(["off", *sizes])))
        return extra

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
        return Input(data, trace.summary, {TRACE_FILE.key: facts})

    def settle(self, case: Case, given: Input) -> Case:
        case = case.replace(coalesce_bytes=case.get(COALESCE) or 0)
        size_bytes = max(-(-case[COALESCE] // case[FRAGMENT]), 1) * case[FRAGMENT]
        pool_bytes = case.get(POOL_SIZE) or _usual_pool_bytes()
        if size_bytes > (most_bytes := min(MAX_SIZE_BYTES, pool_bytes // 2)):
            raise UsageError(
                f"a transfer of {format_size(size_bytes)} is over {format_size(most_bytes)}: it "
                "must fit in one message, and in half of the pool.",
                "Lower --coalesce or --fragment, or raise --pool-size.",
            )
        if size_bytes == case[FRAGMENT] or case.get(devices.ROUTE) == devices.DIRECT:
            case = case.replace(gather=None)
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

    def describe(self, case: Case) -> Spec:
        place = case.get(devices.PEER_BUFFERS), case.get(devices.ROUTE)
        fragments, one_sided = case.size_bytes // case[FRAGMENT], is_one_sided(case)
        # An order lists a transfer's fragments, and a message carries them.
        message_bytes = int(lib.order_size(fragments)) if one_sided else case.size_bytes + 1
        marker_bytes = 0 if one_sided else message_bytes
        if devices.uses_torch(case) and not one_sided:  # a message then has the order too
            message_bytes, marker_bytes = 8 + int(lib.order_size(fragments)) + case.size_bytes, 1
        spec = Spec(
            message_bytes=message_bytes,
            one_sided=one_sided,
            marker_bytes=marker_bytes,
            client_bytes=case[POOL_SIZE] + _IOVEC_BYTES * fragments,
            server_bytes=case[POOL_SIZE],
            server_memory_key=("kvcache", case[POOL_SIZE], one_sided and case.transport, *place),
            memory_flags="--pool-size, --coalesce or --fragment",
            overlaps=True,
        )
        return with_whole_trace(case, devices.with_buffers(case, spec))

    def check(self, case: Case) -> None:
        if is_one_sided(case):
            require_regions(case)
        super().check(case)
