"""The cases of `get`, `put` and `atomic`. The server owns a region, and sleeps while it is used."""

from dataclasses import replace
from typing import Any, ClassVar

from lanebench.bench.engine.case import Case
from lanebench.bench.engine.workload import Input, Spec, Workload
from lanebench.bench.workloads.shared.one_sided import require_regions, without_messages
from lanebench.native.bindings import lib
from lanebench.settings import Setting

_LINE_BYTES, _WORD_BYTES = 64, 8


def stride(case: Case) -> int:
    """The distance between payloads in memory: each starts a cache line."""
    return -(-max(case.size_bytes, 1) // _LINE_BYTES) * _LINE_BYTES


class _OneSided(Workload):
    settings: ClassVar[tuple[Setting[Any], ...]] = (Case.size_bytes,)
    round_trips = True

    def settle(self, case: Case, given: Input) -> Case:
        return without_messages(case).replace(payload="copy", server_threads=1)

    def describe(self, case: Case) -> Spec:
        return Spec(
            message_bytes=int(lib.order_size(1)),
            wire_bytes=case.size_bytes,
            one_sided=True,
            client_bytes=case.depth * stride(case),
            memory_flags="--size or --depth",
            overlaps=case.depth > 1,
        )

    def check(self, case: Case) -> None:
        require_regions(case)


class Get(_OneSided):
    def describe(self, case: Case) -> Spec:
        return replace(super().describe(case), server_bytes=(case.depth + 1) * stride(case))


class Put(_OneSided):
    def describe(self, case: Case) -> Spec:
        spec = super().describe(case)
        return replace(spec, server_bytes=case.clients * spec.client_bytes)


class Atomic(_OneSided):
    """All the clients fetch and add on one word."""

    settings = ()

    def settle(self, case: Case, given: Input) -> Case:
        return super().settle(case, given).replace(size_bytes=_WORD_BYTES)

    def describe(self, case: Case) -> Spec:
        return replace(super().describe(case), server_bytes=_WORD_BYTES, wire_bytes=2 * _WORD_BYTES)
