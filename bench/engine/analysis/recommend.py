"""Where to pin client and server, judged from results that differ only in their placement."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from lanebench.bench.engine.analysis import faster, names, ranking
from lanebench.bench.engine.analysis.contradictions import contradictions
from lanebench.bench.engine.record import stats
from lanebench.bench.engine.record.types import Result
from lanebench.bench.engine.workload import by_latency, load
from lanebench.bench.host.topology import format_cpu_list
from lanebench.units import format_time

_PLACE = ("cpus", "memory")


@dataclass(frozen=True)
class Standing:
    """One class of placements, with one --memory."""

    name: str
    #: Best first.
    results: Sequence[Result]
    #: The median of their headline figures: ns, or operations a second.
    headline: float
    #: Whether it is the best class, or cannot be told from it.
    level: bool


@dataclass(frozen=True)
class Recommendation:
    #: What was measured, as the lane, the workload and the size.
    scope: str
    #: Best first.
    standings: Sequence[Standing]
    sentence: str
    #: For `lanebench run`, such as "--cpus 2,3".
    flags: str
    #: How to start a client and a server of one's own there.
    taskset: tuple[str, str]
    #: Where the floors contradict the classes. `sentence` ends with these.
    doubts: Sequence[str] = ()

    @property
    def best(self) -> Result:
        return self.standings[0].results[0]

    @property
    def clear(self) -> bool:
        return not any(standing.level for standing in self.standings[1:])


def finished(result: Result) -> bool:
    return result.ok and result.stopped_by is not None


def recommendations(results: Iterable[Result], step_ns: float = 0) -> list[Recommendation]:
    """One for each lane and workload that was measured in more than one place."""
    return [_recommend(scope, group, step_ns) for scope, group in scopes(results) if len(group) > 1]


def scopes(results: Iterable[Result]) -> list[tuple[str, list[Result]]]:
    """The finished results, in named groups that differ only in where they ran."""
    placed = [r for r in ranking.measured(results) if r.case.has_lane and finished(r)]
    every = (*ranking.contest_keys(), *ranking.lane_keys(placed))
    keys = [key for key in every if key not in (*_PLACE, "wait")]
    groups = ranking.grouped(placed, ("transport", *keys))
    found = [part for group in groups for part in _by_wait(group)]
    unsaid = [key for key in keys if key not in ("workload", "emulated", *names.size_keys())]
    differing = names.telling([group[0] for group in found], unsaid)
    differing += ["wait"] * (len(found) > len(groups))
    return [(_scope(group[0], differing), group) for group in found]


def standings(group: Sequence[Result], step_ns: float = 0) -> list[Standing]:
    """Classes, and not pairs, are ranked: the best of many like pairs is mostly the luckiest."""
    classes: dict[str, list[Result]] = {}
    for result in ranking.best_first(group):
        classes.setdefault(class_name(result), []).append(result)
    middle = {name: statistics.median(map(ranking.headline, classes[name])) for name in classes}
    order = sorted(classes, key=middle.__getitem__, reverse=not group[0].headline.lower_is_better)
    confidence = stats.each_of(math.comb(len(order), 2))

    def level(name: str) -> bool:
        lead = faster.between_places(classes[name], classes[order[0]], step_ns).estimate(confidence)
        return not (lead and lead.low > 1)

    return [Standing(name, classes[name], middle[name], level(name)) for name in order]


def class_name(result: Result) -> str:
    inside = ", ".join(names.words(result, ("placement_detail", "memory")))
    return f"{result.placement}{f' ({inside})' * bool(inside)}"


def _by_wait(group: list[Result]) -> list[list[Result]]:
    """Wait modes stay together only where each place had one, as when a shared CPU must block."""
    one_each = len(ranking.grouped(group, _PLACE)) == len(group)
    return [group] if one_each else ranking.grouped(group, ["wait"])


def _scope(result: Result, differing: Iterable[str]) -> str:
    work = f"{load(result.case.workload).title or result.case.workload} on {result.case.transport}"
    scope = ", ".join([work, names.workload_size(result), *names.words(result, differing)])
    return scope + " (emulated)" * result.emulated


def _recommend(scope: str, group: Sequence[Result], step_ns: float) -> Recommendation:
    ranked = standings(group, step_ns)
    best = ranked[0].results[0]
    client, server = map(format_cpu_list, ranking.value(best, "cpus"))
    flags = f"--cpus {client},{server}"
    if not (client.isdecimal() and server.isdecimal()):
        flags = f"--client-cpus {client}" + f" --server-cpus {server}" * bool(server)
    if names.varying(group, ["wait"]):
        flags += f" --wait {best.case.wait}"
    bind = ""
    if best.case.memory:
        flags += f" --memory {best.case.memory}"
        if best.memory_node is not None:
            bind = f"numactl --membind {best.memory_node} "
    taskset = (
        f"taskset -c {client} CLIENT",
        bind + f"taskset -c {server} " * bool(server) + "SERVER",
    )
    doubts = contradictions(group)
    sentence = " ".join([f"For {scope}: {_verdict(ranked)}", *doubts])
    return Recommendation(scope, ranked, sentence, flags, taskset, doubts)


def _verdict(ranked: Sequence[Standing]) -> str:
    first, best = ranked[0], ranked[0].results[0]
    figure = names.amount(best.headline, first.headline)
    tied = [standing.name for standing in ranked if standing.level]
    behind = [standing for standing in ranked if not standing.level]
    if len(ranked) == 1:
        text = f"only {first.name} was measured ({figure})"
    elif tied[1:] and (lack := faster.between_places(ranked[1].results, first.results).lack):
        text = f"{first.name} came first ({figure}), but placements cannot be told apart in {lack}"
    elif tied[1:]:
        text = f"{names.listed(tied)} cannot be told apart; {first.name} came first ({figure})"
    else:
        text = f"{first.name} is fastest ({figure})"
    if behind:
        factor = (behind[0].headline / first.headline) ** (1 if by_latency(best.case) else -1)
        text += f", and {behind[0].name} takes {factor:.3g} × as long"
    text += "."
    if len(first.results) > 1:
        ends = (names.amount(best.headline, ranking.headline(first.results[n])) for n in (0, -1))
        text += f" Its {len(first.results)} pairs ran from {' to '.join(ends)}."
    leaders = [standing.results[0] for standing in ranked]
    if other := next((each for each in leaders if each.case.wait != best.case.wait), None):
        costs = " and ".join(
            f"{format_time(each.cpu_ns_per_op or 0)} for {class_name(each)} with "
            f"--wait {each.case.wait}"
            for each in (best, other)
        )
        text += f" They wait in different ways: an operation's CPU time is {costs}."
    return text
