"""Rows of cells from delimited text: finds the separator, the header and where the data starts.

The layout is decided on the first lines. A later row that does not fit it is an error.
"""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from lanebench.bench.inputs.files import problem, shown
from lanebench.errors import UsageError

SAMPLE_LINES = 200
MAX_TITLE_ROWS = 20
MAX_BLANK_LINES = 100_000
MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n", "-"})

# What a column holds, narrowest first. A header is a row that breaks its columns' patterns.
NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*(e[-+]?\d+)?", re.I)
HEX = re.compile(r"(0x)?[0-9a-f]{6,}|0x[0-9a-f]+|\d+", re.I)
_QUANTITY = re.compile(r"[-+]?\.?\d.*")
_CODE = re.compile(r"[^\s\d]*\d\S*|[0-9a-f]{6,}", re.I)
_NUMBERED = re.compile(r"(col|column|field|feature)_?\d+|[CV]1")

# The comma is late because it is also a decimal mark, and the space because it is also text.
_SEPARATORS = "\t;|, "
# Rules, fences and row counts, as Markdown and database shells draw them.
_DECORATION = re.compile(r"[\s|+:,;]*+[-=][-=\s|+:,;]*+|\(\d+ rows?\)\s*|```\w*\s*")
_TOTAL = re.compile(r"((grand |sub)?totals?|sum|average|mean):?", re.I)

Row = tuple[int, list[str]]  # the line number, and the cells
IsHeader = Callable[[Sequence[str]], bool]


@dataclass(frozen=True)
class Table:
    header: list[str] | None
    first_line: int  # of the header, or else of the data
    sample: list[list[str]]  # the first cells of each column
    patterns: list[re.Pattern[str] | None]  # None for a column of free text
    rows: Iterator[Row]  # all of them, each with a cell for every column


def words(name: str) -> list[str]:
    """The words of a column's name, in lower case: 'msgSize (KiB)' gives msg, size, kib."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name).replace("µ", "u").replace("μ", "u")
    return re.findall(r"[^\W_]+", spaced.lower().replace("\u039c", "u"))


def read_table(path: Path, lines: Iterator[str], is_header: IsHeader) -> Table:
    """`is_header` recognises the column names that the caller knows."""
    numbered = _filled(path, lines)
    start = list(islice(numbered, SAMPLE_LINES))
    if start and re.match(r'\s*(\{\s*("|$)|\[\s*([\[{"\d]|$))', start[0][1]):
        raise problem(path, start[0][0], "this is JSON.", "Save it as CSV, with one entry a line.")
    declared = re.fullmatch(r'"?sep=(.)"?\s*', start[0][1], re.I) if start else None
    start = start[1:] if declared else start
    # Where most lines start with #, they are hashtags or colours, not comments.
    comments = not all(text.startswith("#") for _, text in start[len(start) // 2 :])
    body = [text for _, text in start if not (comments and _is_comment(text))]
    separator = declared[1] if declared and declared[1] in _SEPARATORS else _separator(body)
    if separator == " " and any(is_header([text.strip()]) for text in body[:MAX_TITLE_ROWS]):
        separator = "\0"
    source: Iterator[tuple[int, str]] = chain(start, numbered)
    if comments:
        source = _uncommented(path, source, separator, is_header)
    rows = _split(path, source, separator)
    sample = list(islice(rows, SAMPLE_LINES))
    if not sample:
        raise problem(path, None, "it holds no data.", "Check that it is the file that you meant.")
    header, skipped = _find_header(sample, is_header)
    data = sample[skipped:]
    if not data:
        raise problem(path, sample[-1][0], "no data follows the header.", "Add at least one row.")
    first_line, first = header or data[0]
    names = first if header else None
    width = len(first) if header else _usual_width(cells for _, cells in data)
    columns = _columns([row for row in data if row[1] != names] or data, width)
    patterns = [_pattern(column) for column in columns]
    checked = _checked(path, chain(data, rows), names, width)
    return Table(names, first_line, columns, patterns, checked)


def _filled(path: Path, lines: Iterator[str]) -> Iterator[tuple[int, str]]:
    last = 0
    for number, text in enumerate(lines, 1):
        if text.strip(' \t\n,;|"\xa0') and not _DECORATION.fullmatch(text):
            last = number
            yield number, text
        elif number - last > MAX_BLANK_LINES:
            cause = f"over {MAX_BLANK_LINES:,} blank lines start here."
            raise problem(path, last + 1, cause, "Remove them.")


def _is_comment(text: str) -> bool:
    return text.startswith("#") and not re.match(r"#(N/A|[A-Z/0]+[!?])", text)


def _uncommented(
    path: Path, lines: Iterable[tuple[int, str]], separator: str, is_header: IsHeader
) -> Iterator[tuple[int, str]]:
    """Drops comments, but keeps a header that is written as one, as numpy.savetxt does."""
    at_top = True
    for number, text in lines:
        if not _is_comment(text):
            at_top = False
            yield number, text
        elif not at_top and separator == "\0" and re.fullmatch(r"#\w+\s*", text):
            cause = f"{shown(text.strip())} could be a comment or a value."
            raise problem(path, number, cause, "Remove it, or put it in double quotes.")
        elif at_top:
            bare = text.lstrip("# ") if text[1:2] != separator or separator == " " else text
            if is_header([cell.strip() for cell in bare.split(separator)]):
                yield number, bare


def _reader(lines: Iterable[str], separator: str, strict: bool) -> Iterator[list[str]]:
    if separator == " ":
        lines = (line.strip() + "\n" for line in lines)
    # With no separator, a line is one cell: the unit separator is a character that text lacks.
    delimiter = separator.replace("\0", "\x1f")
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _usual_width(rows: Iterable[list[str]]) -> int:
    counts = Counter(map(len, rows))
    return max(counts, key=lambda width: (counts[width], width))


def _separator(lines: list[str]) -> str:
    """The one that splits most lines, and the most evenly; NUL if there is a single column."""
    best, best_score = "\0", 0
    for separator in _SEPARATORS:
        with suppress(csv.Error):
            rows = list(_reader(lines, separator, strict=False))
            split = [row for row in rows if len(row) > 1]
            if 2 * len(split) <= len(rows) or (separator == " " and best_score):
                continue
            if separator == " " and all(len(row) == 2 and row[1].isalpha() for row in split):
                continue  # "4 KiB" and "New York" are one cell each
            width = _usual_width(split)
            score = len(split) + sum(len(row) == width for row in split)
            if score > best_score:
                best, best_score = separator, score
    return best


def _split(path: Path, lines: Iterable[tuple[int, str]], separator: str) -> Iterator[Row]:
    taken: list[int] = []  # a quoted cell can span lines

    def texts() -> Iterator[str]:
        for number, text in lines:
            taken.append(number)
            # Spaces after a closing quote are harmless, and the strict parser refuses them.
            yield padding.sub('"', text) if '" ' in text and separator != " " else text

    padding = re.compile(f'" +(?={re.escape(separator)}|$)')
    try:
        for row in _reader(texts(), separator, strict=True):
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield taken[0], cells
            taken.clear()
    except csv.Error as error:
        cause = f"a quote is misplaced or never closed ({error})."
        raise problem(path, taken[0], cause, 'Close it; write "" for a quote in a cell.') from None


def _columns(rows: Sequence[Row], width: int) -> list[list[str]]:
    return [[cells[i] if i < len(cells) else "" for _, cells in rows] for i in range(width)]


def _pattern(column: Sequence[str]) -> re.Pattern[str] | None:
    cells = [cell for cell in column if cell.lower() not in MISSING]
    for pattern in (NUMBER, HEX, _CODE, _QUANTITY):
        if cells and all(map(pattern.fullmatch, cells)):
            return pattern
    return None


def _find_header(sample: list[Row], is_header: IsHeader) -> tuple[Row | None, int]:
    """The header, if any, and how many rows come before the data."""
    below = sample[min(len(sample) // 2, MAX_TITLE_ROWS) :]
    width = _usual_width(cells for _, cells in below)
    patterns = [_pattern(column) for column in _columns(below, width)]

    def is_text(cells: list[str]) -> bool:
        """Whether it has words in every column that holds numbers or codes further down."""
        if len(cells) == 1 and _CODE.fullmatch(cells[0]) and not _NUMBERED.fullmatch(cells[0]):
            return False
        typed = [
            (cell, pattern)
            for cell, pattern in zip(cells, patterns, strict=False)
            if pattern and cell.lower() not in MISSING
        ]
        return bool(typed) and not any(
            pattern.fullmatch(cell) or _QUANTITY.fullmatch(cell) or HEX.fullmatch(cell)
            for cell, pattern in typed
        )

    def is_title(cells: list[str]) -> bool:
        first = next(filter(None, cells))
        if _QUANTITY.fullmatch(first) or _CODE.fullmatch(first):
            return False
        return 2 * sum(map(bool, cells)) <= width or len(cells) != width or " " in first

    for index, (_, cells) in reversed(list(enumerate(sample[: MAX_TITLE_ROWS + 1]))):
        above = [row for _, row in sample[:index]]
        if is_header(cells) and all(
            is_title(row) or is_text(row) or row[0].endswith(":") for row in above
        ):
            return sample[index], index + 1
    for index, (_, cells) in enumerate(sample[: min(MAX_TITLE_ROWS, len(sample) - 1)]):
        # Without a header below it, a lone cell or a phrase above numbers is a title.
        filled = sum(map(bool, cells))
        lone = filled == 1 and (len(cells) < width or is_text(cells))
        # "Exported, 2025-01-31" has a label where a number belongs, and little else.
        label = 2 * filled < width and is_text(cells[:1])
        if (lone or label) and is_title(cells):
            continue
        return (sample[index], index + 1) if is_text(cells) else (None, index)
    return None, min(MAX_TITLE_ROWS, len(sample) - 1)


def _checked(
    path: Path, rows: Iterable[Row], header: list[str] | None, width: int
) -> Iterator[Row]:
    line, cells, phrases = 0, [""], None
    for line, cells in rows:
        if cells == header:
            continue
        phrases = " " in cells[0] if phrases is None else phrases
        if not phrases and width > 1 and " " in cells[0] and not any(cells[1:]):
            raise problem(path, line, f"{shown(cells[0])} is a note, not data.", "Remove it.")
        if len(cells) != width:
            if len(cells) < width or any(cells[width:]):
                raise _ragged(path, line, cells, width, header is not None)
            del cells[width:]
        yield line, cells
    if width > 1 and _TOTAL.fullmatch(cells[0]):
        raise problem(path, line, f"{shown(cells[0])} starts a summary, not data.", "Remove it.")


def _ragged(path: Path, line: int, cells: list[str], width: int, headed: bool) -> UsageError:
    others = "the header has" if headed else "most rows have"
    return problem(
        path,
        line,
        f"the row that starts {shown(cells[0])} has {len(cells)} cells, and {others} {width}.",
        "Complete or remove the row, and quote any cell that holds the separator.",
    )
