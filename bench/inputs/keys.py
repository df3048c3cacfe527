"""Reads the user's own keys, and finds the columns of a click log or a table that hold them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from lanebench.bench.inputs.files import SHORTEN, problem, shown, unpacked
from lanebench.bench.inputs.isolation import read_isolated
from lanebench.bench.inputs.table import Hints, Table, columns, plain, plural, words
from lanebench.errors import UsageError

MAX_LOOKUPS = 50_000_000
MAX_DISTINCT = 10_000_000

_FLAG = "--key-columns"
_CRITEO_NAMES = [f"c{number}" for number in range(1, 27)]
_CRITEO_HASH = re.compile(r"[0-9a-f]{8}", re.I)
_ID_NAME = re.compile(
    r"(\w+ ){0,2}(id|key)s?|(user|item|movie|product|ad|u|uu|gu)(id)?s?|(c|cat|feature) ?\d{1,3}"
)
#: Cells that are one key each, although their writer may have meant something else.
_SURPRISES = {
    r"NULL|\\N|#?N/?A|NaN|nan|None|null": "took {} as a key, since only an empty cell is none",
    r"\[.*\]|.+[|;,^].+|\d+( \d+)+": "took {} as one key, since no --key-separator splits it",
}


@dataclass(frozen=True, eq=False)
class KeyFile:
    #: The lookups in the order of the file. Keys are numbered in the order that they first appear.
    ids: NDArray[np.uint32]
    distinct: int
    empty: int
    features: int
    summary: str
    ignored_columns: list[str]
    #: If bags were asked for, each column numbers its own keys. This then holds how many distinct
    #: keys each column has, and how many lookups each cell has, by row and column.
    bags: tuple[NDArray[np.uint32], NDArray[np.uint32]] | None
    #: A SHA-256 of the keys that were read, which does not depend on how the file was saved.
    digest: str

    @property
    def lookups(self) -> int:
        return len(self.ids)


def read_keys(
    path: Path,
    columns: Sequence[str] = (),
    separator: str | None = None,
    bags: bool = False,
    header: bool | None = None,
) -> KeyFile:
    """`columns` holds names, numbers from 1, or ranges of either, such as C1-C26. A `separator`
    stands between the keys in a cell. `header` says whether the first row is one."""
    if separator is not None and not re.fullmatch(r'[^"\r\n]{1,8}', separator):
        raise UsageError(f"--key-separator cannot be {separator!r:.40}.", "Write it like '|'.")
    asked = [name.strip() for text in columns for name in str(text).split(",") if name.strip()]
    return read_isolated(keys_in, Path(path), asked, separator or "", bags, header)


def keys_in(
    path: Path,
    file: BinaryIO,
    asked: Sequence[str],
    separator: str = "",
    bags: bool = False,
    header: bool | None = None,
) -> KeyFile:
    from lanebench.bench.inputs.formats import open_table
    from lanebench.bench.inputs.lookups import Lookups

    def check_limits() -> None:
        if found.numbering.count + bags * found.empty > MAX_LOOKUPS:
            cause = f"there are over {MAX_LOOKUPS:,} lookups{' and empty bags' * bags}."
            raise problem(path, None, cause, SHORTEN)
        if found.numbering.least_distinct > MAX_DISTINCT:
            raise problem(path, None, f"there are over {MAX_DISTINCT:,} distinct keys.", SHORTEN)

    hints = Hints(lambda row: _is_header(row, asked), header, separator)
    with open_table(path, unpacked(path, file), hints) as table:
        chosen = _choose(table, asked) if asked else _key_columns(table)
        if table.doubtful_row:
            cause = f"cannot tell whether {shown(', '.join(table.doubtful_row))} is a header."
            raise table.error(cause, "If it is, give --header yes. If it holds keys, --header no.")
        found = Lookups(separator, bags, table.is_delimited)
        for batch in table.read(chosen):
            found.add(batch)
            check_limits()
    if not found.numbering.count:
        raise problem(path, None, "every key cell is empty.", f"Name other columns with {_FLAG}.")
    ids, in_bags = found.finish()
    check_limits()
    distinct, used = found.numbering.least_distinct, columns([*map(table.name, chosen)])
    summary = table.summary(
        chosen,
        f"{plural(len(ids), 'lookup')} of {plural(distinct, 'key')} from {used}",
        f"skipped {plural(found.empty, 'empty cell')}" if found.empty else "",
        *_surprises(table, chosen) if table.is_delimited and not separator else (),
    )
    ignored, digest = table.ignored(chosen), found.digest()
    return KeyFile(ids, distinct, found.empty, len(chosen), summary, ignored, in_bags, digest)


def _surprises(table: Table, chosen: Sequence[int]) -> list[str]:
    cells = [cell for index in chosen for cell in table.sample[index] if len(cell) < 1000]
    firsts = {
        note: next((cell for cell in cells if re.fullmatch(pattern, cell)), "")
        for pattern, note in _SURPRISES.items()
    }
    return [note.format(shown(cell)) for note, cell in firsts.items() if cell]


def _is_id(name: str) -> bool:
    return bool(_ID_NAME.fullmatch(" ".join(words(name))))


def _is_header(cells: Sequence[str], asked: Sequence[str]) -> bool:
    names = {*map(plain, cells)}
    if names & {plain(name) for name in asked if re.search(r"[^\W\d]", name)}:
        return True
    if names >= {*_CRITEO_NAMES}:
        return True
    # c1, feature_7 and session:key make good keys too, so such a name proves nothing.
    ids = [cell for cell in cells if not re.search(r"[\d:/@|]", cell) and _is_id(cell)]
    return bool(ids) and not any(cell[:1].isdigit() for cell in cells)


def _key_columns(table: Table) -> Sequence[int]:
    """Returns the columns of keys, if the file leaves no doubt about them."""
    if not (table.header or table.is_delimited):  # It is an array.
        return range(table.width)
    header = table.header or [""] * table.width
    names = [plain(cell) for cell in header]
    if {"i1", "c1"} <= set(names) or set(_CRITEO_NAMES) <= set(names):
        return _choose(table, [name for name in _CRITEO_NAMES if name in names])
    used = [index for index, column in enumerate(table.sample) if header[index] or any(column)]
    # Criteo's training set has a label and 13 counts before its keys. Its test set has no label.
    for start in (14, 13):
        if table.width >= start + 26 > max(used, default=0) and _is_criteo(table.sample, start):
            return range(start, start + 26)
    # A separator at the end of each line makes a second column, which is empty.
    if len(used) == 1 and (table.header or table.width <= 2):
        return used
    named = [index for index in used if _is_id(header[index])]
    if named and (named == used or [names[index] for index in named] in (["key"], ["keys"])):
        return named
    cause = f"cannot tell which of its {table.width} columns hold keys."
    raise table.error(cause, table.how_to_choose(_FLAG))


def _is_criteo(sample: list[list[str]], start: int) -> bool:
    def share_of_hashes(first: int, count: int, if_empty: float) -> float:
        cells = [cell for column in sample[first : first + count] for cell in column if cell]
        hashes = sum(bool(_CRITEO_HASH.fullmatch(cell)) for cell in cells)
        return hashes / len(cells) if cells else if_empty

    starts_here = share_of_hashes(start - 1, 1, 0) <= 0.5 <= share_of_hashes(start, 1, 1)
    return starts_here and share_of_hashes(start, 26, 0) > 0.9


def _choose(table: Table, asked: Sequence[str]) -> Sequence[int]:
    chosen: set[int] = set()
    for name in asked:
        ends = [table.find(name, _FLAG)]
        if ends == [None]:
            ends = [table.find(end.strip(), _FLAG) for end in re.split(r"-|\.\.", name, maxsplit=1)]
        first, last = ends[0], ends[-1]
        if first is None or last is None or first > last:
            raise table.lacks(name, _FLAG)
        chosen.update(range(first, last + 1))
    return sorted(chosen)
