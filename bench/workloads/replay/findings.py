"""What reports say of `replay`."""

from collections.abc import Iterator

from lanebench.bench.engine.analysis import names
from lanebench.bench.engine.analysis.elements import Column, Line, column
from lanebench.bench.engine.analysis.scope import Scope
from lanebench.bench.engine.analysis.wording import Terms
from lanebench.bench.engine.record.figures import OPS
from lanebench.bench.engine.record.types import Record, Result
from lanebench.bench.workloads.replay import answer
from lanebench.bench.workloads.replay.result import PREDICTION
from lanebench.bench.workloads.replay.settings import LANES
from lanebench.bench.workloads.shared.service import REPLY_SIZE
from lanebench.bench.workloads.shared.traces.findings import (
    TraceFindings,
    coalescing_clause,
    latency_start,
    waits_for_replies,
)
from lanebench.bench.workloads.shared.traces.settings import COALESCE
from lanebench.bench.workloads.shared.traces.trace_file import TRACE_FILE
from lanebench.units import format_time


def _coalescing(scope: Scope) -> Iterator[str]:
    for result in scope.measured:
        if size_bytes := result.case.get(COALESCE):
            how = f"coalesced to {names.size_name(size_bytes)}"
            yield coalescing_clause(scope, result, how, "messages a second")


class Findings(TraceFindings):
    kinds = {"coalescing": _coalescing}

    def answers(self, record: Record) -> Iterator[Line]:
        return answer.lines(record)

    def columns(self, scope: Scope) -> Iterator[Column]:
        found = list(map(PREDICTION.get, scope.results))
        yield column("transport", found, lambda it: format_time(it.transport_ns) if it else None)
        yield column("saves", found, lambda it: answer.saving(it) if it and not it.is_own else None)
        yield from super().columns(scope)

    def terms(self, result: Result) -> Terms:
        if result.case.get(LANES):
            return Terms(
                size="the program",
                size_head="played",
                size_follows=True,
                rate_head="requests/s",
                stages_add_up=False,
                answered=bool(PREDICTION.get(result)),
                unsaid=(COALESCE.key,),
            )
        file, answered = TRACE_FILE.get(result), result.case.get(REPLY_SIZE) is not None
        by_rate = result.headline is OPS and result.ops_per_s
        return Terms(
            size=" ".join(names.words(result, [COALESCE.key])) or "the trace",
            size_head="coalesce",
            size_follows=True,
            rate_head="msgs/s",
            whole="a request's time" if answered else "a message's time",
            stages_add_up=False,
            headline=f"{OPS.unit.format(result.ops_per_s or 0)} messages/s" if by_rate else "",
            # The case has only the size of the largest reply.
            unsaid=(REPLY_SIZE.key,) if file and file.reply_bytes is not None else (),
        )

    def notes(self, scope: Scope) -> Iterator[str]:
        first = scope.first
        if first.case.get(LANES):
            yield (
                "Each end waits for the other and takes its own time, as it did when captured. A "
                "request's latency runs from its first piece to the last chunk of its reply."
            )
            return
        end = "acknowledgement" if first.case.get(REPLY_SIZE) is None else "reply"
        start = latency_start(first)
        yield f"Rates are flat out. A message's latency runs from {start} to its {end}."
        if waits_for_replies(first):
            yield "As when recorded, requests wait for replies; --speed holds them to their times."
        yield from super().notes(scope)
