"""The cases of `get`, `put`, `atomic` and `cas`, in which a client uses the server's region."""

from dataclasses import replace
from typing import ClassVar

from lanebench.bench.engine.case import Case
from lanebench.bench.engine.plan import needs
from lanebench.bench.engine.workload import Input, Spec, Workload
from lanebench.bench.workloads.shared.bidirectional import BIDIRECTIONAL, require_unpaced
from lanebench.bench.workloads.shared.devices import plan as devices
from lanebench.bench.workloads.shared.one_sided import require_regions, without_messages
from lanebench.errors import InapplicableError, UsageError
from lanebench.native.bindings import lib, whole_lines

_WORD_BYTES = 8


def stride(case: Case) -> int:
    """The distance between payloads in memory: each starts a cache line."""
    return whole_lines(case.size_bytes)


def buffer_bytes(case: Case) -> int:
    """The size of the buffer into which, or from which, one client moves its payloads."""
    return case.depth * stride(case)


def region_bytes(case: Case) -> int:
    sizes = {"get": buffer_bytes(case) + stride(case), "put": case.clients * buffer_bytes(case)}
    return sizes.get(case.workload, _WORD_BYTES)


class _OneSided(Workload):
    def settle(self, case: Case, given: Input) -> Case:
        return without_messages(case).replace(payload="copy", server_threads=1)

    def describe(self, case: Case) -> Spec:
        return Spec(
            message_bytes=int(lib.order_size(1)),
            wire_bytes=case.size_bytes,
            one_sided=True,
            client_bytes=buffer_bytes(case),
            server_bytes=region_bytes(case),
            memory_flags="--size or --depth",
            overlaps=case.depth > 1,
        )

    def is_about_latency(self, case: Case) -> bool:
        return case.depth == case.clients == 1

    def check(self, case: Case) -> None:
        require_regions(case)


class _Transfer(devices.Buffered, _OneSided):
    settings = (Case.size_bytes, BIDIRECTIONAL, *devices.SETTINGS)

    def routes(self, case: Case) -> list[str]:
        return devices.routes_of(case, one_sided=True)

    def settle(self, case: Case, given: Input) -> Case:
        require_unpaced(case)
        if case.get(BIDIRECTIONAL) and case.clients > 1:
            raise UsageError(
                f"with --bidirectional, {case.workload} runs between one client and the server.",
                "Leave out --clients. For more requests at once, raise --depth or --qps.",
            )
        return super().settle(case, given).replace(bidirectional=case.get(BIDIRECTIONAL) or None)

    def describe(self, case: Case) -> Spec:
        spec = devices.with_buffers(case, super().describe(case))
        if not case.get(BIDIRECTIONAL):
            return spec
        each_bytes = spec.client_bytes + spec.server_bytes
        unsplit = "the two ends make their operations at the same time"
        return replace(spec, client_bytes=each_bytes, server_bytes=each_bytes, unsplit=unsplit)

    def check(self, case: Case) -> None:
        require_regions(case)
        super().check(case)
        if case.get(BIDIRECTIONAL) and not needs.capabilities(case.transport).mutual_regions:
            raise InapplicableError(
                f"on {case.transport}, only one end of a channel can have a region.",
                "Leave out --bidirectional, or use --transport shm or rdma.",
            )


class Get(_Transfer):
    title = "one-sided reads"


class Put(_Transfer):
    title = "one-sided writes"


class Atomic(_OneSided):
    """All the clients fetch and add on one word."""

    title: ClassVar[str] = "atomic additions"
    #: The words that one operation puts on the wire: its operands, and what it found.
    wire_words: ClassVar[int] = 2

    def settle(self, case: Case, given: Input) -> Case:
        return super().settle(case, given).replace(size_bytes=_WORD_BYTES)

    def describe(self, case: Case) -> Spec:
        return replace(super().describe(case), wire_bytes=self.wire_words * _WORD_BYTES)


class CompareAndSwap(Atomic):
    """All the clients try to raise one word by 1, each from the value that it last saw there."""

    title = "compare-and-swap"
    wire_words = 3
