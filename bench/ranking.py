"""Which results may be ranked against each other, and which of them wins."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lanebench.bench import stats
from lanebench.bench.case import STORAGE

Result = Mapping[str, Any]

#: The settings of a cluster, which a Case does not hold.
CLUSTER_KEYS = ("workers", "servers", "colocate", "model_bytes")
#: Lanes are ranked only where all of these are equal.
CONTEST_KEYS = (
    *("layer", "workload", "loop", "emulated", "size_bytes", "depth", "payload", "rate"),
    *("think_time_s", "clients", "server_threads", "cpus", "memory", "peer", "store", "rows"),
    *("value_size_bytes", "batch", "dist", "read_ratio", "keys", "trace", "coalesce_bytes"),
    *("inject", "inject_s", *CLUSTER_KEYS),
)
#: What makes one lane of a contest differ from another, beside its transport.
LANE_KEYS = ("wait", "verb", "rpc_mode", "slots", "mtu", "qps", "connections")
#: Floors further apart than this factor are different conditions.
FLOOR_TOLERANCE = 1.3
#: A lane keeps up with --rate if it does this share of it.
RATE_REACHED = 0.95


@dataclass(frozen=True)
class Verdict:
    #: Best first.
    ranked: Sequence[Result]
    #: How many times better the first is than the second; None with too few trials.
    lead: stats.Estimate | None
    #: The lanes that cannot be told from the first.
    rivals: Sequence[Result]

    @property
    def clear(self) -> bool:
        return not self.rivals


def by_latency(result: Result) -> bool:
    """Whether the result's headline is its median latency, and not its rate."""
    one_at_a_time = result.get("workload") == "pingpong" and result.get("depth") == 1
    return bool(result.get("rate") or (one_at_a_time and (result.get("clients") or 1) == 1))


def headline(figures: Result, latency: bool) -> float | None:
    """Of a result or of one of its trials: ns, or operations a second."""
    value = (figures.get("latency_ns") or {}).get("p50") if latency else figures.get("ops_per_s")
    return float(value) if value else None


def trial_headlines(result: Result) -> list[float]:
    values = (headline(trial, by_latency(result)) for trial in result.get("trials") or ())
    return [value for value in values if value]


def settings(result: Result, keys: Iterable[str]) -> tuple[object, ...]:
    """The values of these keys, in a form that can be hashed."""
    values = map(result.get, keys)
    return tuple([repr(each) if isinstance(each, list | dict) else each for each in values])


def grouped(results: Iterable[Result], keys: Sequence[str]) -> list[list[Result]]:
    """In groups that agree on every key, in the order of the record."""
    groups: dict[tuple[object, ...], list[Result]] = {}
    for result in results:
        groups.setdefault(settings(result, keys), []).append(result)
    return list(groups.values())


def measured(results: Iterable[Result]) -> list[Result]:
    """Those with a headline figure, but for `null`, which carries nothing anywhere."""
    return [
        result
        for result in results
        if result["status"] == "ok"
        and result.get("transport") != "null"
        and headline(result, by_latency(result))
    ]


def contests(results: Iterable[Result]) -> list[list[Result]]:
    """The lanes that were measured, in groups of like with like."""
    return grouped((each for each in measured(results) if each["layer"] != STORAGE), CONTEST_KEYS)


def floors_differ(contest: Sequence[Result]) -> bool:
    """Whether the lanes found the same CPUs nearer or further apart, as a host moved them."""
    return floors_apart(result.get("floor_ns") for result in contest)


def floors_apart(floors_ns: Iterable[float | None]) -> bool:
    """Whether those that are known span more than FLOOR_TOLERANCE."""
    known = [floor_ns for floor_ns in floors_ns if floor_ns]
    return bool(known) and max(known) > FLOOR_TOLERANCE * min(known)


def judge(contest: Sequence[Result]) -> Verdict:
    """Of two lanes or more."""
    latency = by_latency(contest[0])
    ranked = sorted(contest, key=lambda each: headline(each, latency) or 0, reverse=not latency)
    best, leads = trial_headlines(ranked[0]), []
    for other in map(trial_headlines, ranked[1:]):
        leads.append(stats.ratio_interval(*((other, best) if latency else (best, other))))
    pairs = zip(ranked[1:], leads, strict=True)
    return Verdict(ranked, leads[0], [lane for lane, lead in pairs if not (lead and lead.low > 1)])
