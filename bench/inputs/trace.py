"""A trace to replay: the size of each message and, optionally, when it was sent."""

import re
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import islice, pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lanebench.bench.inputs.cells import SIZE_UNITS, TIME_UNITS, decimal_mark, quantity, timestamp
from lanebench.bench.inputs.files import SHORTEN, open_bytes, problem, read_lines, shown
from lanebench.bench.inputs.table import Table, read_table, words
from lanebench.errors import UsageError
from lanebench.units import GIB, format_size

MAX_MESSAGES = 10_000_000
MAX_SIZE_BYTES = 1024 * GIB
MAX_SPAN_DAYS = 366
_SECOND_NS = 10**9
_MAX_UNITLESS_NS = 600 * _SECOND_NS
_SPREADSHEET_DAYS = range(40_000, 55_000)  # since 1900: the years 2009 to 2050

_SIZE_WORDS = {"size", "sizes", "length", "len", "bytes", "nbytes", "msgsize", "messagesize"}
_TIME_WORDS = {"time", "times", "timestamp", "ts", "t", "datetime", "date", "elapsed", "epoch"}
_TIME_WORDS |= {"arrival", "when"}
_GAP_WORDS = {"gap", "delta", "dt", "interval", "interarrival", "inter", "iat", "delay"}
_FILLER = {"message", "msg", "payload", "request", "req", "packet", "pkt", "frame", "data", "io"}
_FILLER |= {"transfer", "send", "sent", "start", "relative", "rel", "unix", "utc", "stamp"}
_FILLER |= {"in", "at", "of", "num", "n", "offset", "event"}


@dataclass(frozen=True, eq=False)
class Trace:
    sizes_bytes: NDArray[np.uint64]
    times_ns: NDArray[np.uint64] | None  # from 0, never decreasing


@dataclass(frozen=True)
class _Column:
    index: int
    role: str  # "size", "time", or "gap" for the time since the message before
    scale: int | None = None  # of the header's unit


def read_trace(path: Path) -> Trace:
    path = Path(path)
    sizes, times = array("Q"), array("Q")
    with open_bytes(path) as stream:
        table = _with_units(read_table(path, read_lines(path, stream), _is_header))
        size, time = _named_columns(path, table) if table.header else _bare_columns(path, table)
        used = [column.index for column in (size, time) if column]
        mark = decimal_mark(cell for index in used for cell in table.sample[index])
        clock = _Clock(time, mark) if time else None
        for line, cells in table.rows:
            if len(sizes) == MAX_MESSAGES:
                raise problem(path, line, f"there are over {MAX_MESSAGES:,} messages.", SHORTEN)
            try:
                sizes.append(_size_bytes(cells[size.index], size.scale, mark))
                if clock:
                    times.append(clock.advance(cells[clock.column.index]))
            except UsageError as error:
                raise problem(path, line, str(error), "") from None
    return Trace(np.frombuffer(sizes, np.uint64), np.frombuffer(times, np.uint64) if time else None)


def _with_units(table: Table) -> Table:
    """Moves a row of units, such as 'ms,KiB', from below the header into it."""
    units = [" ".join(words(column[0])) for column in table.sample]
    known = {"", *SIZE_UNITS, *TIME_UNITS}
    if not (table.header and any(units) and set(units) <= known and len(table.sample[0]) > 1):
        return table
    return replace(
        table,
        header=[f"{name} {unit}".strip() for name, unit in zip(table.header, units, strict=True)],
        sample=[column[1:] for column in table.sample],
        rows=islice(table.rows, 1, None),
    )


def _size_bytes(cell: str, scale: int | None, mark: str | None) -> int:
    # Bytes have no fractions, so the comma of a bare 1,024 marks thousands.
    if mark is None and (scale or 1) == 1 and re.fullmatch(r"[\d,]+( ?b(ytes)?)?", cell, re.I):
        mark = "."
    found = quantity(cell, mark)
    if not found or (found[1] and found[1] not in SIZE_UNITS):
        raise UsageError(f"cannot read {shown(cell)} as a size.", "Write it like 64, 4KiB or 1MB.")
    scale = SIZE_UNITS.get(found[1], scale or 1)
    if scale == 1 and found[0].denominator != 1:
        raise UsageError(
            f"{shown(cell)} is not a whole number of bytes.",
            "If it has another unit, put that in the header, like size_kib.",
        )
    size_bytes = round(found[0] * scale)
    if not 0 <= size_bytes <= MAX_SIZE_BYTES:
        limit = format_size(MAX_SIZE_BYTES)
        raise UsageError(f"the size {shown(cell)} is not from 0 to {limit}.", "Correct the row.")
    return size_bytes


class _Clock:
    """Turns a column of times into nanoseconds since the first message."""

    def __init__(self, column: _Column, mark: str | None) -> None:
        self.column, self.mark = column, mark
        self.origin_ns: int | None = None
        self.now_ns = 0
        self.form = ""
        self.scale = column.scale
        self.doubtful = column.scale is None  # until a unit or a fraction is seen

    def advance(self, cell: str) -> int:
        value_ns, form = self._read(cell)
        if form and self.form and form != self.form:
            raise UsageError(
                f"the time {shown(cell)} is {form}, and an earlier one is {self.form}.",
                "Write every time in the same way.",
            )
        self.form = form or self.form
        if self.origin_ns is None:
            self.origin_ns = value_ns
            return 0
        now_ns = value_ns + (self.now_ns if self.column.role == "gap" else -self.origin_ns)
        if now_ns < self.now_ns:
            raise UsageError(
                f"the time {shown(cell)} is earlier than the one before it.",
                "Sort the rows by time; if these are gaps between messages, name the column gap.",
            )
        if self.doubtful and now_ns > _MAX_UNITLESS_NS:
            raise UsageError(
                f"the time {shown(cell)} has no unit, and as seconds it is over ten minutes in.",
                "Put the unit in the header: time_s, time_ms, time_us or time_ns.",
            )
        if now_ns > MAX_SPAN_DAYS * 86400 * _SECOND_NS:
            cause = f"the time {shown(cell)} is over {MAX_SPAN_DAYS} days after the first."
            raise UsageError(cause, "Check its unit.")
        self.now_ns = now_ns
        return now_ns

    def _read(self, cell: str) -> tuple[int, str]:
        if ":" in cell and (stamp := timestamp(cell)):
            self.doubtful = False
            return stamp
        if not cell and self.column.role == "gap" and self.origin_ns is None:
            return 0, ""
        found = quantity(cell, self.mark or (None if "," in cell else "."))
        if not found or (found[1] and found[1] not in TIME_UNITS):
            raise UsageError(
                f"cannot read {shown(cell)} as a time.",
                "Write it like 0.25, 250ms or 2025-01-31T12:00:00.250Z.",
            )
        value, unit = found
        if unit or value.denominator != 1:
            self.doubtful = False
        if not value:
            return 0, ""
        if unit:
            form = "a number" if self.column.scale else "a number with a unit"
            return round(value * TIME_UNITS[unit]), form
        if self.scale is None:
            if self.origin_ns is None and int(value) in _SPREADSHEET_DAYS:
                raise UsageError(
                    f"the time {shown(cell)} has no unit, and could be a spreadsheet's date.",
                    "Save dates like 2025-01-31 12:00:00.250, or name the unit, like time_s.",
                )
            epoch_scale = _epoch_scale(value) if self.origin_ns is None else None
            self.scale = epoch_scale or _SECOND_NS
            self.doubtful &= epoch_scale is None
        return round(value * self.scale), "a number"


def _epoch_scale(value: int | Fraction) -> int | None:
    """The one unit, if any, in which this is a Unix time between 2001 and 2096."""
    scales = (1, 10**3, 10**6, 10**9)
    return next((scale for scale in scales if 10**18 <= value * scale < 4 * 10**18), None)


def _classify(index: int, name: str) -> _Column | None:
    """Every word must be known: 'response time' and 'size (bits)' are something else."""
    found = set(words(name))
    for role, own, allowed, units in (
        ("size", _SIZE_WORDS, _FILLER, SIZE_UNITS),
        ("gap", _GAP_WORDS, _FILLER | _TIME_WORDS, TIME_UNITS),
        ("time", _TIME_WORDS, _FILLER, TIME_UNITS),
    ):
        scales = {units[word] for word in found if word in units}
        unit_names_it = role != "gap" and any(len(word) > 1 for word in found & units.keys())
        if (found & own or unit_names_it) and found <= {*own, *allowed, *units} and len(scales) < 2:
            return _Column(index, role, min(scales, default=None))
    return None


def _is_header(cells: Sequence[str]) -> bool:
    return any(
        (column := _classify(index, name)) and column.role == "size"
        for index, name in enumerate(cells)
    )


def _named_columns(path: Path, table: Table) -> tuple[_Column, _Column | None]:
    header = table.header or []
    columns = [column for index, name in enumerate(header) if (column := _classify(index, name))]

    def only(role: str) -> _Column | None:
        found = [column for column in columns if column.role == role]
        if len(found) > 1:
            names = " and ".join(shown(header[column.index]) for column in found[:2])
            cause = f"both {names} could be the {role}."
            raise problem(path, table.first_line, cause, "Merge them, or remove or rename one.")
        return found[0] if found else None

    size, time = only("size"), only("time") or only("gap")
    if size is None:
        raise problem(
            path,
            table.first_line,
            f"no column of {shown(', '.join(header))} is named as the size.",
            "Name it size, or give its unit too, like size_kib.",
        )
    for index, name in enumerate(header if time is None else ()):
        stamped = any(map(timestamp, table.sample[index][:1]))
        if index != size.index and (stamped or _TIME_WORDS.intersection(words(name))):
            raise problem(
                path,
                table.first_line,
                f"cannot tell whether {shown(name)} is when each message was sent.",
                "If so, name it time, with its unit, like time_us; if not, remove or rename it.",
            )
    return size, time


def _bare_columns(path: Path, table: Table) -> tuple[_Column, _Column | None]:
    """With no header: sizes alone, or sizes and times where only one order makes sense."""
    used = [index for index, column in enumerate(table.sample) if any(column)]
    if len(used) == 1:
        return _Column(used[0], "size"), None
    if len(used) == 2:
        orders = [(size, time) for size, time in (used, used[::-1]) if _fits(table, size, time)]
        if len(orders) == 1:
            return _Column(orders[0][0], "size"), _Column(orders[0][1], "time")
    raise problem(
        path,
        table.first_line,
        f"cannot tell which of its {len(used)} columns holds sizes, and which rising times.",
        "Add a header, like time_us,size_bytes.",
    )


def _fits(table: Table, size: int, time: int) -> bool:
    mark = decimal_mark(table.sample[size] + table.sample[time])
    # In nanoseconds nothing is too long, so a missing unit is reported later, with its line.
    whole = all(cell.isdigit() for cell in table.sample[time])
    clock = _Clock(_Column(time, "time", 1 if whole else None), mark)
    try:
        times = [clock.advance(cell) for cell in table.sample[time]]
        sizes = [_size_bytes(cell, None, mark) for cell in table.sample[size]]
    except UsageError:
        return False
    return all(sizes) and (len(times) == 1 or any(a < b for a, b in pairwise(times)))
