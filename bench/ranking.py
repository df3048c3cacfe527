"""Which results may be ranked against each other, and which of them wins."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lanebench.bench import stats
from lanebench.bench.case import STORAGE

Result = Mapping[str, Any]

#: Lanes are ranked only where all of these are equal.
CONTEST_KEYS = (
    *("layer", "workload", "loop", "emulated", "size_bytes", "depth", "payload", "rate"),
    *("think_time_s", "clients", "server_threads", "cpus", "memory", "peer", "store", "rows"),
    *("value_size_bytes", "batch", "dist", "read_ratio", "keys", "trace", "coalesce_bytes"),
)
#: What makes one lane of a contest differ from another, beside its transport.
LANE_KEYS = ("wait", "verb", "rpc_mode", "slots", "mtu", "qps")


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


def contests(results: Iterable[Result]) -> list[list[Result]]:
    """The results that were measured, in groups of like with like. `null` goes nowhere."""
    groups: dict[str, list[Result]] = {}
    for result in results:
        ranked = result["layer"] != STORAGE and result.get("transport") != "null"
        if ranked and result["status"] == "ok" and headline(result, by_latency(result)):
            key = json.dumps([result.get(name) for name in CONTEST_KEYS])
            groups.setdefault(key, []).append(result)
    return list(groups.values())


def judge(contest: Sequence[Result]) -> Verdict:
    """Of two lanes or more."""
    latency = by_latency(contest[0])
    ranked = sorted(contest, key=lambda each: headline(each, latency) or 0, reverse=not latency)
    best, leads = trial_headlines(ranked[0]), []
    for other in map(trial_headlines, ranked[1:]):
        leads.append(stats.ratio_interval(*((other, best) if latency else (best, other))))
    pairs = zip(ranked[1:], leads, strict=True)
    return Verdict(ranked, leads[0], [lane for lane, lead in pairs if not (lead and lead.low > 1)])
