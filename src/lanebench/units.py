"""Sizes, times and counts, as people type and read them."""

import re
from collections.abc import Mapping
from fractions import Fraction

from lanebench.errors import UsageError

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30

_QUANTITY = re.compile(r"(\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})(e[+-]?\d{1,2})?\s*([^\d\s]*)")
_BYTES = {"": 1, "b": 1, "byte": 1, "bytes": 1}
for _power, _prefix in enumerate("kmgt", 1):
    # A bare K or M is binary, as in perftest and fio.
    _BYTES |= dict.fromkeys((_prefix, _prefix + "i", _prefix + "ib"), 1024**_power)
    _BYTES[_prefix + "b"] = 1000**_power
_NANOSECONDS = {"ns": 1, "us": 10**3, "µs": 10**3, "μs": 10**3, "ms": 10**6, "s": 10**9}
_NANOSECONDS |= {"": 10**9, "m": 60 * 10**9, "min": 60 * 10**9, "h": 3600 * 10**9}
_COUNTS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "b": 10**9}


def _quantity(text: object, units: Mapping[str, int], kind: str, examples: str) -> Fraction:
    match = _QUANTITY.fullmatch(str(text).strip().lower().replace("_", ""))
    if not match or match[3] not in units:
        raise UsageError(f"cannot read {str(text)!r} as {kind}.", f"Write it like {examples}.")
    return Fraction(match[1] + (match[2] or "")) * units[match[3]]


def _whole(text: object, value: Fraction) -> int:
    if value.denominator != 1:
        raise UsageError(f"{str(text)!r} is not a whole number.", f"Write {round(value)}.")
    return int(value)


def parse_size(text: object) -> int:
    """Bytes. KiB and MiB are binary; kB and MB are decimal."""
    return _whole(text, _quantity(text, _BYTES, "a size", "64, 4KiB or 1MB"))


def parse_time(text: object) -> float:
    """Seconds, which is also the unit of a bare number."""
    return float(_quantity(text, _NANOSECONDS, "a time", "10us, 200ms or 2s") / 10**9)


def parse_count(text: object) -> int:
    """A whole number, with an optional decimal k, M or G."""
    return _whole(text, _quantity(text, _COUNTS, "a count", "500, 10k or 1M"))


def _scaled(value: float, step: int, units: tuple[str, ...]) -> str:
    index = 0
    while abs(value) >= 999.5 and index < len(units) - 1:
        value, index = value / step, index + 1
    digits = f"{value:.0f}" if abs(value) >= 999.5 else f"{value:.3g}"
    return f"{digits} {units[index]}".rstrip()


def format_size(size_bytes: float) -> str:
    if size_bytes < KIB:
        return f"{size_bytes:.0f} B"
    return _scaled(size_bytes, 1024, ("B", "KiB", "MiB", "GiB", "TiB"))


def format_time(time_ns: float) -> str:
    return _scaled(time_ns, 1000, ("ns", "µs", "ms", "s"))


def format_count(count: float) -> str:
    return _scaled(count, 1000, ("", "k", "M", "G"))


def format_bandwidth(bytes_per_s: float) -> str:
    return _scaled(bytes_per_s, 1000, ("B/s", "kB/s", "MB/s", "GB/s", "TB/s"))


def printable(text: str) -> str:
    """Text from a file, a user or a peer, without what a terminal would obey."""
    return "".join(each if each.isprintable() or each == "\n" else "?" for each in text)
