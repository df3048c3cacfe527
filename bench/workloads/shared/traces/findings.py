"""What reports say of any workload that plays a trace: what coalescing gains, and at what cost."""

from collections.abc import Iterator
from dataclasses import dataclass

from lanebench.bench.engine.analysis import curves, names, ranking, verdicts, wording
from lanebench.bench.engine.analysis.elements import Column, column
from lanebench.bench.engine.analysis.scope import Scope
from lanebench.bench.engine.record.figures import Figure
from lanebench.bench.engine.record.types import Result
from lanebench.bench.workloads.shared.traces.settings import COALESCE, SPEED
from lanebench.bench.workloads.shared.traces.trace_file import TRACE_FILE
from lanebench.units import format_time


@dataclass(frozen=True)
class Gain:
    """What coalescing gains over the same lane without it: the factor in the rate, and
    the change in p50."""

    plain: Result
    factor: float
    cost_ns: float | None


def gains(scope: Scope) -> dict[int, Gain]:
    """By the `id` of each replay that coalesces, if the same lane has one that does not."""
    found = {}
    for panel in curves.panels(scope, COALESCE.key):
        for plain, *coalesced in panel.lines.values():
            for result in () if ranking.value(plain, panel.axis) else coalesced:
                after_ns, before_ns = result.latency_ns.p50, plain.latency_ns.p50
                cost_ns = after_ns - before_ns if after_ns and before_ns else None
                factor = ranking.headline(result) / ranking.headline(plain)
                found[id(result)] = Gain(plain, factor, cost_ns)
    return found


def coalescing_clause(scope: Scope, result: Result, how: str, what: str) -> str:
    """`how` says how the result was coalesced. `what` is its rate, with {} for the two figures."""
    lane = " ".join([scope.lane(result), *names.words(result, scope.case_keys), how])
    if not (gain := gains(scope).get(id(result))):
        return f"{lane} carries {verdicts.figure(result)} (compare with --coalesce 0)"
    rates = f"{verdicts.figure(result)} against {verdicts.figure(gain.plain)}"
    clause = f"{lane} carries {gain.factor:.3g} × the {what.format(rates)}"
    judged = ranking.judge([gain.plain, result], scope.step_ns)
    clause += f" ({judged.lack or 'within the noise'})" * (not judged.clear)
    if gain.cost_ns is not None:
        before, after = (format_time(each.latency_ns.p50 or 0) for each in (gain.plain, result))
        clause += f", and its p50 goes from {before} to {after}"
    return clause


def waits_for_replies(result: Result) -> bool:
    """Whether each request was sent only after the reply before it, as when it was captured."""
    file, case = TRACE_FILE.get(result), result.case
    return bool(file and file.connections) and not (case.get(SPEED) or case.search)


def latency_start(result: Result) -> str:
    timed = (file := TRACE_FILE.get(result)) and file.span_s is not None
    return "its time in the trace" if timed and not waits_for_replies(result) else "when it is sent"


class TraceFindings(wording.Findings):
    def columns(self, scope: Scope) -> Iterator[Column]:
        found = list(map(gains(scope).get, map(id, scope.results)))
        yield column("gain", found, lambda each: f"{each.factor:.3g} ×" if each else None)
        yield column("cost", found, lambda each: _signed(each.cost_ns) if each else None)

    def breach(self, result: Result, figure: Figure) -> Iterator[str]:
        file, count = TRACE_FILE.get(result), result.case.count
        if file and count and count < file.messages:
            yield f"As --count asked, that is of the first {count:,} of {file.messages:,} requests."

    def notes(self, scope: Scope) -> Iterator[str]:
        if gains(scope):
            yield "Against coalesce off, gain is in the rate and cost is the change in p50."


def _signed(time_ns: float | None) -> str | None:
    return None if time_ns is None else "+" * (time_ns >= 0) + format_time(time_ns)
