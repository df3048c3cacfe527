"""Where to pin client and server, judged from results that differ only in their placement."""

import json
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from lanebench.bench import ranking, stats
from lanebench.bench.case import STORAGE
from lanebench.bench.ranking import CONTEST_KEYS, LANE_KEYS, Result
from lanebench.bench.topology import format_cpu_list
from lanebench.units import format_count, format_size, format_time

#: Results are rivals only where all of these are equal.
SCOPE_KEYS = tuple(
    key for key in ("transport", *CONTEST_KEYS, *LANE_KEYS) if key not in ("cpus", "memory", "wait")
)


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
    #: What was measured, such as "shm pingpong, 64 B".
    scope: str
    #: Best first.
    standings: Sequence[Standing]
    sentence: str
    #: For `lanebench run`, such as "--cpus 2,3".
    flags: str
    #: How to start a client and a server of one's own there.
    taskset: tuple[str, str]

    @property
    def best(self) -> Result:
        return self.standings[0].results[0]

    @property
    def clear(self) -> bool:
        return not any(standing.level for standing in self.standings[1:])


def finished(result: Result) -> bool:
    return result["status"] == "ok" and len(result.get("trials") or ()) >= _repeat(result)


def recommendations(results: Iterable[Result]) -> list[Recommendation]:
    """One for each lane and workload that was measured in more than one place."""
    return [_recommend(scope, group) for scope, group in scopes(results) if len(group) > 1]


def scopes(results: Iterable[Result]) -> list[tuple[str, list[Result]]]:
    """The finished results, in named groups that differ only in where they ran."""
    groups: dict[str, list[Result]] = {}
    for result in results:
        placed = result["layer"] != STORAGE and result.get("transport") != "null"
        if placed and result.get("cpus") and finished(result) and _headline(result):
            groups.setdefault(_key(result, SCOPE_KEYS), []).append(result)
    found = [part for group in groups.values() for part in _by_wait(group)]
    firsts = [group[0] for group in found]
    differing = [key for key in SCOPE_KEYS if _varies(firsts, key)]
    by_wait = len(found) > len(groups)
    return [(_scope(group[0], [*differing, *["wait"] * by_wait]), group) for group in found]


def standings(group: Sequence[Result]) -> list[Standing]:
    """Classes, and not pairs, are ranked: the best of many like pairs is mostly the luckiest."""
    latency = ranking.by_latency(group[0])
    sign = 1 if latency else -1
    classes: dict[str, list[Result]] = {}
    for result in sorted(group, key=lambda each: sign * _headline(each)):
        classes.setdefault(class_name(result), []).append(result)
    middle = {name: statistics.median(map(_headline, each)) for name, each in classes.items()}
    names = sorted(classes, key=lambda name: sign * middle[name])
    trials = {
        name: [value for result in each for value in ranking.trial_headlines(result)]
        for name, each in classes.items()
    }
    confidence = 1 - (1 - stats.CONFIDENCE) / max(len(names) - 1, 1)

    def level(name: str) -> bool:
        if min(map(_repeat, (classes[name][0], classes[names[0]][0]))) < stats.MIN_TRIALS:
            return True
        other, best = trials[name], trials[names[0]]
        lead = stats.ratio_interval(*((other, best) if latency else (best, other)), confidence)
        return name == names[0] or not (lead and lead.low > 1)

    return [Standing(name, classes[name], middle[name], level(name)) for name in names]


def class_name(result: Result) -> str:
    memory = result.get("memory")
    details = [result.get("placement_detail"), memory and f"memory {memory}"]
    inside = ", ".join(str(detail) for detail in details if detail)
    return f"{result.get('placement')}{f' ({inside})' * bool(inside)}"


def format_headline(value: float, latency: bool) -> str:
    return format_time(value) if latency else f"{format_count(value)} ops/s"


def _repeat(result: Result) -> int:
    repeat = result.get("repeat")
    return repeat if isinstance(repeat, int) else len(result.get("trials") or ())


def _headline(result: Result) -> float:
    return ranking.headline(result, ranking.by_latency(result)) or 0


def _key(result: Result, keys: Iterable[str]) -> str:
    return json.dumps([result.get(key) for key in keys])


def _varies(results: Iterable[Result], key: str) -> bool:
    return len({_key(result, [key]) for result in results if result.get(key) is not None}) > 1


def _by_wait(group: list[Result]) -> list[list[Result]]:
    """Wait modes stay together only where each place had one, as when a shared CPU must block."""
    if len({_key(result, ("cpus", "memory")) for result in group}) == len(group):
        return [group]
    waits = dict.fromkeys(result.get("wait") for result in group)
    return [[result for result in group if result.get("wait") == wait] for wait in waits]


def _scope(result: Result, differing: Iterable[str]) -> str:
    size = format_size(result.get("size_bytes") or 0)
    if result.get("store"):
        size = f"{format_size(result.get('value_size_bytes') or 0)} × {result.get('batch')} keys"
    said = ("transport", "workload", "size_bytes", "value_size_bytes", "batch", "slots")
    more = [
        f"{key.replace('_', ' ')} {result[key]}"
        for key in differing
        if key not in said and result.get(key) is not None
    ]
    scope = ", ".join([f"{result.get('transport')} {result['workload']}", size, *more])
    return scope + " (emulated)" * bool(result.get("emulated"))


def _recommend(scope: str, group: Sequence[Result]) -> Recommendation:
    ranked = standings(group)
    best = ranked[0].results[0]
    ends = [_cpus(best, end) for end in (0, 1)]
    flags = f"--cpus {ends[0]},{ends[1]}"
    if not all(end.isdecimal() for end in ends):
        flags = f"--client-cpus {ends[0]} --server-cpus {ends[1]}"
    if _varies(group, "wait"):
        flags += f" --wait {best.get('wait')}"
    bind = ""
    if best.get("memory"):
        flags += f" --memory {best['memory']}"
        if isinstance(node := best.get("memory_node"), int):
            bind = f"numactl --membind {node} "
    taskset = (f"taskset -c {ends[0]} CLIENT", f"{bind}taskset -c {ends[1]} SERVER")
    return Recommendation(scope, ranked, f"For {scope}: {_verdict(ranked)}", flags, taskset)


def _cpus(result: Result, end: int) -> str:
    cpus = result.get(("client_cpus", "server_cpus")[end]) or result["cpus"][end]
    listed = cpus if isinstance(cpus, list) else [cpus]
    return format_cpu_list(cpu for cpu in listed if isinstance(cpu, int))


def _verdict(ranked: Sequence[Standing]) -> str:
    first, best = ranked[0], ranked[0].results[0]
    latency = ranking.by_latency(best)
    figure = format_headline(first.headline, latency)
    tied = [standing.name for standing in ranked if standing.level]
    behind = [standing for standing in ranked if not standing.level]
    if len(ranked) == 1:
        text = f"only {first.name} was measured ({figure})"
    elif _repeat(best) < stats.MIN_TRIALS:
        text = (
            f"{first.name} came first ({figure}), but placements cannot be told apart in fewer "
            f"than {stats.MIN_TRIALS} trials"
        )
    elif len(tied) > 1:
        text = (
            f"{', '.join(tied[:-1])} and {tied[-1]} cannot be told apart; {first.name} came first "
            f"({figure})"
        )
    else:
        text = f"{first.name} is fastest ({figure})"
    if behind:
        factor = (behind[0].headline / first.headline) ** (1 if latency else -1)
        text += f", and {behind[0].name} takes {factor:.3g} × as long"
    text += "."
    if len(first.results) > 1:
        ends = (format_headline(_headline(first.results[n]), latency) for n in (0, -1))
        text += f" Its {len(first.results)} pairs ran from {' to '.join(ends)}."
    leaders = [standing.results[0] for standing in ranked]
    if other := next((each for each in leaders if each.get("wait") != best.get("wait")), None):
        costs = " and ".join(
            f"{format_time(each.get('cpu_ns_per_op') or 0)} for {class_name(each)} with "
            f"--wait {each.get('wait')}"
            for each in (best, other)
        )
        text += f" They wait in different ways: an operation's CPU time is {costs}."
    return text
