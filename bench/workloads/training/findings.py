"""Parameter servers against all-reduce, on the same workers and model: which wins, and why."""

from collections.abc import Iterator

from lanebench.bench.engine.analysis import faster, names, ranking
from lanebench.bench.engine.analysis.scope import Scope, counted, scopes
from lanebench.bench.engine.case import COLLECTIVE
from lanebench.bench.engine.record.types import ClusterFacts, Record, Result
from lanebench.bench.workloads.embeddings import estimate
from lanebench.units import format_time

#: Within this factor of what the links alone would give, they explain the outcome.
_EXPLAINED = 1.2


def contests(record: Record) -> Iterator[str]:
    """For each model, the best `pushpull` against the best all-reduce."""
    step_ns = faster.clock_step_ns(record)
    steps = [each for each in record.results if each.ok and each.cluster and each.algbw_bytes_per_s]
    homes = {id(each): scope for scope in scopes(steps) for each in scope.results}
    for group in map(ranking.best_first, ranking.grouped(steps, ["model_bytes"])):
        served = next((each for each in group if not each.case.get(COLLECTIVE)), None)
        reduced = next((each for each in group if each.case.get(COLLECTIVE)), None)
        if served and served.cluster and reduced:
            outcome = _outcome(homes[id(served)], served, reduced, step_ns)
            model = names.size_name(served.cluster.model_bytes or 0)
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


def servers_of(cluster: ClusterFacts) -> str:
    return counted(cluster.servers, "co-located server" if cluster.colocate else "server")


def _step_s(result: Result) -> float:
    return (result.cluster and result.cluster.step_s) or 0


def _reasons(served: ClusterFacts, reduced: Result) -> Iterator[str]:
    if served.shares_hosts:
        yield "Ranks share hosts here, so copies and CPUs decide it more than links do."
        return
    # For a model of a byte, at a byte a second, a time is what the busiest link carries.
    loads = estimate.cluster(served.workers, served.servers, 1, 1)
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
