"""Results as lines along one setting, such as size or offered load, and where those lines cross."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from lanebench.bench.engine.analysis import faster, names, ranking
from lanebench.bench.engine.analysis.ranking import value
from lanebench.bench.engine.analysis.scope import Scope
from lanebench.bench.engine.analysis.wording import terms_of
from lanebench.bench.engine.plan import catalogue
from lanebench.bench.engine.record.types import Result
from lanebench.settings import Role

MOST_LINES = 8


@dataclass(frozen=True)
class Panel:
    """Lanes that may be ranked against each other at every point of the axis."""

    axis: str
    #: The settings that tell it from the other panels along this axis.
    conditions: str
    lines: Mapping[str, Sequence[Result]]

    @property
    def results(self) -> list[Result]:
        return [result for line in self.lines.values() for result in line]


@dataclass(frozen=True)
class Crossover:
    winner: str
    loser: str
    #: The winner's results at the last point where it is behind, and the first where it is ahead.
    before: Result
    after: Result
    #: Where the lines meet on logarithmic axes.
    at: float
    headline: float


def panels(scope: Scope, axis: str) -> list[Panel]:
    points = [result for result in scope.measured if value(result, axis) is not None]
    following = ["size_bytes"] * terms_of(scope.first).size_follows
    if axis in following:
        return []
    alike = ranking.grouped(points, [axis])
    derived = (each.key for each in catalogue.with_role(Role.DERIVED))
    following += [key for key in derived if not any(names.varying(g, [key]) for g in alike)]
    keys = [key for key in ranking.contest_keys() if key not in (axis, *following)]
    differing, found = names.varying(points, keys), []
    for group in ranking.grouped(points, keys):
        lines = scope.lanes(sorted(group, key=lambda result: value(result, axis)))
        found.append(Panel(axis, ", ".join(names.words(group[0], differing)), lines))
    return found


def along_sizes(scope: Scope) -> list[Panel]:
    """Those in which a lane has two points or more above 0."""
    axes = names.varying(scope.measured, names.size_keys())
    found = (panel for axis in axes for panel in panels(scope, axis))
    return [
        panel
        for panel in found
        if any(sum(bool(value(r, panel.axis)) for r in line) > 1 for line in panel.lines.values())
    ]


def crossovers(panel: Panel, step_ns: float) -> list[Crossover]:
    pairs = itertools.combinations(list(panel.lines)[:MOST_LINES], 2)
    found = [each for lanes in pairs for each in _crossings(panel, lanes, step_ns)]
    return sorted(found, key=lambda each: each.at)


def _crossings(panel: Panel, lanes: tuple[str, str], step_ns: float) -> Iterator[Crossover]:
    """A change of leader counts only between points where the lead is beyond doubt."""
    one, other = ({value(r, panel.axis): r for r in panel.lines[lane]} for lane in lanes)
    xs = [x for x in one if x and x in other]
    leads = [faster.between(one[x], other[x], step_ns=step_ns).estimate() for x in xs]
    gaps = [(x, lead) for x, lead in zip(xs, leads, strict=True) if lead]
    logs = [math.log(lead.value) for _, lead in gaps]
    decided = [n for n, (_, lead) in enumerate(gaps) if not lead.low <= 1 <= lead.high]
    for start, end in itertools.pairwise(decided):
        if logs[start] * logs[end] > 0:
            continue
        right = next(n for n in range(start + 1, end + 1) if logs[n] * logs[start] <= 0)
        share = logs[right - 1] / (logs[right - 1] - logs[right])
        winner = int(logs[end] > 0)
        line = (one, other)[winner]
        (x0, y0), (x1, y1) = (
            (x, ranking.headline(line[x])) for x, _ in gaps[right - 1 : right + 1]
        )
        meeting = x0 * (x1 / x0) ** share, y0 * (y1 / y0) ** share
        ends = line[gaps[start][0]], line[gaps[end][0]]
        yield Crossover(lanes[winner], lanes[1 - winner], *ends, *meeting)
