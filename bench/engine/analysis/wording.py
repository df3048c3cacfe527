"""What a workload tells reports: its words for things, and the conclusions that only it can draw.

A workload's findings.py has a subclass of `Findings` of the same name.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from lanebench.bench import workloads
from lanebench.bench.engine.record.figures import Figure
from lanebench.bench.engine.record.types import Record, Result
from lanebench.bench.engine.workload import member

if TYPE_CHECKING:
    from lanebench.bench.engine.analysis.elements import Column, Element, Line
    from lanebench.bench.engine.analysis.scope import Scope

#: How a check of the fairness checklist can turn out. An outcome is one of them, with a sentence.
PASS, CAUTION, NOT_APPLICABLE = "pass", "caution", "n/a"
Outcome = tuple[str, str]


class Terms(NamedTuple):
    """How reports speak of one result. Where a value is empty, they choose it themselves."""

    #: Its size, such as "512 B × 500 keys", and the head of a column of such.
    size: str = ""
    size_head: str = "size"
    #: Whether the size of a message only follows from other settings, as that of a batch does.
    size_follows: bool = False
    #: What one operation is called, and the head of the column of their rate.
    operation: str = "op"
    rate_head: str = ""
    #: What its stages are parts of, such as "the step".
    whole: str = ""
    #: Whether its latency comes from passes like those of its stages, so that they add up to it.
    stages_add_up: bool = True
    #: The rate that a user thinks in, if that is not operations a second.
    rate: Figure | None = None
    #: Its headline with the unit, if that needs more than a number.
    headline: str = ""
    #: Whether the workload's own `answers` say which lane to use, so that lanes are not ranked.
    answered: bool = False
    #: The figures that get no column, and the settings that names and headings leave out.
    quiet: tuple[Figure, ...] = ()
    unsaid: tuple[str, ...] = ()


class Findings:
    """This class itself adds nothing to what reports say of any workload."""

    #: Its own kinds of conclusion. Each gives clauses about one scope.
    kinds: ClassVar[Mapping[str, Callable[["Scope"], Iterator[str]]]] = {}
    #: The names of the parts that `phases` can give, in their order.
    phase_names: ClassVar[tuple[str, ...]] = ()

    def terms(self, result: Result) -> Terms:
        return Terms()

    def phases(self, result: Result) -> Mapping[str, float]:
        """The parts of an operation in ns, if reports are to show these in place of its stages."""
        return {}

    def answers(self, record: Record) -> Iterable["Line"]:
        """Lines for the answer at the top. They may set several workloads against each other."""
        return ()

    def columns(self, scope: "Scope") -> Iterable["Column"]:
        """More columns for the table of figures."""
        return ()

    def notes(self, scope: "Scope") -> Iterable[str]:
        """What an operation is and how it was timed, if it is not a plain round trip."""
        return ()

    def totals(self, result: Result) -> Iterable[tuple[str, str]]:
        """Tagged lines for the totals of a cluster."""
        return ()

    def elements(self, scope: "Scope", result: Result) -> Iterable["Element"]:
        """What follows the tables, about one result."""
        return ()

    def breach(self, result: Result, figure: Figure) -> Iterable[str]:
        """Sentences to add to the verdict on a limit, where this result is its example."""
        return ()

    def checks(self, results: Sequence[Result]) -> Mapping[str, Outcome]:
        """Items for the fairness checklist, by name. `results` are of every workload."""
        return {}


@functools.cache
def _instance(kind: type[Findings]) -> Findings:
    return kind()


@functools.cache
def _named(workload: str) -> Findings:
    return _instance(member(workload, "findings", "Findings", Findings))


def findings_of(result: Result) -> Findings:
    return _named(result.case.workload)


def terms_of(result: Result) -> Terms:
    return findings_of(result).terms(result)


def all_findings() -> list[Findings]:
    """Those of every folder, each once."""
    return list(dict.fromkeys(map(_named, workloads.NAMES)))
