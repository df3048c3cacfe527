"""What a result holds about the trace that it played."""

from typing import TYPE_CHECKING

import msgspec

from lanebench.bench.engine.entries import Entry

if TYPE_CHECKING:
    from lanebench.bench.inputs.trace import Numbers, Trace


class TraceFile(msgspec.Struct):
    messages: int
    bytes: int
    largest_bytes: int
    span_s: float | None
    ignored_columns: list[str] = []
    #: These two are totals, and None if the trace has no such column.
    reply_bytes: int | None = None
    server_time_s: float | None = None
    #: The most connections that are in use at once.
    connections: int | None = None
    #: This is a SHA-256 of what was read. Records of 0.2.0 and before have none.
    digest: str | None = None


_COUNTS = ("messages", "bytes", "span_s", "reply_bytes", "server_time_s")
TRACE_FILE = Entry("trace_file", TraceFile, file_counts=_COUNTS)


def facts_of(trace: "Trace", unit_bytes: int = 1) -> TraceFile:
    def total(values: "Numbers | None") -> int | None:
        return None if values is None else int(values.sum())

    server_ns = total(trace.server_times_ns)
    return TraceFile(
        messages=len(trace.sizes),
        bytes=int(trace.sizes.sum()) * unit_bytes,
        largest_bytes=int(trace.sizes.max()) * unit_bytes,
        span_s=None if trace.times_ns is None else int(trace.times_ns[-1]) / 1e9,
        ignored_columns=trace.ignored_columns,
        reply_bytes=total(trace.replies_bytes),
        server_time_s=None if server_ns is None else server_ns / 1e9,
        connections=trace.connections,
        digest=trace.digest(),
    )
