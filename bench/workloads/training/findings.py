"""What reports say of `pushpull` and `allreduce`, and which of the two wins, and why."""

from collections.abc import Iterator

from lanebench.bench.engine.analysis import faster, names, ranking, wording
from lanebench.bench.engine.analysis.elements import Line
from lanebench.bench.engine.analysis.scope import Scope, scopes, servers_of
from lanebench.bench.engine.case import COLLECTIVE
from lanebench.bench.engine.record.types import ClusterFacts, Record, Result
from lanebench.bench.workloads.shared import traffic
from lanebench.bench.workloads.shared.prediction import prediction_lines
from lanebench.bench.workloads.training.result import ALGBW, BUSBW, STEP, UNHIDDEN
from lanebench.bench.workloads.training.settings import MODEL_SIZE, compute_s
from lanebench.units import format_bandwidth, format_link_rate, format_time

#: Within this factor of what the links alone would give, they explain the outcome.
_EXPLAINED = 1.2


class Findings(wording.Findings):
    def terms(self, result: Result) -> wording.Terms:
        case, headline = result.case, ""
        if step_ns := STEP.of(result):
            unhidden = format_time(UNHIDDEN.of(result) or 0)
            headline = f"a step of {format_time(step_ns)} with {unhidden} of it unhidden"
        elif result.cluster:
            headline = format_bandwidth(result.bytes_per_s or 0)
        size = names.size_name(case.get(MODEL_SIZE) or 0) if case.get(COLLECTIVE) else ""
        return wording.Terms(size=size, operation="step", whole="the step", headline=headline)

    def answers(self, record: Record) -> Iterator[Line]:
        return (Line(text, "strong") for text in contests(record))

    def notes(self, scope: Scope) -> Iterator[str]:
        if STEP.of(scope.first):
            yield "An operation is one worker's step. Unhidden is its time, less its compute."
        else:
            yield "An operation is one worker's step: its whole tensor, summed with the others'."

    def totals(self, result: Result) -> Iterator[tuple[str, str]]:
        if not (cluster := result.cluster):
            return
        for figure in (ALGBW, BUSBW):
            if rate := figure.of(result):
                yield figure.name, format_link_rate(rate)
        predicted = format_link_rate(cluster.predicted_bytes_per_s or 0)
        if (unhidden_ns := UNHIDDEN.of(result)) is not None:
            compute, rest = map(format_time, (1e9 * (compute_s(result.case) or 0), unhidden_ns))
            yield "compute", f"{compute} of a step, which leaves {rest} of communication unhidden"
            predicted = f"a step of {format_time((cluster.predicted_step_s or 0) * 1e9)}"
        yield from prediction_lines(cluster, predicted)


def contests(record: Record) -> Iterator[str]:
    """For each model, the best `pushpull` against the best all-reduce."""
    step_ns = faster.clock_step_ns(record)
    steps = [each for each in record.results if each.ok and each.cluster and ALGBW.of(each)]
    homes = {id(each): scope for scope in scopes(steps) for each in scope.results}
    for group in map(ranking.best_first, ranking.grouped(steps, [MODEL_SIZE.key, "variant"])):
        served = next((each for each in group if not each.case.get(COLLECTIVE)), None)
        reduced = next((each for each in group if each.case.get(COLLECTIVE)), None)
        if served and served.cluster and reduced:
            outcome = _outcome(homes[id(served)], served, reduced, step_ns)
            model = names.size_name(served.case.get(MODEL_SIZE) or 0)
            yield " ".join(
                [
                    f"For a model of {model} on {served.cluster.workers:,} workers, {outcome}.",
                    *_reasons(served.cluster, reduced),
                ]
            )


def _outcome(scope: Scope, served: Result, reduced: Result, step_ns: float) -> str:
    assert served.cluster
    titles = {
        id(served): f"pushpull over {scope.lane(served)} with {servers_of(served.cluster)}",
        id(reduced): f"all-reduce over {reduced.case.transport}",
    }
    judged = ranking.judge([served, reduced], step_ns)
    first, second = (titles[id(each)] for each in judged.ranked)
    times = " against ".join(format_time(_step_s(each) * 1e9) for each in judged.ranked)
    if not (judged.lead and judged.clear):
        lack = f", with {judged.lack}" * bool(judged.lack)
        return f"{first} and {second} cannot be told apart{lack} (a step of {times})"
    lead, low, high = map(names.ratio, (judged.lead.value, judged.lead.low, judged.lead.high))
    return (
        f"{first} wins: it is {lead} × as fast as {second} (a step of {times}; {low} to {high} × "
        "at 95%)"
    )


def _step_s(result: Result) -> float:
    return (result.cluster and result.cluster.step_s) or 0


def _reasons(served: ClusterFacts, reduced: Result) -> Iterator[str]:
    if served.shares_hosts:
        yield "Ranks share hosts here, so copies and CPUs decide it more than links do."
        return
    # For a model of a byte, at a byte a second, a time is what the busiest link carries.
    loads = traffic.cluster(served.workers, served.servers, 1, 1)
    load = (not served.colocate and loads.dedicated_s) or loads.colocated_s
    expected = loads.allreduce_s / load
    yield (
        f"In a step, pushpull's busiest link carries {load:.3g} × the model each way, and an "
        f"all-reduce's {loads.allreduce_s:.3g} ×, so by the links alone pushpull would be "
        f"{names.ratio(expected)} × as fast."
    )
    gap = _step_s(reduced) / (served.step_s or 1) / expected
    if not 1 / _EXPLAINED <= gap <= _EXPLAINED:
        idler = "pushpull" if gap < 1 else reduced.case.transport
        yield f"The rest is that {idler} makes less use of its links."
    shares = (
        served.measured_over_predicted,
        reduced.cluster and reduced.cluster.measured_over_predicted,
    )
    if shares[0] and shares[1]:
        yield (
            f"Of a {served.link_source} link's rate, pushpull reaches {shares[0]:.0%} and "
            f"{reduced.case.transport} {shares[1]:.0%}."
        )
