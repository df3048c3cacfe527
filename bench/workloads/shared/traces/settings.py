"""The settings that `replay` and `kvcache` share: a trace, how to read it, and how to send it."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from lanebench.bench.engine.case import MAX_SIZE_BYTES, Case
from lanebench.bench.workloads.shared.header import HEADER
from lanebench.errors import UsageError
from lanebench.settings import COUNT, PATH, SIZE, TIME, Kind, Role, Setting, choice, parse_number
from lanebench.units import format_size, format_time, parse_size, parse_time

if TYPE_CHECKING:
    from lanebench.bench.inputs.trace import Trace


def _unit_ns(text: str) -> float:
    if text.lower() in ("tick", "ticks"):
        return 100
    if text[-1].isdigit():
        raise UsageError(f"{text!r:.60} names no unit.", "Write it like s, ms, us, ns or 100ns.")
    return round(parse_time(f"1{text}" if text.isalpha() else text) * 1e9, 6)


_COLUMN = Kind[str]("COLUMN", str, str)
_UNIT = Kind[float]("UNIT", float, _unit_ns, format_time)
_FACTOR = Kind[float]("FACTOR", float, lambda text: parse_number(text.rstrip("xX×")), "{:g}".format)
_SIZE_OR_OFF = replace(
    SIZE,
    parse=lambda text: 0 if text.lower() in ("off", "false") else parse_size(text),
    show=lambda size: format_size(size) if size else "off",
)
_READS = Role.CASE | Role.READING
# fmt: off
TRACE = Setting(
    "trace", PATH, "For replay and kvcache: sizes, and optional times, replies and server times.",
    role=Role.CASE | Role.FILE, many=False, label="{}")
SIZE_COLUMN = Setting(
    "size_column", _COLUMN, "The trace's column of sizes: a name, a.b if nested, or a number.",
    role=_READS, many=False)
REPLY_COLUMN = Setting(
    "reply_column", _COLUMN, "Its column of reply sizes, or none.", role=_READS, many=False)
TIME_COLUMN = Setting(
    "time_column", _COLUMN, "Its column of times, or none.", role=_READS, many=False)
SERVER_TIME_COLUMN = Setting(
    "server_time_column", _COLUMN, "Its column of server times, or none.",
    role=_READS, many=False)
COUNT_COLUMN = Setting(
    "count_column", _COLUMN, "Its column of how often each row is sent, or none.",
    role=_READS, many=False)
TIME_UNIT = Setting(
    "time_unit", _UNIT, "The unit of its times, like ms, or 100ns for Windows' ticks.",
    limits=(0.001, 86400e9), role=_READS, key="time_unit_ns", many=False)
BYTES_PER_UNIT = Setting(
    "bytes_per_unit", SIZE, "For replay: the bytes in a size of 1, such as a token or a sector.",
    limits=(1, MAX_SIZE_BYTES), role=Role.CASE, many=False, label="{} a unit")
TRACE_PORT = Setting(
    "trace_port", COUNT, "In a packet capture: the port of the service to replay.",
    limits=(1, 65535), role=Role.CASE, many=False, label="port {}")
ENDPOINT = Setting(
    "endpoint", Kind[str]("ADDRESS", str, str),
    "In a captured trace: the port, address or path whose requests to replay.",
    role=Role.CASE, many=False, label="{}")
TURNS = Setting(
    "turns", choice("alternate", "pipelined"),
    "In a captured trace, several writes before a reply are one request (alternate) or many "
    "(pipelined).", role=Role.CASE, many=False, label="{}")
SPEED = Setting[float | None](
    "speed", _FACTOR, "Play a trace's times this many times as fast. [1]",
    limits=(0.01, 1e9), role=Role.CASE, label="speed {}×")
COALESCE = Setting(
    "coalesce", _SIZE_OR_OFF, "For replay and kvcache: batch up to this size.", "off",
    limits=(0, MAX_SIZE_BYTES), role=Role.CASE | Role.SIZE, key="coalesce_bytes")
#: A case has this if a limit makes it play more of its trace than it otherwise would. It is about
#: how long that takes in each trial.
WHOLE_TRACE = Setting[float | None](
    "whole_trace_s", TIME, "", role=Role.UNMATCHED, label=lambda _: "the whole trace")
# fmt: on
#: These say how to read a trace, for every workload that plays one.
READING = (TRACE, SIZE_COLUMN, TIME_COLUMN, COUNT_COLUMN, TIME_UNIT, HEADER)


def read_trace_of(case: Case, block_tokens: int | None = None) -> "Trace":
    """The sizes are in bytes, or in tokens if `block_tokens` is given."""
    if not case.get(TRACE):
        raise UsageError(f"{case.workload} has nothing to replay.", "Give it --trace FILE.")
    from lanebench.bench.inputs import trace_names as roles
    from lanebench.bench.inputs.trace import read_trace
    from lanebench.bench.inputs.trace_columns import Reading

    flags = {
        roles.SIZE: SIZE_COLUMN,
        roles.REPLY: REPLY_COLUMN,
        roles.TIME: TIME_COLUMN,
        roles.SERVER: SERVER_TIME_COLUMN,
        roles.COUNT: COUNT_COLUMN,
    }
    columns = {role: case[flag] for role, flag in flags.items() if case.get(flag)}
    units = case.get(TIME_UNIT), case.get(BYTES_PER_UNIT)
    asked = Reading(columns, *units, block_tokens, case.get(HEADER), port=case.get(TRACE_PORT))
    asked = replace(asked, endpoint=case.get(ENDPOINT), turns=case.get(TURNS))
    trace = read_trace(Path(case[TRACE]), asked)
    if case.get(SPEED) and trace.times_ns is None:
        remedy = "Choose their column with --time-column, or leave the speed alone."
        raise UsageError(f"{case[TRACE]} has no times to play faster or slower.", remedy)
    return trace
