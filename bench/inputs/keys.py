"""The user's own keys: a Criteo click log, a table of ids, one key a line, or a .npy array."""

import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanebench.bench.inputs import npy
from lanebench.bench.inputs.files import SHORTEN, open_bytes, problem, read_lines, shown
from lanebench.bench.inputs.table import HEX, MISSING, NUMBER, Table, read_table, words
from lanebench.errors import UsageError

MAX_LOOKUPS = 50_000_000
MAX_DISTINCT = 10_000_000

_EMPTY = -1
_CRITEO_NAMES = [f"c{number}" for number in range(1, 27)]
_CRITEO_HASH = re.compile(r"[0-9a-f]{8}", re.I)
_ID_NAME = re.compile(
    r"(\w+ ){0,2}(id|key)s?|(user|item|movie|product|ad|u|uu|gu)(id)?s?|(c|cat|feature) ?\d{1,3}"
)
_FLOAT = re.compile(r"-?\d{1,30}([.,]\d{1,30}(e[-+]?\d\d?)?|e\+\d\d?)", re.I)
_GROUPED = re.compile(r"-?[1-9]\d{0,2}([,.' \xa0\u202f])\d{3}(\1\d{3})*")


@dataclass(frozen=True, eq=False)
class KeyFile:
    ids: NDArray[np.uint32]  # the lookups in file order, numbered by first appearance
    distinct: int
    empty: int
    features: int

    @property
    def lookups(self) -> int:
        return len(self.ids)


class _Numbering(dict[Any, int]):
    """The id of each cell of one column. Only a spelling not seen before is examined."""

    def __init__(self, ids: Iterator[int], pattern: re.Pattern[str] | None = None) -> None:
        self.ids, self.pattern = ids, pattern

    def __missing__(self, cell: int | str) -> int:
        key = self._canonical(cell) if isinstance(cell, str) else cell
        if key not in self:
            self[key] = _EMPTY if key == "" else next(self.ids)
            if self[key] >= MAX_DISTINCT:
                raise UsageError(f"there are over {MAX_DISTINCT:,} distinct keys.", SHORTEN)
        self[cell] = self[key]
        return self[key]

    def _canonical(self, cell: str) -> str:
        # Among words, NA can be a country and None a category.
        if cell in ("NULL", "\\N") or (self.pattern and cell.lower() in MISSING):
            return ""
        if _GROUPED.fullmatch(cell):
            return re.sub(r"[^-\d]", "", cell) if self.pattern is NUMBER else cell
        if _FLOAT.fullmatch(cell):
            number = Decimal(cell.replace(",", "."))
            if int(number.as_tuple().exponent) > 0:
                raise UsageError(
                    f"the key {shown(cell)} has lost digits, as in a spreadsheet.",
                    "Export the column again, formatted as text.",
                )
            if self.pattern is NUMBER and number == int(number):
                return str(int(number))
        return cell.lower() if self.pattern in (HEX, NUMBER) else cell


def read_keys(path: Path, columns: Sequence[str] = ()) -> KeyFile:
    """`columns` holds names, numbers from 1, or ranges of either, such as C1-C26."""
    path = Path(path)
    asked = [name.strip() for text in columns for name in str(text).split(",") if name.strip()]
    ids = count()
    with open_bytes(path) as stream:
        if stream.peek(len(npy.MAGIC)).startswith(npy.MAGIC):
            width, rows = npy.read_npy(path, stream, MAX_LOOKUPS)
            chosen = _choose(path, None, asked, None, width) if asked else range(width)
            numberings = {index: _Numbering(ids) for index in chosen}
            found, empty = _number(path, ((None, row) for row in rows), numberings)
        else:
            table = read_table(path, read_lines(path, stream), lambda row: _is_header(row, asked))
            chosen = (
                _choose(path, table.first_line, asked, table.header, len(table.sample))
                if asked
                else _key_columns(path, table)
            )
            numberings = {index: _Numbering(ids, table.patterns[index]) for index in chosen}
            found, empty = _number(path, table.rows, numberings)
    if not len(found):
        raise problem(path, None, "every key cell is empty.", "Name others with --key-columns.")
    return KeyFile(found, distinct=next(ids), empty=empty, features=len(numberings))


def _number(
    path: Path, rows: Iterable[tuple[int | None, list[Any]]], numberings: dict[int, _Numbering]
) -> tuple[NDArray[np.uint32], int]:
    found, cells, columns = array("I"), 0, list(numberings.items())
    for line, row in rows:
        try:
            found.extend([n for index, known in columns if (n := known[row[index]]) != _EMPTY])
        except UsageError as error:
            raise problem(path, line, str(error), "") from None
        cells += len(columns)
        if len(found) > MAX_LOOKUPS:
            raise problem(path, line, f"there are over {MAX_LOOKUPS:,} lookups.", SHORTEN)
    return np.frombuffer(found, np.uint32), cells - len(found)


def _name(text: str) -> str:
    return "".join(words(text))


def _is_id(name: str) -> bool:
    return bool(_ID_NAME.fullmatch(" ".join(words(name))))


def _is_header(cells: Sequence[str], asked: Sequence[str]) -> bool:
    names = [_name(cell) for cell in cells]
    if any(_name(name) in names for name in asked if re.search(r"[^\W\d]", name)):
        return True
    if set(_CRITEO_NAMES) <= set(names):
        return True
    # c1 and feature_7 make good keys too, so a name with a digit proves nothing.
    plain = [cell for cell in cells if not re.search(r"\d", cell)]
    return any(map(_is_id, plain)) and not any(map(NUMBER.fullmatch, cells))


def _key_columns(path: Path, table: Table) -> Sequence[int]:
    """The columns of keys, where the file leaves no doubt."""
    header = table.header or [""] * len(table.sample)
    names = [_name(cell) for cell in header]
    if {"i1", "c1"} <= set(names) or set(_CRITEO_NAMES) <= set(names):
        present = [name for name in _CRITEO_NAMES if name in names]
        return _choose(path, table.first_line, present, header, len(header))
    used = [index for index, column in enumerate(table.sample) if header[index] or any(column)]
    # The training set has a label and 13 counts before its keys; the test set has no label.
    for start in (14, 13):
        if len(header) >= start + 26 > used[-1] and _is_criteo(table.sample, start):
            return range(start, start + 26)
    if len(header) == 1 or (len(used) == 1 and table.header):
        return used
    named = [index for index in used if _is_id(header[index])]
    if named == used or [names[index] for index in named] in (["key"], ["keys"]):
        return named
    if len(used) == 1 and len(header) == 2:  # a separator ends each line
        return used
    raise problem(
        path,
        table.first_line,
        f"cannot tell which of its {len(header)} columns hold keys.",
        f"Name them with --key-columns; {_choices(table.header, len(header))}.",
    )


def _is_criteo(sample: list[list[str]], start: int) -> bool:
    def hashes(columns: list[list[str]]) -> list[bool]:
        cells = (cell for column in columns for cell in column if cell.lower() not in MISSING)
        return [bool(_CRITEO_HASH.fullmatch(cell)) for cell in cells]

    counts, keys = hashes(sample[start - 1 : start]), hashes(sample[start : start + 26])
    first = hashes(sample[start : start + 1])
    return (
        2 * sum(counts) <= len(counts)
        and 2 * sum(first) >= len(first)
        and sum(keys) > 0.9 * len(keys)
    )


def _choices(header: list[str] | None, width: int) -> str:
    if header is None:
        return f"there is no header, so use numbers, such as 1 or 1-{width}"
    return f"the header has {', '.join(map(shown, header[:50]))}{' ...' if width > 50 else ''}"


def _choose(
    path: Path, line: int | None, asked: Sequence[str], header: list[str] | None, width: int
) -> Sequence[int]:
    names = [_name(cell) for cell in header or ()]

    def find(name: str) -> int | None:
        if re.fullmatch(r"[0-9]{1,6}", name):
            return int(name) - 1 if 1 <= int(name) <= width else None
        if names.count(_name(name)) > 1:
            cause = f"more than one column is named {shown(name)}."
            raise problem(path, line, cause, "Give its number, from 1, to --key-columns.")
        return names.index(_name(name)) if _name(name) in names else None

    chosen: set[int] = set()
    for name in asked:
        ends = [find(name)]
        if ends == [None]:
            ends = [find(end.strip()) for end in re.split(r"-|\.\.", name, maxsplit=1)]
        first, last = ends[0], ends[-1]
        if first is None or last is None or first > last:
            cause = f"there is no column {shown(name)} among its {width}."
            raise problem(path, line, cause, f"Correct --key-columns; {_choices(header, width)}.")
        chosen.update(range(first, last + 1))
    return sorted(chosen)
