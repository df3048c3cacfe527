"""Finds the separator, the titles and the header of delimited text in its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from lanebench.bench.inputs.table import Hints

MAX_TITLE_ROWS = 20
#: The separator of a table with one column. It is a character that text lacks.
NO_SEPARATOR = "\x1e"

#: A number or a date, with any unit, a hexadecimal hash or a UUID. No column is named so.
_VALUE = re.compile(r"[-+]?[.,]?\d.*|(?=.*\d)[0-9a-f-]{6,}", re.I | re.S)


class Layout(NamedTuple):
    #: How many rows stand above the table.
    titles: int
    width: int
    has_header: bool
    #: Whether the first row could be either a header or data.
    is_doubtful: bool = False


def split(line: str, separator: str) -> list[str]:
    """Splits one of the first lines. Their widths can differ, which Arrow does not allow."""
    if separator == "::":
        return [cell.strip() for cell in line.split("::")]
    line = (line.strip() if separator == " " else line)[:65_536].replace("\n", " ")
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _usual_width(rows: Iterable[list[str]]) -> int:
    counts = Counter(map(len, rows))
    return max(counts, key=lambda width: (counts[width], width))


def find_separator(lines: list[str], hints: Hints) -> str:
    """Returns the separator that splits most lines, and most evenly.

    What separates the items within a cell can separate cells too only where those are quoted.
    """
    within = "" if any('"' in line for line in lines) else hints.within
    movielens = sum(bool(re.match(r"\d+::", line)) for line in lines)  # user::7 is one key.
    if ":" not in within and 2 * movielens >= max(1, len(lines)):
        return "::"
    best, best_score = NO_SEPARATOR, 0
    one_name = any(hints.is_header([line.strip()]) for line in lines[:MAX_TITLE_ROWS])
    # The comma is late because it is also a decimal mark, and the space because it is also text.
    for separator in (each for each in "\t;|, " if each not in within):
        cut = [row for line in lines if len(row := split(line, separator)) > 1]
        if 2 * len(cut) <= len(lines):
            continue
        width = _usual_width(cut)
        even = sum(len(row) == width for row in cut)
        if separator == " ":
            has_units = all(len(row) == 2 and row[1].isalpha() for row in cut)  # as in "4 KiB"
            is_prose = 4 * even < 3 * len(cut) or (hints.header and " " not in lines[0].strip())
            if best_score or one_name or has_units or is_prose:
                continue
        if separator == "|" and one_name and not any(map(hints.is_header, cut[:MAX_TITLE_ROWS])):
            continue
        if (score := len(cut) + even) > best_score:
            best, best_score = separator, score
    return best


def find_layout(rows: list[list[str]], hints: Hints) -> Layout:
    body = rows[min(len(rows) // 2, MAX_TITLE_ROWS) :]
    width = _usual_width(body)
    columns = [[row[n] for row in body if n < len(row) and row[n]] for n in range(width)]
    of_values = [n for n, cells in enumerate(columns) if cells and all(map(is_value, cells))]

    def is_above_values(row: list[str]) -> bool:
        """Tells whether it has words, and no value, where further down there are only values."""
        cells = [row[n] for n in of_values if n < len(row) and row[n]]
        return bool(cells) and not any(map(is_value, cells))

    def is_title(row: list[str]) -> bool:
        first = next(filter(None, row))
        if is_value(first):
            return False
        sparse = len(row) != width or 2 * sum(map(bool, row)) <= width
        is_phrase = " " in first and not any(" " in each[0] for each in body[1:])
        return sparse or is_phrase or is_above_values(row) or first.endswith(":")

    if hints.header is not False:
        for index, row in reversed([*enumerate(rows[: MAX_TITLE_ROWS + 1])]):
            # A key that happens to be a known name does not make titles of the keys above it.
            is_own = row not in rows[:index] and all(map(is_title, rows[:index]))
            if hints.is_header(row) and is_own:
                return Layout(index, len(row), True)
    # Without a known header below it, a row is a title only if it is too short to be data.
    starts = enumerate(rows[: MAX_TITLE_ROWS + 1])
    titles = next((n for n, row in starts if 2 * len(row) > width or not is_title(row)), 0)
    first, *below = rows[titles:]
    if hints.header is not None:
        return Layout(titles, len(first) if hints.header else width, hints.header)
    if is_above_values(first):
        # In a single column, a word above numbers could also be a key such as "guest".
        return Layout(titles, len(first), True, is_doubtful=width == 1)
    return Layout(titles, width, False, is_doubtful=not _is_data(first, below))


def is_value(cell: str) -> bool:
    return bool(_VALUE.fullmatch(cell))


def _is_data(row: list[str], below: Sequence[list[str]]) -> bool:
    """Tells whether some cell is no name, but a value or a code like those below it."""
    columns = ([each[n] for each in below if n < len(each) and each[n]] for n in range(len(row)))
    return any(map(is_value, row)) or any(map(_is_code_like, row, columns))


def _is_code_like(cell: str, others: list[str]) -> bool:
    def shares_shape(varying: str) -> bool:
        return re.sub(varying, "0", cell) in {re.sub(varying, "0", each) for each in others}

    if re.search("[@:/=|]", cell):  # It is like ann@example.com, or /images/logo.png.
        return "://" in cell or shares_shape(r"[\w.-]+")
    if not re.search(r"\d", cell):
        return False
    # It is like user_7, or B00X4WHP5E.
    is_token = cell.isalnum() and len(cell) >= 8 and {*map(len, others)} == {len(cell)}
    return is_token or shares_shape(r"\d+")
