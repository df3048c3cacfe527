"""What the name of a trace's column says about its role and its unit."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from lanebench.bench.inputs.table import plain, words
from lanebench.units import BYTES, NANOSECONDS

SIZE, REPLY, TIME, GAP, SERVER = "size", "reply", "time", "gap", "server time"
COUNT, CONNECTION, BLOCKS = "count", "connection", "blocks"
#: The user gives this in place of a column, to say that the trace has none for that role.
NONE = "none"


class _Naming(NamedTuple):
    """A name fits if it has a word from each of `needs`, and otherwise only words that `allows`
    has and at most one unit."""

    role: str
    needs: Sequence[Collection[str]]
    allows: Collection[str] = ()
    units: Mapping[str, int] = {}


_TIME_WORDS = {"time", "times", "timestamp", "ts", "t", "datetime", "date", "elapsed", "epoch"}
_TIME_WORDS |= {"arrival", "arrived", "when"}
_GAP_WORDS = {"gap", "delta", "dt", "interval", "interarrival", "inter", "iat", "delay"}
_FILLER = {"message", "msg", "payload", "request", "req", "packet", "pkt", "frame", "data", "io"}
_FILLER |= {"transfer", "send", "sent", "start", "relative", "rel", "unix", "utc", "stamp"}
_FILLER |= {"in", "at", "of", "num", "n", "offset", "event"}
# In a name, a lone t is the time, and a lone m could be minutes or milliseconds.
_SIZE_UNITS = {unit: scale for unit, scale in BYTES.items() if unit not in ("", "t")}
_TIME_UNITS = {unit: scale for unit, scale in NANOSECONDS.items() if unit not in ("", "m")}
_SIZE_WORDS = {"size", "sizes", "length", "len", "nbytes", "msgsize", "messagesize"}
_SIZE_WORDS |= {unit for unit in _SIZE_UNITS if unit[1:]}
_LONG_TIME_UNITS = {unit for unit in _TIME_UNITS if unit[1:]}
_REPLY_WORDS = {"reply", "response", "resp", "rsp"}
_TOKENS = {"tokens", "token", "toks"}
_COUNT_WORDS = {"count", "counts", "cnt", "repeat", "repeats", "repetitions", "occurrences"}
_NAMINGS = (
    _Naming(SIZE, [_SIZE_WORDS], _FILLER, _SIZE_UNITS),
    _Naming(SIZE, [_TOKENS], {"input", "prompt", "context", "prefill", "request", "num", "n"}),
    _Naming(REPLY, [_REPLY_WORDS, _SIZE_WORDS], _FILLER, _SIZE_UNITS),
    _Naming(
        REPLY, [{"output", "generated", "completion", "decode", *_REPLY_WORDS}, _TOKENS], _FILLER
    ),
    _Naming(GAP, [_GAP_WORDS], _FILLER | _TIME_WORDS, _TIME_UNITS),
    _Naming(TIME, [_TIME_WORDS | _LONG_TIME_UNITS], _FILLER, _TIME_UNITS),
    _Naming(
        SERVER,
        [{"server", "service", "serve", "processing", "work"}, {"time", "duration", *_TIME_UNITS}],
        {"in"},
        _TIME_UNITS,
    ),
    # A packet_count or a frame_count may describe one message, so it is only asked about.
    _Naming(COUNT, [_COUNT_WORDS], {"op", "ops", "operation", "request", "req", "num", "n"}),
    _Naming(CONNECTION, [{"connection", "conn"}], {"id"}),
    _Naming(BLOCKS, [{"hash", "block"}, {"ids", "hashes"}]),
)
_UNITS = {naming.role: naming.units for naming in _NAMINGS if naming.units}
_MAYBE_COUNT = re.compile(
    r"\b(\w*(?<!ac)(?<!dis)counts?|\w*cnt|repe[at]\w*|reps|occur\w*|freq\w*|multipl\w*|weight"
    r"|hits|qty|quantity|copies|times)\b"
    r"|^(n|nr|num|number|total)?( ?of)? ?(ops|operations|calls|req(uest)?s|messages|msgs|accesses)$"
    r"|^(n|num)$"
)


def classify(name: str) -> tuple[str, int | None] | None:
    """Returns the role and the scale. Every word must be known: 'response time' is no time."""
    found = set(words(name))
    for role, needs, allows, units in () if in_bits(name) else _NAMINGS:
        scales = {units[word] for word in found if word in units}
        unknown = found.difference(*needs, allows, units)
        if all(map(found.intersection, needs)) and not unknown and len(scales) < 2:
            return role, min(scales, default=None)
    return None


def scale_of(name: str, role: str) -> int | None:
    """A name that is unknown as a whole can still end with its unit, as issued_ms does."""
    if (known := classify(name)) and known[0] == role:
        return known[1]
    return _UNITS.get(role, {}).get("".join(words(name)[1:][-1:]))


def in_bits(name: str) -> bool:
    return bool(re.search(r"(\b|_)([KMGT]i?b|(?i:[kmg]?bits))\b", name))


def in_tokens(name: str) -> bool:
    return bool(_TOKENS.intersection(words(name)))


def is_unit(cell: str) -> bool:
    return " ".join(words(cell)) in _SIZE_UNITS | _TIME_UNITS


def may_be_time(name: str) -> bool:
    return bool(_TIME_WORDS.intersection(words(name)))


def may_be_count(name: str) -> bool:
    return bool(_MAYBE_COUNT.search(" ".join(words(name))))


def is_header(cells: Sequence[str], chosen: Iterable[str]) -> bool:
    """Tells whether a row names a column of sizes, or one of those that the user has chosen."""
    known = {plain(name) for name in chosen if not name.isdecimal()} - {NONE} | {"inputlength"}
    roles = [found[0] for found in map(classify, cells) if found]
    return SIZE in roles or any(plain(cell) in known for cell in cells)
