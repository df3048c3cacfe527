"""Decides which column of a trace means what, and in which unit: as the user says, or by name."""

import re
import shlex
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from lanebench.bench.inputs import trace_names as naming
from lanebench.bench.inputs.files import shown
from lanebench.bench.inputs.table import Table, words
from lanebench.bench.inputs.trace_names import (
    BLOCKS,
    CONNECTION,
    COUNT,
    GAP,
    NONE,
    REPLY,
    SERVER,
    SIZE,
    TIME,
)

#: The seconds of a Unix time from 2001 to 2039. No other unit brings such a time into this range.
_UNIX_S = (1e9, 2.2e9)
_BARE_NUMBER = re.compile(r"\d{1,20}([.,]\d*)?([eE][-+]?\d\d?)?")
_STAMP = re.compile(r"([\d/-]{10}[T ]+)?\d\d?:\d\d:\d\d([.,]\d+)? ?\S{0,6}")
#: Mooncake's traces have these fields. Its lengths count tokens, and its times milliseconds.
_MOONCAKE = {"timestamp", "input_length", "output_length", "hash_ids"}
_LENGTHS = {"input_length": "input_tokens", "output_length": "output_tokens"}


@dataclass(frozen=True)
class Reading:
    """What the user said about a trace."""

    #: For each role, a column's name or its number from 1.
    columns: Mapping[str, str] = field(default_factory=dict)
    time_unit_ns: float | None = None
    bytes_per_unit: int | None = None
    #: The tokens in a block, if the trace is wanted in tokens and not in bytes.
    block_tokens: int | None = None
    #: Whether the first row is a header.
    header: bool | None = None
    #: For captured traffic: the port or endpoint to keep, and how to take doubtful turns.
    port: int | None = None
    endpoint: str | None = None
    turns: str | None = None


@dataclass(frozen=True)
class Column:
    index: int
    #: The bytes or nanoseconds that a bare 1 stands for, if anything says so.
    scale: float | None = None
    in_tokens: bool = False
    #: The scale is that of a known format, which writes only whole numbers.
    is_whole: bool = False


def take_units_row(table: Table) -> list[str]:
    """Returns a row of units below the header, such as 'ms,KiB', and takes it from the sample."""
    if not (table.header and table.is_delimited and table.sample[0][1:]):
        return []
    units = [column[0] for column in table.sample]
    if not all(map(naming.is_unit, filter(words, units))):
        return []
    table.sample = [column[1:] for column in table.sample]
    return units


def find_columns(table: Table, units: list[str], asked: Reading) -> dict[str, Column]:
    """Returns the column of each role that the trace has."""
    keys = ["_".join(words(name)) for name in table.header or [""] * table.width]
    names = [*(table.header or keys)]
    if _LENGTHS.keys() <= {*keys}:
        names = [_LENGTHS.get(key, name) for key, name in zip(keys, names, strict=True)]
    for index, unit in enumerate(units):
        names[index] += f" {unit}"
    roles = _chosen(table, names, asked)
    settled = {*asked.columns, *[GAP] * (TIME in asked.columns)}
    settled |= {REPLY, SERVER, CONNECTION} if asked.block_tokens else {BLOCKS}
    roles |= _named(table, names, settled, [each.index for each in roles.values()])
    taken = {each.index for each in roles.values()}
    left = [n for n in range(table.width) if n not in taken and (names[n] or any(table.sample[n]))]
    if SIZE not in roles:
        if table.header or len(left) != 1:
            unit = "tokens" if asked.block_tokens else "bytes"
            remedy = table.how_to_choose(_flag(SIZE)) + " Choose any times with --time-column."
            raise table.error(f"no column is named as the size in {unit}.", remedy)
        roles[SIZE] = Column(left.pop())
    _ask_about(table, names, left, settled | roles.keys())
    if not roles.keys() & {REPLY, SERVER}:  # Then nothing shows that a connection waits.
        roles.pop(CONNECTION, None)
    _scale_sizes(table, roles, asked)
    _scale_times(table, roles, asked.time_unit_ns)
    time = roles.get(TIME)
    if time and not time.scale and keys[time.index] == "timestamp" and _MOONCAKE.issubset(keys):
        roles[TIME] = replace(time, scale=1e6, is_whole=True)
    return roles


def _flag(role: str) -> str:
    return f"--{(TIME if role == GAP else role).replace(' ', '-')}-column"


def _chosen(table: Table, names: list[str], asked: Reading) -> dict[str, Column]:
    roles: dict[str, Column] = {}
    for role, text in asked.columns.items():
        if (index := table.find(text, _flag(role))) is None:
            if text.lower() == NONE and role != SIZE:
                continue
            raise table.lacks(text, _flag(role))
        if naming.in_bits(name := names[index]):
            cause = f"{shown(table.name(index))} is in bits, and a size is in bytes."
            raise table.error(cause, "Convert the column, and rename it.")
        is_gap = role == TIME and (known := naming.classify(name)) and known[0] == GAP
        role = GAP if is_gap else role
        roles[role] = Column(index, naming.scale_of(name, role), naming.in_tokens(name))
    return roles


def _named(
    table: Table, names: list[str], settled: Collection[str], taken: Collection[int]
) -> dict[str, Column]:
    known = {index: found for index, name in enumerate(names) if (found := naming.classify(name))}
    roles: dict[str, Column] = {}
    for role in (SIZE, REPLY, TIME, GAP, SERVER, COUNT, CONNECTION, BLOCKS):
        fitting = [
            Column(index, scale, naming.in_tokens(names[index]))
            for index, (its, scale) in known.items()
            if its == role and index not in taken
        ]
        # Where there are bytes too, tokens only describe the message, and the other way round.
        fitting = [each for each in fitting if each.in_tokens == (BLOCKS not in settled)] or fitting
        if role == REPLY and fitting and SIZE in roles and not roles[SIZE].in_tokens:
            fitting = [each for each in fitting if not each.in_tokens]
        if fitting and role not in settled and not (role == GAP and TIME in roles):
            roles[role], *others = fitting
            if others:
                both = " and ".join(shown(table.name(each.index)) for each in fitting[:2])
                choose = f"Choose one with {_flag(role)}."
                remedy = "Remove or rename one." if role in (CONNECTION, BLOCKS) else choose
                raise table.error(f"both {both} could be the {role}.", remedy)
    return roles


def _ask_about(table: Table, names: list[str], left: list[int], settled: set[str]) -> None:
    """Refuses to ignore a column that may say when, or how often, a row is sent."""
    for index in left:
        name, first = names[index], next(filter(None, table.sample[index]), "0")
        if naming.classify(name):
            continue
        if not settled & {TIME, GAP} and (naming.may_be_time(name) or _STAMP.fullmatch(first)):
            role, meaning = TIME, "when each message was sent"
        elif COUNT not in settled and naming.may_be_count(name) and first[0].isdigit():
            role, meaning = COUNT, "how often each row is sent"
        else:
            continue
        flag, name = _flag(role), table.name(index)
        remedy = f"If so, give {flag} {shlex.quote(name[:60])}; if not, {flag} none."
        raise table.error(f"cannot tell whether the column {shown(name)} is {meaning}.", remedy)


def _scale_sizes(table: Table, roles: dict[str, Column], asked: Reading) -> None:
    size, name = roles[SIZE], shown(table.name(roles[SIZE].index))
    if asked.block_tokens:
        if table.header and not (size.in_tokens or SIZE in asked.columns):
            cause = f"kvcache needs each request's tokens, and {name} may not count them."
            remedy = "Choose their column with --size-column; for bytes, use --workload replay."
            raise table.error(cause, remedy)
        roles[SIZE] = Column(size.index, in_tokens=True)
    elif asked.bytes_per_unit:
        held = [role for role in (SIZE, REPLY) if role in roles]
        for role in [role for role in held if not roles[role].scale] or held:
            roles[role] = replace(roles[role], scale=asked.bytes_per_unit)
    elif size.in_tokens and SIZE not in asked.columns:
        remedy = (
            "Give the bytes of a token, like --bytes-per-unit 4 for text; "
            "or move their KV cache with --workload kvcache."
        )
        raise table.error(f"{name} counts tokens, not bytes.", remedy)


def _scale_times(table: Table, roles: dict[str, Column], unit_ns: float | None) -> None:
    """--time-unit is for the columns whose names give no unit, or for all if every name does."""
    held = [role for role in (TIME, GAP, SERVER) if role in roles]
    unnamed = [role for role in held if not roles[role].scale]
    unix_ns = _unix_unit_ns(table, roles[TIME].index) if TIME in unnamed else None
    if not unit_ns:
        if unix_ns:
            roles[TIME] = replace(roles[TIME], scale=unix_ns)
        return
    if not held:
        cause = "--time-unit is given, but no column holds times."
        raise table.error(cause, "Choose one with --time-column.")
    if SERVER in unnamed and unix_ns and unix_ns != unit_ns:
        time, server = (shown(table.name(roles[role].index)) for role in (TIME, SERVER))
        cause = f"--time-unit may be for {server} alone, as {time} looks like a Unix time."
        raise table.error(cause, "Put a unit in either name, like time_s or server_time_us.")
    for role in unnamed or held:
        roles[role] = replace(roles[role], scale=unit_ns)


def _unix_unit_ns(table: Table, index: int) -> int | None:
    if {"elapsed", "relative", "rel", "offset"}.intersection(words(table.name(index))):
        return None
    cell = table.sample[index][0]
    number = float(cell.replace(",", ".")) if _BARE_NUMBER.fullmatch(cell) else 0
    units_ns = (1, 10**3, 10**6, 10**9)
    return next((each for each in units_ns if _UNIX_S[0] <= number * each / 1e9 < _UNIX_S[1]), None)
