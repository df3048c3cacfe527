"""Exact sizes, counts and times from columns of text, in the ways that locales write them."""

import math
import re
from bisect import bisect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lanebench.bench.inputs.cells import Cells
from lanebench.errors import UsageError
from lanebench.units import GIB, parse_count, parse_size, parse_time

MAX_AMOUNT = 1024 * GIB
MAX_SPAN_DAYS = 366
MAX_DURATION_S = 30
_SECOND_NS = 10**9

_GROUP_MARKS = ".,_'\u2019 \xa0\u202f"
_SHOWS_MARK = {
    ".": r"(?<![\d.,])(0\.\d+|\d+\.(\d\d?|\d{4,})|\d{4,}\.\d+)(?![\d.,])|\d,\d{3}[.,]\d",
    ",": r"(?<![\d.,])(0,\d+|\d+,(\d\d?|\d{4,})|\d{4,},\d+)(?![\d.,])|\d\.\d{3}[.,]\d",
}
_WHOLE = re.compile(r"\d{1,20}")
_TO_ISO = {
    r"^(\d\d?:)": r"1970-01-01 \1",
    r"^(\d{4})/(\d\d)/": r"\1-\2-",
    r"(t|  +)(\d)": r" \2",
    r"([T ])(\d:)": r" 0\2",
    r",": ".",
    r"(\.\d{9})\d+": r"\1",
    r"( Z| ?z| ?UTC| ?GMT)$": "Z",
    r" ([-+][\d:]+)$": r"\1",
}
_LIKE_TIME = "Write every time in one way, like 0.25, 250ms or 2025-01-31T12:00:00.250Z."
_GIVE_UNIT = (
    "Give --time-unit s, ms, us or ns (100ns for Windows' ticks), "
    "or put the unit in the column's name, like time_ms."
)
_KINDS: dict[str, tuple[Callable[[str], int], str]] = {
    "size": (parse_size, "Write bytes, not bits, like 64, 4KiB or 1MB."),
    "count": (parse_count, "Write it like 1 or 500, or choose another column."),
    "time": (lambda text: round(parse_time(text) * _SECOND_NS), _LIKE_TIME),
}


def decimal_mark(cells: Iterable[str]) -> str | None:
    """Returns the decimal mark, if some cell shows it beyond doubt and none shows the other."""
    text = "\n".join(cell for cell in cells if ":" not in cell)
    marks = [mark for mark, sign in _SHOWS_MARK.items() if re.search(sign, text)]
    return marks[0] if len(marks) == 1 else None


@dataclass(frozen=True)
class _Numbers:
    values: NDArray[np.int64]  # in the base unit, rounded
    written: NDArray[np.float64]
    scales: NDArray[np.int64]
    has_unit: NDArray[np.bool_]


def _cast(cells: Cells, text: Any, kind: Any, cause: str, remedy: str) -> Any:
    def fails(rows: int) -> bool:
        try:
            text[: rows + 1].cast(kind)
        except pa.ArrowInvalid:
            return True
        return False

    try:
        return text.cast(kind)
    except pa.ArrowInvalid:
        raise cells.error(bisect(range(len(text)), False, key=fails), cause, remedy) from None


def _numbers(cells: Cells, scale: int, mark: str | None, kind: str, near: float = 0) -> _Numbers:
    """Values that lie `near` a number beyond 64 bits wrap around, so their differences hold."""
    parse, why = _KINDS[kind][0], (f"cannot read {{}} as a {kind}.", _KINDS[kind][1])
    text, point = cells.text, mark or "."
    scales, has_unit = np.full(len(text), scale), np.zeros(len(text), bool)
    # 1.024 seconds is plain, and 1.024 bytes may be 1024.
    sure = mark == "." or (not mark and kind == "time")
    digits = pc.replace_substring(text, ".", "") if sure and cells.holds(".") else text
    if not (plain := pc.all(pc.ascii_is_decimal(digits)).as_py()):
        ends = pc.utf8_ltrim(text, f"0123456789eE+-{_GROUP_MARKS}").dictionary_encode()
        units, codes, known = ends.dictionary.to_pylist(), np.asarray(ends.indices), []
        for code, unit in enumerate(units):
            try:
                known.append(parse(f"1{unit}") if unit else scale)
            except UsageError:
                cells.refuse(codes == code, *why)
        scales, has_unit = np.array(known)[codes], np.array([*map(bool, units)])[codes]
        bare = cells.written(text := pc.utf8_rtrim(text, "".join(units) + " \xa0\u202f"))
        if not mark:
            doubt = bare.match(r"[1-9]\d{0,2},\d{3}") & ((scales > 1) | sure)
            cells.refuse(
                doubt | (bare.match(r"[1-9]\d{0,2}\.\d{3}") & (not sure)),
                "in {}, the mark could be for thousands or for decimals.",
                "Write numbers without separators of thousands, and decimals like 1.5.",
            )
        groups = _GROUP_MARKS.replace(point, "")
        form = rf"[-+]?(\d*|[1-9]\d{{0,2}}([{groups}]\d{{3}})+)([{point}]\d*)?([eE][-+]?\d\d?)?"
        cells.refuse(~bare.match(form), *why)
        for old in bare.holds(groups + point.strip(".")):
            text = pc.replace_substring(text, old, "." if old == point else "")
    written = np.asarray(_cast(cells, text, "float64", *why))
    values = written * scales
    fits = abs(values - near) < (4e18 if near else 9e18)
    cells.refuse(~fits, "{} is too large.", "Check it, and its unit.")
    if abs(values).max() < 2**50:
        return _Numbers(np.rint(values).astype(np.int64), written, scales, has_unit)
    # A float cannot hold a Unix time to the nanosecond.
    if plain and (shifted := _without_point(text, digits, scale)) is not None:
        return _Numbers(shifted, written, scales, has_unit)
    exact = text.cast(pa.decimal128(32, 12), safe=False)
    whole = exact.cast("int64", safe=False)
    rest = np.rint(np.asarray(pc.subtract(exact, whole).cast("float64")) * scales)
    return _Numbers(np.asarray(whole) * scales + rest.astype(np.int64), written, scales, has_unit)


def _without_point(text: Any, digits: Any, scale: int) -> NDArray[np.int64] | None:
    """Returns exact values faster than decimals do, if every last digit is whole base units."""
    lengths, points = np.asarray(pc.binary_length(digits)), np.asarray(pc.find_substring(text, "."))
    decimals = np.where(points < 0, 0, lengths - points)
    if lengths.max() > 19 or scale % 10 ** (most := int(decimals.max())):
        return None
    factors = np.array([scale // 10**count for count in range(most + 1)], np.uint64)
    return np.asarray(np.asarray(digits.cast("uint64")) * factors[decimals]).view(np.int64)


def amounts(cells: Cells, kind: str, scale: float | None, mark: str | None) -> NDArray[np.int64]:
    """Reads sizes in bytes, or counts."""
    found = _numbers(cells, int(scale or 1), mark, kind)
    remedy = "If it has a unit, put that in the header, like size_kib; else rename the column."
    fractions = (found.scales == 1) & (found.written != found.values)
    cells.refuse(fractions, f"{{}} is not a whole {kind}.", remedy)
    cause = f"the {kind} {{}} is not from 0 to {MAX_AMOUNT:,}."
    cells.refuse((found.values < 0) | (found.values > MAX_AMOUNT), cause, "Correct the row.")
    return found.values


def _times(cells: Cells, unit_ns: float | None, mark: str | None, near: float = 0) -> _Numbers:
    """A unit that is no whole number of nanoseconds is rounded up, and the caller corrects that."""
    found = _numbers(cells, math.ceil(unit_ns or 1), mark, "time", near)
    if not unit_ns:  # Only zero is the same in every unit.
        cells.refuse(~found.has_unit & (found.written != 0), "the time {} has no unit.", _GIVE_UNIT)
    return found


def durations_ns(cells: Cells, unit_ns: float | None, mark: str | None) -> NDArray[np.int64]:
    found = _times(cells, unit_ns, mark)
    correction = np.where(found.has_unit, 1, unit_ns / math.ceil(unit_ns) if unit_ns else 1)
    values = np.asarray(np.rint(found.values * correction), np.int64)
    cause = f"the server time {{}} is not from 0 to {MAX_DURATION_S} s."
    remedy = "Check its unit, or leave server times out with --server-time-column none."
    cells.refuse((values < 0) | (values > MAX_DURATION_S * _SECOND_NS), cause, remedy)
    return values


class Clock:
    """Turns a column of times, or of gaps, into nanoseconds, and checks their order and span."""

    def __init__(
        self,
        sample: Sequence[str],
        gaps: bool,
        unit_ns: float | None,
        mark: str | None,
        whole: bool,
    ) -> None:
        """`whole` says that the unit is that of a known format, which writes no fractions."""
        self._gaps, self._unit_ns, self._mark, self._whole = gaps, unit_ns, mark, whole
        self._last_ns: int | None = None
        self._span_ns = 0.0
        self._stamped = ":" in sample[0]
        self._fixes = {}
        for old, new in _TO_ISO.items() if self._stamped else ():
            if sample != (sample := [re.sub(old, new, cell) for cell in sample]):
                self._fixes[old] = new
        self._zone = "UTC" if re.search(r":.*(Z|[-+][\d:]+)$", sample[0]) else None
        # Windows' ticks, for one, are beyond 64 bits once they are nanoseconds.
        first = float(sample[0]) if _WHOLE.fullmatch(sample[0]) and not gaps else 0
        self._near = first * math.ceil(unit_ns or 1) if first >= 1e15 else 0

    def read_ns(self, cells: Cells, repeats: NDArray[np.int64]) -> NDArray[np.int64]:
        values = self._read(cells)
        before = values[0] if self._last_ns is None else self._last_ns
        gaps = values if self._gaps else np.diff(values, prepend=before)
        cells.refuse(
            gaps < 0,
            "the time {} is earlier than the one before it.",
            "Sort the rows by time; if these are gaps between messages, name the column gap.",
        )
        spans = self._span_ns + np.cumsum(gaps * np.float64(repeats if self._gaps else 1))
        spans -= gaps[0] if self._last_ns is None else 0
        cause = f"the time {{}} is over {MAX_SPAN_DAYS} days after the first."
        cells.refuse(
            spans > MAX_SPAN_DAYS * 86400 * _SECOND_NS, cause, "Check its unit (--time-unit)."
        )
        self._last_ns, self._span_ns = int(values[-1]), spans[-1]
        return values

    def from_start(self, values: NDArray[np.uint64]) -> NDArray[np.uint64]:
        """Turns all that `read_ns` gave into times from the first, in place."""
        if self._gaps:
            np.cumsum(values, out=values)
        values -= values[0]
        if self._unit_ns and self._unit_ns % 1 and not self._stamped:
            values[:] = np.rint(values * (self._unit_ns / math.ceil(self._unit_ns)))
        return values

    def _read(self, cells: Cells) -> NDArray[np.int64]:
        why, text = ("cannot read {} as a time.", _LIKE_TIME), cells.text
        if self._stamped:
            for old, new in self._fixes.items():
                text = pc.replace_substring_regex(text, old, new)
            stamps = _cast(cells, text, pa.timestamp("ns", self._zone), *why)
            return np.asarray(stamps.cast("int64"))
        if self._gaps and self._last_ns is None and not text[0].as_py():
            cells = cells.written(pa.concat_arrays([pa.array(["0"]), text[1:]]))
        found = _times(cells, self._unit_ns, self._mark, self._near)
        if self._whole:
            cause = "the time {} has no unit, and is not whole milliseconds like Mooncake's."
            cells.refuse(~found.has_unit & (found.written % 1 != 0), cause, _GIVE_UNIT)
        return found.values
