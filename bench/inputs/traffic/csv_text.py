"""A captured trace as the text of a CSV file. docs/service.md describes the columns."""

import csv
import io
from collections import defaultdict

import numpy as np

from lanebench.bench.inputs.traffic.requests import Requests

#: The first five are those of any trace, and the rest say how it was captured.
COLUMNS = (
    *("time_s", "size_bytes", "reply_bytes", "server_time_s", "connection"),
    *("latency_s", "endpoint", "seen_at", "turn", "pieces", "chunks"),
)
UNSURE = "unsure"
_ROWS_AT_ONCE = 1 << 16


def csv_text(requests: Requests) -> str:
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(COLUMNS)
    _, firsts, inverse = np.unique(requests.connection, return_index=True, return_inverse=True)
    numbers = np.argsort(np.argsort(firsts))[inverse] + 1
    endpoints = [(each.url, each.seen_at.value) for each in requests.endpoints]
    parts = requests.parts[np.argsort(requests.parts["row"], kind="stable")]
    columns = (requests.time_ns, requests.size_bytes, requests.reply_bytes, requests.server_ns)
    columns_too = (numbers, requests.latency_ns, requests.endpoint_of[requests.connection])
    for first in range(0, len(requests), _ROWS_AT_ONCE):
        span = slice(first, first + _ROWS_AT_ONCE)
        listed: dict[tuple[int, bool], list[str]] = defaultdict(list)
        own = parts[slice(*parts["row"].searchsorted([span.start, span.stop]))]
        for offset_ns, size, row, from_server in own.tolist():
            listed[row, from_server].append(f"{size}@{_seconds(offset_ns)}")
        cells = (each[span].tolist() for each in (*columns, *columns_too, requests.unsure))
        for row, values in enumerate(zip(*cells, strict=True), first):
            time_ns, size, reply, server_ns, number, latency_ns, endpoint, unsure = values
            plain = (
                _seconds(time_ns),
                size,
                reply,
                _seconds(server_ns),
                number,
                _seconds(latency_ns),
            )
            divided = (" ".join(listed.get((row, side), ())) for side in (False, True))
            writer.writerow((*plain, *endpoints[endpoint], UNSURE * unsure, *divided))
    return out.getvalue()


def _seconds(time_ns: int) -> str:
    return "" if time_ns < 0 else f"{time_ns / 1e9:.9f}"
