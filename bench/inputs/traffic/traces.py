"""Captured requests as a trace, narrowed and settled as the user asks."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lanebench.bench.inputs.files import problem
from lanebench.bench.inputs.table import plural
from lanebench.bench.inputs.trace import Numbers, Trace
from lanebench.bench.inputs.trace_columns import Reading
from lanebench.bench.inputs.traffic.requests import Requests
from lanebench.units import printable


def trace_of(requests: Requests, summary: str) -> Trace:
    server_times_ns = np.maximum(requests.server_ns, 0).view(np.uint64)
    return Trace(
        sizes=requests.size_bytes,
        times_ns=requests.time_ns,
        replies_bytes=requests.reply_bytes,
        server_times_ns=server_times_ns,
        unseen_tokens=None,
        connections=most_at_once(requests.connection, requests.time_ns, server_times_ns),
        summary=printable(summary),
        ignored_columns=[],
        traffic=requests,
    )


def as_asked(path: Path, trace: Trace, asked: Reading) -> Trace:
    """Applies --trace-port, --endpoint and --turns, and asks for the last if it is needed."""
    if not (requests := trace.traffic):
        if asked.port or asked.endpoint or asked.turns:
            cause = (
                "--trace-port, --endpoint and --turns are for captured traffic, and it has none."
            )
            raise problem(path, None, cause, "Leave them out.")
        return trace
    for name in filter(None, (asked.port, asked.endpoint)):
        requests = requests.to_endpoint(str(name))
    requests = requests.rejoined(asked.turns) if asked.turns else requests
    if doubt := requests.doubt():
        raise problem(path, None, doubt, "Say which, with --turns alternate or --turns pipelined.")
    if requests.size_bytes is trace.sizes:
        return replace(trace, traffic=requests)
    kept = trace_of(
        requests, f"{trace.summary}; the flags make {plural(len(requests), 'row')} of them"
    )
    return replace(kept, ignored_columns=trace.ignored_columns)


def most_at_once(ids: NDArray[np.uint32], times_ns: Numbers | None, busy_ns: Numbers | None) -> int:
    """A connection is in use from its first request until its last has been served."""
    rows, count = np.arange(len(ids), dtype=np.uint32), int(ids.max()) + 1
    firsts, lasts = np.full(count, len(ids), np.uint32), np.zeros(count, np.uint32)
    np.minimum.at(firsts, ids, rows)
    np.maximum.at(lasts, ids, rows)
    firsts, lasts = np.sort(firsts[firsts <= lasts]), lasts[firsts <= lasts]
    most = most_overlapping(firsts, lasts + 1)
    if times_ns is None or busy_ns is None:
        return most
    return max(most, most_overlapping(times_ns[firsts], times_ns[lasts] + busy_ns[lasts]))


def most_overlapping(starts: NDArray[np.integer], ends: NDArray[np.integer]) -> int:
    """The starts must be in order."""
    over = np.sort(ends).searchsorted(starts, "right")
    return int((np.arange(1, len(starts) + 1) - over).max(initial=0))
