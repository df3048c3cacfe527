"""Two records, case by case: better, worse, or cannot tell."""

import json
import math
import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import PurePath
from typing import Any

from lanebench.bench import ranking, stats
from lanebench.bench.case import Case
from lanebench.bench.ranking import FLOOR_TOLERANCE, Result

Record = Mapping[str, Any]

BETTER, WORSE, CANNOT_TELL = "better", "worse", "cannot tell"
#: How a case was measured, and not what it is.
_INCIDENTAL = {"inject", "inject_s", "duration_s", "count", "warmup_s", "repeat", "timeout_s"}
_INCIDENTAL |= {"seed"}
#: What has other names and numbers on another host.
_LOCAL = ("cpus", "client_cpus", "server_cpus", "peer", "device", "ib_port", "gid_index")
_FILES = ("keys", "trace")
_SETTINGS = (
    *(field.name for field in fields(Case) if field.name not in {*_INCIDENTAL, *_LOCAL, *_FILES}),
    *("emulated", "placement", "placement_detail", "connections", *ranking.CLUSTER_KEYS),
)
_DEFAULTS = Case().to_json() | {"emulated": False}
_HOST_FACTS = (
    *("name", "cpu_model", "machine", "kernel", "virtual", "emulated", "memory_bytes"),
    *("page_bytes", "huge_pages", "governors", "cpu_quota", "clock.source", "l3_bytes"),
    *("allowed_cpus", "python", "lanebench", "topology.cores", "topology.threads_per_core"),
    *("topology.nodes", "topology.isolated", "topology.rdma_nodes"),
)
#: A clock that ticks coarsely gives trials the very same median, which is no proof of precision.
_LEAST_DEVIATION = 0.02
_TRIMMED_SHARE = 0.2


@dataclass(frozen=True)
class Change:
    old: Result
    new: Result
    #: NEW's time over OLD's; for a rate, OLD's rate over NEW's. None where there is no interval.
    slowdown: stats.Estimate | None
    note: str | None = None

    @property
    def broke(self) -> bool:
        return self.old["status"] == "ok" and self.new["status"] not in ("ok", "skipped")

    @property
    def verdict(self) -> str:
        if self.exceeds(0):
            return WORSE
        return BETTER if self.slowdown and self.slowdown.high < 1 else CANNOT_TELL

    def exceeds(self, share: float) -> bool:
        """Whether it is worse by more than this share even at the kind end of its interval."""
        return self.broke or bool(self.slowdown and self.slowdown.low > 1 + share)


@dataclass(frozen=True)
class Comparison:
    changes: Sequence[Change]
    only_old: Sequence[Result]
    only_new: Sequence[Result]
    #: The fact, OLD's value and NEW's.
    host_differences: Sequence[tuple[str, Any, Any]]
    #: Of each interval, such that all of them hold together at `stats.CONFIDENCE`.
    confidence: float


def compare(old: Record, new: Record) -> Comparison:
    olds, news = list(old["results"]), list(new["results"])
    matched = _match(olds, news, _exact_key) + _match(olds, news, _portable_key)
    order = {id(result): n for n, result in enumerate(new["results"])}
    matched.sort(key=lambda pair: order[id(pair[1])])
    judged = sum(all(each["status"] == "ok" for each in pair) for pair in matched)
    confidence = 1 - (1 - stats.CONFIDENCE) / max(judged, 1)
    changes = [_change(*pair, confidence) for pair in matched]
    return Comparison(changes, olds, news, list(_host_differences(old, new)), confidence)


def _portable_key(result: Result) -> str:
    settings = [result.get(key, _DEFAULTS.get(key)) for key in _SETTINGS]
    files = [PurePath(str(result.get(key))).name for key in _FILES]
    # 1000 and 1000.0 are one rate.
    numbers = [float(each) if type(each) is int else each for each in settings]
    return json.dumps([numbers, files, bool(result.get("peer"))])


def _exact_key(result: Result) -> str:
    return _portable_key(result) + json.dumps([result.get(key) for key in (*_LOCAL, *_FILES)])


def _match(
    olds: list[Result], news: list[Result], key: Callable[[Result], str]
) -> list[tuple[Result, Result]]:
    """Takes what it matches out of both lists."""
    waiting: dict[str, list[Result]] = {}
    for result in reversed(olds):
        waiting.setdefault(key(result), []).append(result)
    pairs = [(found.pop(), result) for result in news if (found := waiting.get(key(result)))]
    for side, results in enumerate((olds, news)):
        taken = {id(pair[side]) for pair in pairs}
        results[:] = [result for result in results if id(result) not in taken]
    return pairs


@dataclass(frozen=True)
class _Cell:
    """One run's trials at one floor, trimmed as in Yuen's test, so a stalled trial does no harm."""

    trials: int
    kept: int
    #: Of the logarithms of the times.
    mean: float
    squares: float
    log_floor: float | None

    @classmethod
    def of(cls, trials: Sequence[tuple[float, float | None]]) -> "_Cell":
        logs, cut = sorted(log for log, _ in trials), int(len(trials) * _TRIMMED_SHARE)
        kept = logs[cut : len(logs) - cut]
        winsorised = [kept[0]] * cut + kept + [kept[-1]] * cut
        centre = statistics.fmean(winsorised)
        floors = [math.log(floor_ns) for _, floor_ns in trials if floor_ns]
        return cls(
            len(logs),
            len(kept),
            statistics.fmean(kept),
            math.fsum((log - centre) ** 2 for log in winsorised),
            statistics.median(floors) if floors else None,
        )


def _change(old: Result, new: Result, confidence: float) -> Change:
    if old["status"] != "ok" or new["status"] != "ok":
        return Change(old, new, None, f"{old['status']} in OLD, and {new['status']} in NEW")
    sides = [_trials(result) for result in (old, new)]
    if min(map(len, sides)) < stats.MIN_TRIALS:
        return Change(old, new, None, f"fewer than {stats.MIN_TRIALS} trials")
    olds, news = _by_floor(sides)
    # One trial alone might be a stall, or have met a floor that its probes missed.
    solid = [{n: cell for n, cell in cells.items() if cell.trials > 1} for cells in (olds, news)]
    pairs = [(olds[n], news[n]) for n in solid[0] if n in solid[1]]
    cells = [*olds.values(), *news.values()]
    if not all(solid):
        cells = [_Cell.of(trials) for trials in sides]
        pairs = [(cells[0], cells[1])]
    elif not pairs:
        crossed = [(one, other) for one in solid[0].values() for other in solid[1].values()]
        pairs = [min(crossed, key=lambda pair: abs(_floor_shift(*pair)))]

    weights = [1 / (1 / one.kept + 1 / other.kept) for one, other in pairs]
    centre = statistics.fmean([other.mean - one.mean for one, other in pairs], weights)
    shift = statistics.fmean([_floor_shift(*pair) for pair in pairs], weights)
    freedom = sum(cell.kept - 1 for cell in cells)
    deviation = max(math.sqrt(sum(cell.squares for cell in cells) / freedom), _LEAST_DEVIATION)
    margin = stats.t_critical(confidence, freedom) * deviation / math.sqrt(sum(weights))
    # A lane's time follows the floor by anything from not at all to in proportion.
    logs = (centre, centre - margin - max(shift, 0), centre + margin - min(shift, 0))
    slowdown = stats.Estimate(*(math.exp(min(max(log, -60), 60)) for log in logs))
    note = None
    if abs(shift) > math.log(FLOOR_TOLERANCE):
        note = f"NEW's floor is {math.exp(shift):.2g} × OLD's, which widens the interval"
    elif len(cells) > 2:
        used = sum(cell.trials for pair in pairs for cell in pair)
        note = f"{used} of {sum(map(len, sides))} trials, compared floor by floor"
    return Change(old, new, slowdown, note)


def _floor_shift(old: _Cell, new: _Cell) -> float:
    return 0 if old.log_floor is None or new.log_floor is None else new.log_floor - old.log_floor


def _trials(result: Result) -> list[tuple[float, float | None]]:
    """The logarithm of each trial's time, and its floor. One whose floor moved has no one floor."""
    latency, trials = ranking.by_latency(result), result.get("trials") or []
    steady = [trial for trial in trials if not trial.get("floor_moved")]
    return [
        (math.log(value) * (1 if latency else -1), trial.get("floor_ns") or None)
        for trial in (steady if len(steady) >= stats.MIN_TRIALS else trials)
        if (value := ranking.headline(trial, latency))
    ]


def _by_floor(sides: Sequence[Sequence[tuple[float, float | None]]]) -> list[dict[float, _Cell]]:
    """Floors that lie close together are one condition, named after its lowest."""
    names: dict[float | None, float] = {None: 0}
    lowest = 0.0
    for floor_ns in sorted({floor_ns for trials in sides for _, floor_ns in trials if floor_ns}):
        names[floor_ns] = lowest = floor_ns if floor_ns > lowest * FLOOR_TOLERANCE else lowest
    found = []
    for trials in sides:
        groups: dict[float, list[tuple[float, float | None]]] = {}
        for trial in trials:
            groups.setdefault(names[trial[1]], []).append(trial)
        found.append({name: _Cell.of(group) for name, group in groups.items()})
    return found


def _host_differences(old: Record, new: Record) -> Iterator[tuple[str, Any, Any]]:
    for prefix, one, other in zip(("", "peer "), _hosts(old), _hosts(new), strict=False):
        for fact in _HOST_FACTS:
            values = [_fact(host, fact.split(".")) for host in (one, other)]
            if values[0] != values[1]:
                yield prefix + fact, values[0], values[1]


def _hosts(record: Record) -> list[Any]:
    hosts = record.get("hosts") or []
    return hosts if isinstance(hosts, list) else [hosts]


def _fact(value: Any, path: Iterable[str]) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value
