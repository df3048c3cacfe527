"""Sizes, times and counts, as people type and read them."""

import re
from collections.abc import Mapping
from fractions import Fraction

from lanebench.errors import UsageError

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30

_QUANTITY = re.compile(
    r"((?:[1-9]\d{0,2}(?:,\d{3}){1,6}|\d{1,20})(?:\.\d{0,20})?|\.\d{1,20})"
    r"([eE][+-]?\d{1,2})?\s*([^\d\s]*)"
)
BYTES = {"": 1, "b": 1, "byte": 1, "bytes": 1}
for _power, _prefix in enumerate(("kilo", "mega", "giga", "tera"), 1):
    # A bare K or M is binary, as in perftest and fio.
    BYTES |= {_prefix[0] + end: 1024**_power for end in ("", "i", "ib", "ibyte", "ibytes")}
    BYTES |= {_prefix[0] + end: 1000**_power for end in ("b", "byte", "bytes")}
    BYTES[_prefix + "bytes"] = 1000**_power
NANOSECONDS = {
    unit: scale
    for scale, units in {
        1: "ns nsec nanos nanoseconds",
        10**3: "us µs μs usec micros microseconds",
        10**6: "ms msec millis milliseconds",
        10**9: "s sec secs second seconds",
        60 * 10**9: "m min minutes",
        3600 * 10**9: "h hours",
    }.items()
    for unit in units.split()
} | {"": 10**9}
_COUNTS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "b": 10**9}
_PER_SECOND = re.compile(r"\s*(/s|/sec|ps)$", re.I)
_BITS = re.compile(r"(?i:bits?)$|b$")
_BITS_OR_BYTES = "Write it like 100Gb/s for bits, or 12.5GB/s for bytes."


def _quantity(text: object, units: Mapping[str, int], kind: str, examples: str) -> Fraction:
    match = _QUANTITY.fullmatch(str(text).strip().replace("_", ""))
    if not match or not (scale := units.get(match[3].lower())):
        raise UsageError(f"cannot read {str(text)!r} as {kind}.", f"Write it like {examples}.")
    if scale > 1 and re.fullmatch(r"\d+,\d+", match[1]):
        cause = f"in {str(text)!r}, the comma could mark thousands or decimals."
        raise UsageError(cause, "Leave it out, or write decimals like 1.5.")
    return Fraction(match[1].replace(",", "") + (match[2] or "")) * scale


def _whole(text: object, value: Fraction) -> int:
    if value.denominator != 1:
        raise UsageError(f"{str(text)!r} is not a whole number.", f"Write {round(value)}.")
    return int(value)


def parse_size(text: object) -> int:
    """Bytes. KiB and MiB are binary; kB and MB are decimal; 4kb is bytes, and 4Kb is refused."""
    if re.search(r"[KMGT]i?b$|(?i:bits?)$", str(text).strip()):
        cause = f"{str(text)!r} is written as bits, and a size is in bytes."
        raise UsageError(cause, "Write bytes with a capital B, like 4KiB or 1MB.")
    return _whole(text, _quantity(text, BYTES, "a size", "64, 4KiB or 1MB"))


def parse_time(text: object) -> float:
    """Seconds, which is also the unit of a bare number."""
    return float(_quantity(text, NANOSECONDS, "a time", "10us, 200ms or 2s") / 10**9)


def parse_count(text: object) -> int:
    """A whole number, with an optional decimal k, M or G."""
    return _whole(text, _quantity(text, _COUNTS, "a count", "500, 10k or 1M"))


def parse_rate(text: object) -> float:
    """Requests a second, with an optional decimal k, M or G."""
    units = {unit + per: _COUNTS[unit] for unit in _COUNTS for per in ("", "/s", "/sec")}
    return float(_quantity(text, units, "a rate", "0.5, 10k or 2.5M/s"))


def parse_bytes_per_s(text: object) -> float:
    """Bytes a second, for a name that says so: any size is bytes, and 1.3Gb/s is still bits."""
    written = str(text).strip()
    if re.search(r"[mgt]b/(?i:s|sec)$|BPS$", written):
        raise UsageError(f"the bandwidth {written!r} could be in bits or in bytes.", _BITS_OR_BYTES)
    amount = _PER_SECOND.sub("", written)
    in_bits = _BITS.search(amount) and not re.search(r"[\d\s]([kmgt]?b|[kmgt]ib(/s)?)$", written)
    try:
        value = _quantity(_BITS.sub("B", amount), BYTES, "", "")
    except UsageError:
        raise UsageError(f"cannot read {written!r} as a bandwidth.", _BITS_OR_BYTES) from None
    return float(value / 8 if in_bits else value)


def parse_bandwidth(text: object) -> float:
    """Bytes a second, from 100Gb/s, 100Gbps or 12.5GB/s. A link's 100G or 100gb is refused."""
    written, value = str(text).strip(), parse_bytes_per_s(text)
    amount = _PER_SECOND.sub("", written)
    bare = amount[-1].isdigit() and value < 10**6
    if bare or re.search(r"[\d\s]((?i:[kmgt]i?)|[kmgt]i?b(?![/pP]))(?i:/s|/sec|ps)?$", written):
        raise UsageError(f"the bandwidth {written!r} says neither bits nor bytes.", _BITS_OR_BYTES)
    if value < 1:
        cause = f"the bandwidth {written!r} is too low to move anything."
        raise UsageError(cause, _BITS_OR_BYTES)
    return value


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


def format_link_rate(bytes_per_s: float) -> str:
    """In bytes, and in the bits by which links are sold."""
    return f"{format_bandwidth(bytes_per_s)} ({format_gigabits(bytes_per_s)} Gb/s)"


def format_gigabits(bytes_per_s: float) -> str:
    return format_rounded(bytes_per_s * 8 / 1e9)


def format_time(time_ns: float) -> str:
    return _scaled(time_ns, 1000, ("ns", "µs", "ms", "s"))


def format_count(count: float) -> str:
    return _scaled(count, 1000, ("", "k", "M", "G"))


def format_rounded(number: float) -> str:
    """Three digits, written out: 14,200."""
    return f"{float(f'{number:.3g}'):,.12g}"


def format_bandwidth(bytes_per_s: float) -> str:
    return _scaled(bytes_per_s, 1000, ("B/s", "kB/s", "MB/s", "GB/s", "TB/s"))


def printable(text: str) -> str:
    """Text from a file, a user or a peer, without what a terminal would obey."""
    return "".join(each if each.isprintable() or each == "\n" else "?" for each in text)
