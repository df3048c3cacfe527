"""What reports say of `kvcache`."""

from collections.abc import Iterator

from lanebench.bench.engine.analysis import names
from lanebench.bench.engine.analysis.scope import Scope
from lanebench.bench.engine.analysis.wording import Terms
from lanebench.bench.engine.record.figures import BYTES
from lanebench.bench.engine.record.types import Result
from lanebench.bench.workloads.kvcache.result import TOTALS
from lanebench.bench.workloads.kvcache.settings import FRAGMENT
from lanebench.bench.workloads.shared import access
from lanebench.bench.workloads.shared.traces.findings import (
    TraceFindings,
    coalescing_clause,
    latency_start,
)
from lanebench.bench.workloads.shared.traces.settings import COALESCE
from lanebench.units import format_size


def _coalescing(scope: Scope) -> Iterator[str]:
    for result in scope.measured:
        if (result.case.get(COALESCE) or 0) > (result.case.get(FRAGMENT) or 0):
            yield coalescing_clause(scope, result, f"with {_size(result)}", "bytes a second, {}")


def _size(result: Result) -> str:
    case, fragment_bytes = result.case, result.case.get(FRAGMENT) or 0
    said = f"{names.size_name(fragment_bytes)} fragments"
    if case.size_bytes > fragment_bytes:
        return f"{said} joined to {names.size_name(case.size_bytes)}"
    return said + " (too large to join)" * bool(case.get(COALESCE))


class Findings(TraceFindings):
    kinds = {"access": access.clauses, "coalescing": _coalescing}

    def terms(self, result: Result) -> Terms:
        return Terms(
            size=_size(result),
            size_head="fragments",
            size_follows=True,
            rate_head="requests/s",
            whole="a request's time",
            stages_add_up=False,
            rate=BYTES,
        )

    def notes(self, scope: Scope) -> Iterator[str]:
        yield (
            f"Rates are flat out. A request's latency runs from {latency_start(scope.first)} until "
            "its last byte has landed and been acknowledged."
        )
        if totals := TOTALS.get(scope.first):
            yield (
                f"The whole trace moves {totals.moved_tokens:,} of its {totals.tokens:,} tokens, "
                f"or {format_size(totals.moved_bytes)}: a block that the far end has seen is not "
                "sent again, which assumes no eviction."
            )
        yield from super().notes(scope)
