"""A table of any format, as the readers of keys and traces see it: columns of text, in batches."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lanebench.bench.inputs.files import problem, shown
from lanebench.errors import UsageError
from lanebench.units import printable

if TYPE_CHECKING:
    from lanebench.bench.inputs.cells import Cells

SAMPLE_ROWS = 200
MAX_COLUMNS = 4096
#: The lines of text that are no data, by the name that the summary gives them.
SKIPPED = {
    "blank": '[\\s,;|"\xa0]*',
    # These are rules, fences and counts of rows, as Markdown and database shells draw them.
    "decoration": r'[-=\s|+:,;]*(--|==)[-=\s|+:,;]*|\(\d+ rows?\)\s*|```\w*\s*|"?sep=."?\s*',
    # Without the space it could be a key, such as a hashtag or a colour.
    "comment": r"(#+|//)( .*)?",
}

#: Reads all rows, once. Each batch has the cells of the columns whose indices were given.
Read = Callable[[Sequence[int]], Iterator[list["Cells"]]]


@dataclass(frozen=True)
class Hints:
    """What the caller knows about the layout of delimited text."""

    #: Tells whether a row holds names of columns that the caller knows.
    is_header: Callable[[Sequence[str]], bool]
    #: Whether there is a header, if the user said so.
    header: bool | None = None
    #: What separates the items within a cell.
    within: str = ""


@dataclass
class Table:
    path: Path
    read: Read
    #: The first cells of each column. A format that names its own columns gives only one.
    sample: list[list[str]]
    #: The names of the columns. A nested field has a dotted name.
    header: list[str] | None = None
    #: The line of the header, or else of the first row. Only delimited text has one.
    line: int | None = None
    #: The first row of delimited text, if it could be either a header or data.
    doubtful_row: list[str] | None = None
    encoding: str = "utf-8"
    #: For each reason, how many lines were skipped, and the first of them.
    skipped: dict[str, tuple[int, str]] = field(default_factory=dict)

    @property
    def width(self) -> int:
        return len(self.sample)

    @property
    def is_delimited(self) -> bool:
        return self.line is not None

    def name(self, index: int) -> str:
        return (self.header[index] if self.header else "") or str(index + 1)

    def error(self, cause: str, remedy: str) -> UsageError:
        return problem(self.path, self.line, cause, remedy)

    def find(self, text: str, flag: str) -> int | None:
        """Returns the index of the column that the user named, or numbered from 1."""
        for spelling in (str, plain):
            wanted = spelling(text)
            found = [n for n, name in enumerate(self.header or ()) if spelling(name) == wanted]
            if wanted and found[1:]:
                cause = f"{len(found)} columns are named {shown(text)}."
                raise self.error(cause, f"Give its number, like {flag} {found[0] + 1}.")
            # A header of numbers must not change what a column's number means.
            if wanted and found and not wanted.isdecimal():
                return found[0]
        is_number = re.fullmatch(r"[0-9]{1,8}", text) and 1 <= int(text) <= self.width
        return int(text) - 1 if is_number else None

    def lacks(self, text: str, flag: str) -> UsageError:
        return self.error(f"there is no column {shown(text)}.", self.how_to_choose(flag))

    def how_to_choose(self, flag: str) -> str:
        numbers = f"a number from 1 to {self.width}"
        if not self.header:
            return f"Give {flag} {numbers}, as it has no header."
        names = columns([shown(name) for name in self.header])
        return f"Give {flag} a name, or {numbers}. It has {names}."

    def ignored(self, used: Sequence[int]) -> list[str]:
        return [self.name(n) for n in range(min(self.width, MAX_COLUMNS)) if n not in used]

    def without(self, lines: "Cells", unwanted: Any, reason: str) -> "Cells":
        """Drops lines. Nothing else does, so that the summary accounts for them all."""
        if not len(rows := np.flatnonzero(unwanted)):
            return lines
        first = f"line {lines.places[rows[0]]}: {shown(lines.text[rows[0]].as_py())}"
        count, first = self.skipped.get(reason, (0, first))
        self.skipped[reason] = count + len(rows), first
        return lines[~unwanted]

    def summary(self, used: Sequence[int], found: str, *notes: str) -> str:
        """Says in one line what was read, once all of it has been."""
        ignored = self.ignored(used)
        parts = [
            f"{self.path}: read {found}",
            f"ignored {columns(ignored)}" * bool(ignored),
            *notes,
            f"decoded as {self.encoding}" * (self.encoding != "utf-8"),
        ]
        for reason, (count, first) in self.skipped.items():
            parts.append(f"skipped {plural(count, reason + ' line')} ({first})")
        return printable("; ".join(filter(None, parts))).replace("\n", " ")


def no_data(path: Path) -> UsageError:
    return problem(path, None, "it holds no data.", "Check that it is the right file.")


def too_wide(path: Path) -> UsageError:
    cause = f"it has over {MAX_COLUMNS:,} columns."
    return problem(path, None, cause, "Put each entry in a row of its own.")


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def columns(names: Sequence[str]) -> str:
    more = f" and {len(names) - 40:,} more" if len(names) > 40 else ""
    return f"column{'s' * (len(names) > 1)} {', '.join(name[:60] for name in names[:40])}{more}"


def words(name: str) -> list[str]:
    """Splits a column's name into words in lower case: 'msgSize (KiB)' gives msg, size, kib."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])|(?i:(?=tokens$))", " ", name)
    return re.findall(r"[^\W_]+", re.sub("[µμ]", "u", spaced.lower()))


def plain(name: str) -> str:
    """Returns a name without its letter case and punctuation."""
    return "".join(words(name))
