"""--require: absolute limits on a run's figures, such as p99<5us."""

import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass

from lanebench.bench.engine.record.figures import LATENCIES, Figure, all_figures
from lanebench.bench.engine.record.recording import dead_links
from lanebench.bench.engine.record.types import Breach, RequirementVerdict, Result
from lanebench.errors import UsageError, suggest
from lanebench.settings import as_text

_FORM = re.compile(r"([^<>=]+)(<=|>=|<|>)([^<>=]+)")
_TESTS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


@dataclass(frozen=True)
class Requirement:
    text: str
    figure: Figure
    test: str
    limit: float

    @property
    def bounds_latency(self) -> bool:
        """Whether --rate max searches by it."""
        return self.figure in LATENCIES and self.test.startswith("<")

    def allows(self, value: float) -> bool:
        return bool(_TESTS[self.test](value, self.limit))

    def judge(self, results: Sequence[Result]) -> RequirementVerdict:
        """It binds every result that has the figure, and is not met if none has."""
        values = enumerate(map(self.figure.of, results))
        known = [(place, value) for place, value in values if value is not None]
        broken = [Breach(*each) for each in known if not self._met_by(results[each[0]])]
        met = bool(known) and not broken
        return RequirementVerdict(self.text, self.figure.name, self.limit, met, len(known), broken)

    def _met_by(self, result: Result) -> bool:
        if result.capacity and self.bounds_latency:
            return result.capacity_per_s is not None
        return not dead_links(result) and self.allows(self.figure.of(result) or 0)


def search_limits(requirements: Sequence[Requirement]) -> list[Requirement]:
    """Those that --rate max searches by; of several on one figure, the strictest comes last."""
    if limits := [each for each in requirements if each.bounds_latency]:
        return sorted(limits, key=lambda each: -each.limit)
    raise UsageError(
        "--rate max needs an upper limit on latency to search by.",
        "Add one, like --require 'p99<500us'. For the most that a lane can do, leave --rate out.",
    )


def figure_named(text: str) -> Figure:
    name = text.strip().lower()
    for figure in all_figures().values():
        if name in (figure.name, *figure.aliases):
            return figure
    raise UsageError(f"there is no figure {text!r}.", suggest(name, all_figures()))


def read_requirements(given: object) -> list[Requirement]:
    """From a text or a list of them, each of which may hold several, between commas."""
    try:
        return [] if given in (None, [], ()) else list(map(_read, as_text(given).split(",")))
    except UsageError as error:
        raise UsageError(f"--require: {error}") from None


def _read(text: str) -> Requirement:
    text = "".join(text.split())
    if not (match := _FORM.fullmatch(text)):
        raise UsageError(
            f"cannot read {text!r} as a limit.",
            "Write it like 'p99<5us' or 'ops_per_s>1M', in quotes, or the shell takes the <.",
        )
    figure = figure_named(match[1])
    return Requirement(text, figure, match[2], figure.unit.parse(match[3]))
