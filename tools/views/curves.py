"""Results as lines along one setting, such as size or offered load, and where those lines cross."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from lanebench.bench import ranking, stats
from lanebench.bench.ranking import CONTEST_KEYS, LANE_KEYS, Result
from lanebench.tools.views.labels import SCOPE_KEYS, lane_name, telling, varying, words

SIZE_AXES = ("size_bytes", "batch", "value_size_bytes")
MOST_LINES = 8


@dataclass(frozen=True)
class Panel:
    """Lanes that may be ranked against each other at every point of the axis."""

    axis: str
    #: The settings that tell it from the other panels along this axis.
    conditions: str
    lines: Mapping[str, Sequence[Result]]

    @property
    def first(self) -> Result:
        return next(iter(self.lines.values()))[0]


@dataclass(frozen=True)
class Crossover:
    winner: str
    loser: str
    #: The winner's results at the last point where it is behind, and the first where it is ahead.
    before: Result
    after: Result
    #: Where the lines meet on logarithmic axes.
    at: float
    #: False where there were too few trials to test it.
    confirmed: bool


def panels(results: Sequence[Result], axis: str) -> list[Panel]:
    """Of results in one scope. Only those in which a lane has two points or more."""
    points = [result for result in ranking.measured(results) if result.get(axis) is not None]
    if not varying(points, [axis]):
        return []
    # For batches of rows and of messages, size_bytes follows from the other settings.
    derived = ["size_bytes"] if points[0].get("store") or points[0].get("trace") else []
    if axis in derived:
        return []
    keys = [key for key in CONTEST_KEYS if key not in (axis, *derived)]
    differing = [key for key in varying(points, keys) if key not in SCOPE_KEYS]
    lane_keys, found = telling(points, LANE_KEYS), []
    for group in ranking.grouped(points, keys):
        lines: dict[str, list[Result]] = {}
        for result in group:
            lines.setdefault(lane_name(result, lane_keys), []).append(result)
        for line in lines.values():
            line.sort(key=lambda result: result[axis])
        if any(line[0][axis] != line[-1][axis] for line in lines.values()):
            found.append(Panel(axis, ", ".join(words(group[0], differing)), lines))
    return found


def kept_up(result: Result) -> bool:
    """Whether a paced lane carried the load that it was offered."""
    return bool((result.get("ops_per_s") or 0) >= ranking.RATE_REACHED * result["rate"])


def crossovers(panel: Panel) -> list[Crossover]:
    pairs = itertools.combinations(list(panel.lines)[:MOST_LINES], 2)
    found = [each for one, other in pairs for each in _crossings(panel, one, other)]
    return sorted(found, key=lambda each: each.at)


def _crossings(panel: Panel, one: str, other: str) -> Iterator[Crossover]:
    """A change of leader counts only between points where the lead is beyond doubt."""
    axis, latency = panel.axis, ranking.by_latency(panel.first)
    others = {result[axis]: result for result in panel.lines[other]}
    pairs = [(r, others[r[axis]]) for r in panel.lines[one] if r[axis] in others and r[axis]]
    logs = [[math.log(ranking.headline(r, latency) or 1) for r in pair] for pair in pairs]
    gaps = [mine - theirs for mine, theirs in logs]
    tests = [
        stats.ratio_interval(ranking.trial_headlines(a), ranking.trial_headlines(b))
        for a, b in pairs
    ]
    decided = [
        index
        for index, test in enumerate(tests)
        if gaps[index] and not (test and test.low <= 1 <= test.high)
    ]
    for start, end in itertools.pairwise(decided):
        if gaps[start] * gaps[end] > 0:
            continue
        right = next(i for i in range(start + 1, end + 1) if gaps[i] * gaps[start] <= 0)
        left = right - 1
        share = gaps[left] / (gaps[left] - gaps[right])
        x_left, x_right = pairs[left][0][axis], pairs[right][0][axis]
        winner = int((gaps[end] > 0) == latency)
        yield Crossover(
            (one, other)[winner],
            (other, one)[winner],
            pairs[start][winner],
            pairs[end][winner],
            x_left * (x_right / x_left) ** share,
            confirmed=bool(tests[start] and tests[end]),
        )


def uncoalesced(results: Sequence[Result]) -> dict[int, Result]:
    """By the `id` of each replay that coalesces, the same lane's replay that does not."""
    return {
        id(result): line[0]
        for panel in panels(results, "coalesce_bytes")
        for line in panel.lines.values()
        if not line[0]["coalesce_bytes"]
        for result in line[1:]
    }


def representatives(results: Sequence[Result]) -> Sequence[Result]:
    """Of a sweep, the middle pair of each class of placement."""
    if not telling(results, ["cpus"]):
        return results
    keys = [key for key in ("transport", "placement", *CONTEST_KEYS, *LANE_KEYS) if key != "cpus"]
    return [
        sorted(group, key=lambda each: each.get("ops_per_s") or 0)[len(group) // 2]
        for group in ranking.grouped(results, keys)
    ]


def placement_sweeps(results: Sequence[Result]) -> list[list[Result]]:
    """Groups of one lane and case on several pairs of CPUs."""
    pinned = [
        result
        for result in ranking.measured(results)
        if all(isinstance(cpu, int) for cpu in result.get("cpus") or [None])
    ]
    if not varying(pinned, ["cpus"]):
        return []
    keys = [key for key in ("transport", *CONTEST_KEYS, *LANE_KEYS) if key not in ("cpus", "wait")]
    found = []
    for group in ranking.grouped(pinned, keys):
        # Ends that share a CPU block by default, which does not make them another lane.
        repeated = len(ranking.grouped(group, ["cpus"])) < len(group)
        found += ranking.grouped(group, ["wait"]) if repeated else [group]
    return [group for group in found if varying(group, ["cpus"])]
