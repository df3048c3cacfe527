"""Exact sizes and times from the cells of a trace, in the ways that locales write them."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from fractions import Fraction

from lanebench.bench.inputs.files import shown
from lanebench.errors import UsageError
from lanebench.units import parse_size

SIZE_UNITS = {
    unit: parse_size("1" + unit)
    for unit in ("b", "byte", "bytes", "k", "kb", "kib", "m", "mb", "mib", "g", "gb", "gib")
} | {"kbytes": 1000, "kilobytes": 1000, "mbytes": 10**6, "megabytes": 10**6}
TIME_UNITS = {
    unit: scale
    for scale, units in {
        1: "ns nsec nanos nanoseconds",
        10**3: "us µs μs usec micros microseconds",
        10**6: "ms msec millis milliseconds",
        10**9: "s sec secs second seconds",
        60 * 10**9: "min minutes",
        3600 * 10**9: "h hours",
    }.items()
    for unit in units.split()
}

_QUANTITY = re.compile(r"\+?(-?[.,]?[0-9][0-9.,_'\u2019\s]{0,40})(e[-+]?[0-9]{1,2})?\s*([^\W\d]*)")
_GROUPED = re.compile(r"(-?[1-9]\d{0,2}([.,_'\u2019\s])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,](\d+))?")
_PLAIN = re.compile(r"-?\d*[.,]?\d*")
_DECIMAL = re.compile(r"(?<![\d.,])(?:0([.,])\d+|\d+([.,])(?:\d{1,2}|\d{4,}))(?![\d.,])")
_STAMP = re.compile(
    r"(?:(\d{4})[-/](\d\d)[-/](\d\d)[t ]+)?(\d\d?):(\d\d):(\d\d)(?:[.,](\d{1,12}))?"
    r" ?(z|utc|gmt|[-+]\d\d(?::?\d\d)?)?",
    re.ASCII,
)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark, if some cell shows it beyond doubt and none shows the other."""
    marks = {match[1] or match[2] for cell in cells if (match := _DECIMAL.search(cell))}
    return marks.pop() if len(marks) == 1 else None


def quantity(cell: str, mark: str | None) -> tuple[int | Fraction, str] | None:
    """The number and its unit. With no known decimal mark, 1,024 and 1.024 are refused."""
    if cell.isascii() and cell.isdigit() and len(cell) < 30:
        return int(cell), ""
    if not (match := _QUANTITY.fullmatch(cell.lower())):
        return None
    digits = match[1].strip()
    grouped = None if match[2] else _GROUPED.fullmatch(digits)
    if grouped and grouped[2] in ".," and _PLAIN.fullmatch(digits):
        if mark is None:
            raise UsageError(
                f"in {shown(cell)}, {grouped[2]!r} could mark thousands or decimals.",
                "Write numbers without separators of thousands, and decimals like 1.5.",
            )
        grouped = None if grouped[2] == mark else grouped
    if grouped:
        digits = f"{grouped[1].replace(grouped[2], '')}.{grouped[3] or 0}"
    elif not _PLAIN.fullmatch(digits):
        return None
    return Fraction(digits.replace(",", ".") + (match[2] or "")), match[3]


def timestamp(cell: str) -> tuple[int, str] | None:
    """Nanoseconds, which datetime would cut to microseconds, and the form that was used."""
    if not (match := _STAMP.fullmatch(cell.lower())):
        return None
    year, month, day, hour, minute, second, fraction, zone = match.groups()
    date = f"{year}-{month}-{day}" if year else "1970-01-01"
    offset = zone if zone and zone[0] in "+-" else "Z"
    try:
        moment = datetime.fromisoformat(f"{date}T{hour:0>2}:{minute}:{second}{offset}")
    except ValueError:
        return None
    seconds = (moment - _EPOCH) // timedelta(seconds=1)
    form = ("a date and time" if year else "a time of day") + (" with a zone" if zone else "")
    return seconds * 10**9 + int((fraction or "").ljust(9, "0")[:9]), form
