"""What reports say of `kvcache`."""

from collections.abc import Iterator, Sequence

from lanebench.bench.engine.analysis import faster, names, ranking, verdicts
from lanebench.bench.engine.analysis.scope import Scope
from lanebench.bench.engine.analysis.wording import Terms
from lanebench.bench.engine.record.figures import BYTES
from lanebench.bench.engine.record.stats import Estimate
from lanebench.bench.engine.record.types import Result
from lanebench.bench.workloads.kvcache.result import TOTALS
from lanebench.bench.workloads.kvcache.settings import FRAGMENT, GATHER
from lanebench.bench.workloads.shared import access
from lanebench.bench.workloads.shared.devices import plan as devices
from lanebench.bench.workloads.shared.traces.findings import (
    TraceFindings,
    coalescing_clause,
    latency_start,
)
from lanebench.bench.workloads.shared.traces.settings import COALESCE
from lanebench.units import format_size

#: A larger transfer pays if it may carry this many times the bytes.
_WORTHWHILE = 1.15


def _coalescing(scope: Scope) -> Iterator[str]:
    for result in scope.measured:
        joined = (result.case.get(COALESCE) or 0) > (result.case.get(FRAGMENT) or 0)
        if joined and not result.case.get(GATHER):
            yield coalescing_clause(scope, result, f"with {_size(result)}", "bytes a second, {}")


def _gathering(scope: Scope) -> Iterator[str]:
    """For each route: what gathering on the device gains, and from which size it gains no more."""
    varied = (COALESCE.key, GATHER.key, "size_bytes", "slots")
    keys = [*ranking.contest_keys(), *ranking.lane_keys(scope.measured), "transport"]
    for group in ranking.grouped(scope.measured, [key for key in keys if key not in varied]):
        gathered = [each for each in group if each.case.get(GATHER) == "yes"]
        plain = [each for each in group if each.case.get(GATHER) != "yes"]
        if not (gathered and plain):
            continue
        best, rival = ranking.best_first(gathered)[0], ranking.best_first(plain)[0]
        judged = ranking.judge([best, rival], scope.step_ns)
        named = (key for key in (*scope.lane_keys, *scope.case_keys) if key not in varied)
        yield (
            f"on {names.lane_name(best, named)}, gathering {_size(best)} on "
            f"{best.case[devices.BUFFERS]} first carries "
            f"{ranking.headline(best) / ranking.headline(rival):.3g} × the bytes of a copy for "
            f"each fragment, {verdicts.figure(best)} against {verdicts.figure(rival)}"
            + f" ({judged.lack or 'within the noise'})" * (not judged.clear)
            + _where_it_stops_paying(scope, gathered)
        )


def _where_it_stops_paying(scope: Scope, gathered: Sequence[Result]) -> str:
    """It stops at the smallest transfer that no larger one beats by much. That needs evidence: a
    gain that is merely lost in the noise does not show that there is none."""

    def lead(small: Result, large: Result) -> Estimate | None:
        return faster.between(small, large, scope.step_ns).estimate()

    ladder = sorted(gathered, key=lambda each: each.case.size_bytes)
    for place, result in enumerate(ladder[:-1], 1):
        leads = [lead(result, larger) for larger in ladder[place:]]
        if all(each and each.high < _WORTHWHILE for each in leads):
            return f", and coalescing stops paying at {names.size_name(result.case.size_bytes)}"
    if not ladder[1:]:
        return ""
    if (last := lead(*ladder[-2:])) and last.low > 1:
        largest = names.size_name(ladder[-1].case.size_bytes)
        return f", and coalescing still pays at {largest}, the most that was tried"
    return ", and more trials are needed to say where coalescing stops paying"


def _size(result: Result) -> str:
    case, fragment_bytes = result.case, result.case.get(FRAGMENT) or 0
    said = f"{names.size_name(fragment_bytes)} fragments"
    if case.size_bytes > fragment_bytes:
        return f"{said} joined to {names.size_name(case.size_bytes)}"
    return said + " (too large to join)" * bool(case.get(COALESCE))


class Findings(TraceFindings):
    kinds = {"access": access.clauses, "coalescing": _coalescing, "gathering": _gathering}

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
