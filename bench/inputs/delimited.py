"""Delimited text. Arrow parses the lines that are data, and the others are accounted for."""

import re
import string
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

from lanebench.bench.inputs.cells import Cells, Strings, joined
from lanebench.bench.inputs.files import problem
from lanebench.bench.inputs.layout import NO_SEPARATOR, find_layout, find_separator, is_value, split
from lanebench.bench.inputs.table import (
    MAX_COLUMNS,
    SAMPLE_ROWS,
    SKIPPED,
    Hints,
    Table,
    no_data,
    too_wide,
)

MAX_QUOTED_LINES = 10_000

_TOTAL = r'(?i)"?((grand |sub)?totals?|sum|average|mean):?"? *'
_OPENS_QUOTE = re.compile(r'(^|^([^#].*)?[,;\t|]) *"([^"]|"")*$')
_QUOTE = "a quote is misplaced or never closed in {}.", 'Close it; write "" for a quote in a cell.'


def open_delimited(path: Path, blocks: Iterator[Cells], hints: Hints) -> Table:
    first = next(blocks := _records(blocks))
    separator, rows, places = _first_rows(first, hints)
    if not rows:
        raise no_data(path)
    titles, width, has_header, is_doubtful = find_layout(rows, hints)
    top, line, data = rows[titles], places[titles], rows[titles + has_header :]
    if width > MAX_COLUMNS:
        raise too_wide(path)
    if not data:
        raise problem(path, line, "no data follows the header.", "Add at least one row.")
    between = re.escape(separator)
    skipped = SKIPPED | {"blank": f'[\\s"\xa0{between}]*'}
    are_codes = all(re.search(r"[\d@:/]", row[0]) for row in data if row != top)
    # Files that were joined repeat their header. Among single words, the same word is a key.
    if has_header and (width > 1 or are_codes):
        skipped["header"] = between.join(f' *"?{re.escape(name)} *"? *' for name in top)
        data = [row for row in data if row != top] or data
    # No line to skip starts with one of these. An s could start "sep=".
    harmless = "".join({*string.ascii_letters, *string.digits} - {"s", top[0][:1] * has_header})

    def read(indices: Sequence[int]) -> Iterator[list[Cells]]:
        last = first[:0]
        for lines in chain([first], blocks):
            lines = table.without(lines, (lines.places == line) & has_header, "header")
            # Patterns are slow, so they are tried only on lines that start in a telling way.
            odd = ~lines.has_at(0, harmless)
            odd[odd] = lines[odd].match("|".join(skipped.values()))
            odd |= lines.places < line
            rest = lines[odd]
            for reason, pattern in {**skipped, "title": ".*"}.items():
                rest = table.without(rest, rest.match(pattern), reason)
            if not odd.all():
                last = lines[~odd] if odd.any() else lines
                yield [last.written(text) for text in _parse(last, separator, width, indices)]
        is_total = last[-1:].match(f"{_TOTAL}{between}.*") & (width > 1)
        last[-1:].refuse(is_total, "{} is a summary, not data.", "Remove it.")

    sample = [[row[n] if n < len(row) else "" for row in data] for n in range(width)]
    table = Table(path, read, sample, top if has_header else None, line, top * is_doubtful or None)
    return table


def _first_rows(lines: Cells, hints: Hints) -> tuple[str, list[list[str]], list[int]]:
    """Returns the separator, the cells of the first rows, and the line of each row."""
    start = lines[~lines.match(f"{SKIPPED['blank']}|{SKIPPED['decoration']}")]
    comments = start.match(SKIPPED["comment"])
    end = int(comments.argmin()) + SAMPLE_ROWS if len(start) else 0
    start, comments = start[:end], comments[:end]
    separator = find_separator(start[~comments].text.to_pylist(), hints)
    rows, places, texts = [], [], start.text.to_pylist()
    for n, text in enumerate(texts):
        cells = split(text.lstrip("# ") if comments[n] else text, separator)
        # numpy.savetxt writes its header as a comment, just above the numbers.
        is_above = n == comments.argmin() - 1 and any(map(is_value, split(texts[n + 1], separator)))
        is_header = is_above and hints.header is not False and hints.is_header(cells)
        if any(cells) and (is_header or not comments[n]):
            rows.append(cells)
            places.append(int(start.places[n]))
    return separator, rows, places


def _records(blocks: Iterator[Cells]) -> Iterator[Cells]:
    """Joins the lines that a quoted cell spans."""
    for lines in blocks:
        while lines.holds('"'):
            starts, opened = np.ones(len(lines.text), bool), None
            for row in np.flatnonzero(np.asarray(pc.count_substring(lines.text, '"')) % 2).tolist():
                if opened is not None:
                    starts[opened + 1 : row + 1], opened = False, None
                elif _OPENS_QUOTE.search(lines.text[row].as_py()):
                    opened = row
            if opened is None:
                spans = pa.ListArray.from_arrays(np.flatnonzero(np.append(starts, 1)), lines.text)
                lines = Cells(pc.binary_join(spans, "\n"), lines.places[starts], lines.where)
                break
            if len(starts) - opened > MAX_QUOTED_LINES or (more := next(blocks, None)) is None:
                raise lines.error(opened, *_QUOTE)
            text = pa.concat_arrays([lines.text, more.text])
            lines = Cells(text, np.append(lines.places, more.places), lines.where)
        yield lines


def _parse(lines: Cells, separator: str, width: int, indices: Sequence[int]) -> list[Strings]:
    """Spaces around a cell are dropped, but those inside its quotes are kept."""
    text, has_quotes = lines.text, lines.holds('"')
    if separator == NO_SEPARATOR and not has_quotes:
        return [pc.utf8_trim_whitespace(text)] * len(indices)
    if separator == "::":  # Arrow takes only one character.
        text, separator = pc.replace_substring(text, "::", NO_SEPARATOR), NO_SEPARATOR
    between, quoted = re.escape(separator), '"(?:[^"]|"")*"'
    cell = f'(?:{quoted}|[^"{between}][^{between}]*|)'
    if separator == " ":
        text = pc.replace_substring_regex(pc.ascii_trim_whitespace(text), f"({cell} ) *", r"\1")
    elif has_quotes and lines.match(rf"(.*{between})?\s.*|.*\s({between}.*)?").any():
        space = rf"[^\S{between}]*"
        padded = f"{space}({quoted}|[^{between}]*?){space}({between}|$)"
        text = pc.replace_substring_regex(text, padded, r"\1\2")
    if has_quotes:
        lines.refuse(~lines.written(text).match(f"({cell}{between})*{cell}"), *_QUOTE)
    ends_empty = lines.has_at(-1, f"{separator}: ").any()
    if ends_empty and width < 100 and lines.match(f"([^{between}]*{between}){{{width},}} *").any():
        spare = f"^((?:{cell}{between}){{{width - 1}}}{cell})(?:{between} *)+$"
        text = pc.replace_substring_regex(text, spare, r"\1")  # Empty cells follow the last column.
    names, data = [str(index) for index in range(width)], joined(text)
    wanted = {names[index]: "string" for index in indices}
    try:
        found = read_csv(
            pa.BufferReader(data),
            ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
            ParseOptions(delimiter=separator, newlines_in_values=True, ignore_empty_lines=False),
            ConvertOptions(column_types=wanted, include_columns=[*wanted]),
        )
    except pa.ArrowInvalid as error:
        if not (ragged := re.search(r"Row #(\d+): Expected \d+ columns, got (\d+)", str(error))):
            raise
        cause = f"the row {{}} has {ragged[2]} cells, and the table has {width}."
        remedy = "Complete or remove the row, and quote any cell that holds the separator."
        raise lines.error(int(ragged[1]) - 1, cause, remedy) from None
    columns = [found[names[index]].combine_chunks() for index in indices]
    return columns if has_quotes else [pc.utf8_trim_whitespace(each) for each in columns]
