"""A cluster's links: which of them, or which hosts, stand out from their like."""

import statistics
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from lanebench.bench.engine.analysis import names
from lanebench.bench.engine.analysis.scope import counted
from lanebench.bench.engine.record import stats
from lanebench.bench.engine.record.figures import BYTES, LATENCIES, OPS, P50, Figure, Figures
from lanebench.bench.engine.record.types import ClusterFacts, Result, Trial
from lanebench.bench.workloads.links.pairs import (
    PAIRS,
    SUSPECTS,
    ClusterPair,
    Suspect,
    pairs_of,
    suspects_of,
)

#: A link stands out under this share of the usual rate, or over this factor of the usual latency.
SLOW_SHARE, LATE_FACTOR = 0.75, 2.0
#: Where ranks share CPUs, the scheduler adds up to this much to a round trip as it pleases.
SCHEDULER_NS = 500_000
_MOST_NAMED = 6
#: The figures that a pair has, by name.
_FIGURES = {each.name: each for each in (*LATENCIES, OPS, BYTES)}


def usual(pairs: Sequence[ClusterPair], figure: Figure) -> dict[tuple[str, bool], float]:
    """By the kind of link: the median, on its better side. Among three ranks, one bad host has most
    of the links, so there it is nearer the best."""
    kinds: dict[tuple[str, bool], list[float]] = {}
    for pair in pairs:
        if value := figure.of(pair):
            kinds.setdefault(pair.kind, []).append(value)
    return {
        kind: sorted(values, reverse=not figure.lower_is_better)[
            (len(values) - 1) // (2 if len(values) > 6 else 3)
        ]
        for kind, values in kinds.items()
    }


def standing_out(pairs: Sequence[ClusterPair], slack_ns: float) -> list[Suspect]:
    """A latency must also be `slack_ns` above the usual one."""
    rates, latencies, found = usual(pairs, BYTES), usual(pairs, P50), []
    for pair in pairs:
        rate, p50_ns, ranks = BYTES.of(pair) or 0, P50.of(pair) or 0, list(pair.ranks)
        if not pair.ok:
            found.append(Suspect("link", ranks, message=pair.message))
        elif rate < SLOW_SHARE * rates[pair.kind]:
            found.append(Suspect("link", ranks, BYTES.name, rate, rates[pair.kind]))
        elif p50_ns > max(LATE_FACTOR * latencies[pair.kind], latencies[pair.kind] + slack_ns):
            found.append(Suspect("link", ranks, P50.name, p50_ns, latencies[pair.kind]))
    return found


def better_of(first: ClusterPair, again: ClusterPair) -> ClusterPair:
    """A disturbance only ever slows a link. Wrong bytes are no disturbance."""
    live = [each for each in (first, again) if each.ok]
    corrupt = [each for each in (first, again) if each.status == "corrupt"]
    if corrupt or not live:
        return replace([*corrupt, again][0], measured=first.measured + 1)
    return replace(
        max(live, key=lambda each: BYTES.of(each) or 0),
        latency_ns=min(live, key=lambda each: P50.of(each) or 0).latency_ns,
        measured=first.measured + 1,
        message=first.message or again.message,
    )


def conclude(
    result: Result, trials: Sequence[Sequence[ClusterPair]], hosts: Sequence[str], slack_ns: float
) -> None:
    """A result's own figures are the worst of any link, so that a limit on them binds every one.
    `hosts` is by rank."""
    assert result.cluster
    pairs = [_middle(each) for each in zip(*trials, strict=True)]
    PAIRS.put(result.cluster, pairs)
    twice = {each.ranks for each in pairs if each.measured > 1}
    confirmed = [each for each in standing_out(pairs, slack_ns) if tuple(each.ranks) in twice]
    SUSPECTS.put(result.cluster, _by_host(confirmed, hosts))
    if not any(each.ok for each in pairs):
        result.status, result.message = pairs[0].status, f"no link works: {pairs[0].message}"
        return
    _put_worst(result, pairs)
    result.samples = min(each.round_trips for each in pairs if each.ok) * len(trials)
    for trial in trials:
        result.trials.append(Trial(ops=min(each.round_trips for each in trial if each.ok)))
        _put_worst(result.trials[-1], trial)
    for figure in _FIGURES.values():
        values = [figure.of(trial) or 0 for trial in result.trials]
        result.ci95[figure.interval_key] = stats.interval(values, figure.of(result) or 0)


def worst(pairs: Sequence[ClusterPair], figure: Figure) -> ClusterPair | None:
    known = (each for each in pairs if figure.of(each) is not None)
    sign = 1 if figure.lower_is_better else -1
    return max(known, key=lambda each: sign * (figure.of(each) or 0), default=None)


def _put_worst(into: Figures, pairs: Sequence[ClusterPair]) -> None:
    for figure in _FIGURES.values():
        figure.put(into, figure.of(worst(pairs, figure)))


def _middle(trials: Sequence[ClusterPair]) -> ClusterPair:
    """Of one pair. If it was dead in any trial, it is dead."""
    if dead := [each for each in trials if not each.ok]:
        return dead[0]
    middle = (len(trials) - 1) // 2
    return replace(
        sorted(trials, key=lambda each: BYTES.of(each) or 0)[middle],
        latency_ns=sorted(trials, key=lambda each: -(P50.of(each) or 0))[middle].latency_ns,
        measured=sum(each.measured for each in trials),
        message=next((each.message for each in trials if each.message), None),
    )


def _by_host(links: list[Suspect], hosts: Sequence[str]) -> list[Suspect]:
    """A host takes the blame for its links, if most of them stand out in the same way. Those with
    the most go first, and their links no longer count against the other ends."""
    found = []
    while blamed := [each for host in dict.fromkeys(hosts) for each in _blame(host, links, hosts)]:
        suspect, own = max(blamed, key=lambda each: len(each[1]))
        found.append(suspect)
        explained = set(map(id, own))
        links = [each for each in links if id(each) not in explained]
    return found + links


def _blame(
    host: str, links: Sequence[Suspect], hosts: Sequence[str]
) -> Iterator[tuple[Suspect, list[Suspect]]]:
    ranks = [rank for rank, each in enumerate(hosts) if each == host]
    for figure in dict.fromkeys(each.figure for each in links):
        ways = {}
        for way, near, far in (("sending", 0, 1), ("receiving", 1, 0)):
            own = [
                each
                for each in links
                if each.figure == figure
                and hosts[each.ranks[near]] == host != hosts[each.ranks[far]]
            ]
            several = len({hosts[each.ranks[far]] for each in own}) > 1
            if several and 2 * len(own) > len(ranks) * (len(hosts) - len(ranks)):
                ways[way] = own
        if own := [each for way in ways.values() for each in way]:
            value = statistics.median_low(each.value or 0 for each in own)
            middle = next(each for each in own if (each.value or 0) == value)
            yield replace(middle, kind="host", ranks=ranks, way=" and ".join(ways)), own


def blamed(cluster: ClusterFacts, figure: Figure) -> list[Suspect]:
    """The links that stand out in this figure, and are suspects or those of a suspect host."""
    named = [each for each in suspects_of(cluster) if each.figure == figure.name]
    ranks = {rank for each in named if each.kind == "host" for rank in each.ranks}
    of_hosts = [
        each for each in standing_out(pairs_of(cluster), 0) if ranks.intersection(each.ranks)
    ]
    return [each for each in named + of_hosts if (each.kind, each.figure) == ("link", figure.name)]


def node_name(cluster: ClusterFacts, rank: int) -> str:
    return f"rank {rank}" + "".join(f" on {name}" for name in cluster.nodes[rank : rank + 1])


def link_name(cluster: ClusterFacts, ranks: Sequence[int]) -> str:
    return "the link from " + " to ".join(node_name(cluster, rank) for rank in ranks)


def sentences(cluster: ClusterFacts, lane: str) -> Iterator[str]:
    """The answer: what stands out, or that nothing does."""
    for each in suspects_of(cluster)[:_MOST_NAMED]:
        who = link_name(cluster, each.ranks)
        if each.kind == "host":
            who = "the host of " + names.listed([node_name(cluster, rank) for rank in each.ranks])
        way = f" in {each.way}" * bool(each.way)
        if figure := _FIGURES.get(each.figure or ""):
            value, usually = (figure.unit.format(it or 0) for it in (each.value, each.usual))
            what = f"a round trip of {value}" if figure is P50 else value
            yield (
                f"Over {lane}, {who} stands out{way}, also when measured again: {what}, where "
                f"{usually} is usual."
            )
        else:
            cause = (each.message or "no reason was recorded.").partition("\n")[0]
            yield f"Over {lane}, {who} is dead{way}: {cause}"
    if (more := len(suspects_of(cluster)) - _MOST_NAMED) > 0:
        yield f"The record names {counted(more, 'more suspect')}."
    if not suspects_of(cluster):
        among = f"{counted(len(pairs_of(cluster)), 'link')} between {cluster.workers:,} ranks"
        yield f"Over {lane}, nothing stands out among the {among}."


def breach(cluster: ClusterFacts, figure: Figure) -> Iterator[str]:
    """What to add to the verdict on a limit."""
    if pair := worst(pairs_of(cluster), figure):
        yield f"That is the worst of its links: {link_name(cluster, pair.ranks)}."
    if dead := sum(not each.ok for each in pairs_of(cluster)):
        yield f"It has {counted(dead, 'dead link')}, which no limit allows."
