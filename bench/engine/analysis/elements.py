"""What a report is made of. outline.py puts these together, and each format renders them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeVar

from lanebench.bench.engine.analysis.names import one_line

_Row = TypeVar("_Row")
Tone = Literal["plain", "strong", "good", "warn", "bad", "quiet"]
Form = Callable[[float], str]
ABSENT = "-"
#: After a stage that is below resolution, a percentile of too few operations, and a broken limit.
FAINT, THIN, BROKEN = "*", "?", "!"
#: What each stage is, for a legend.
STAGE_WORDS = {
    "queue": "waiting behind other requests",
    "slot": "getting room to write",
    "sync": "signalling the other end",
    "copy": "copying",
    "wire": "on the wire",
    "serve": "the server's work",
    "codec": "serialising",
    "device": "copying to and from the device",
    "others": "other programs' turns",
}


class Line(NamedTuple):
    text: str
    tone: Tone = "plain"
    #: A word or two that it hangs from.
    tag: str = ""
    #: Commands that go with it.
    code: str = ""


@dataclass(frozen=True)
class Lines:
    lines: Sequence[Line]


@dataclass(frozen=True)
class Heading:
    text: str
    #: The settings that all below it share.
    conditions: str = ""


@dataclass(frozen=True)
class Note:
    text: str


class Column(NamedTuple):
    head: str
    cells: Sequence[str]
    #: Where there is no room, the columns with the highest go first. With 0 it stays.
    spare: int = 0


def column(
    head: str, rows: Iterable[_Row], cell: Callable[[_Row], str | None], spare: int = 0
) -> Column:
    return Column(head, [one_line(cell(row) or ABSENT) for row in rows], spare)


@dataclass(frozen=True)
class Table:
    #: The columns that name a row, and those of figures.
    names: Sequence[Column]
    figures: Sequence[Column]
    #: For each row, the share of each stage.
    splits: Sequence[Mapping[str, float]] = ()
    title: str = ""
    note: str = ""

    @property
    def heads(self) -> list[str]:
        return [column.head for column in (*self.names, *self.figures)]

    @property
    def rows(self) -> list[tuple[str, ...]]:
        return list(zip(*(column.cells for column in (*self.names, *self.figures)), strict=True))


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str


@dataclass(frozen=True)
class Heat(Chart):
    """Clients down, and servers across: CPUs, or ranks."""

    rows: Sequence[str]
    columns: Sequence[str]
    #: By row and column: the figure, and its place from 0, the best, to 1.
    cells: Mapping[tuple[int, int], tuple[str, float]]
    #: The figures at 0 and at 1.
    ends: tuple[str, str]


class Piece(NamedTuple):
    #: The stage, or whatever else gives it its colour.
    kind: str
    #: Of the chart's width.
    share: float
    text: str = ""
    faint: bool = False


class Bar(NamedTuple):
    name: str
    pieces: Sequence[Piece]
    total: str


@dataclass(frozen=True)
class Bars(Chart):
    bars: Sequence[Bar]
    legend: Sequence[str] = ()
    #: Where each --require falls, as a share of the width.
    limits: Sequence[float] = ()


class Point(NamedTuple):
    x: float
    y: float
    interval: tuple[float, float] | None = None
    #: Whether it rests on too few operations.
    thin: bool = False


class Axis(NamedTuple):
    name: str
    form: Form


@dataclass(frozen=True)
class Plot(Chart):
    """A line for each lane, on logarithmic axes."""

    x: Axis
    y: Axis
    lines: Mapping[str, Sequence[Point]]
    #: Each --require of the figure, with its value.
    limits: Mapping[str, float]
    #: Points to ring, and what a ring means.
    rings: Sequence[Point] = ()
    ringed: str = ""
    wide: bool = False


@dataclass(frozen=True)
class Gallery:
    """Only a page draws these, so they are made only when they are asked for."""

    charts: Iterable[Chart]


Element = Lines | Heading | Note | Table | Heat | Bars | Gallery


class Section(NamedTuple):
    title: str
    elements: Sequence[Element]
    #: Whether a page hides it until its title is clicked.
    folded: bool = False


class Outline(NamedTuple):
    title: str
    #: When and where it ran.
    byline: str
    sections: Sequence[Section]
