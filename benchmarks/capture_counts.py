"""The requests and bytes that `capture --port` records, beside the client's own counts."""

import numpy as np

from benchmarks._servers import each_server
from benchmarks.harness import Bench, Target
from lanebench.bench.inputs.trace import read_trace

_REQUESTS = 10_000


def run(bench: Bench) -> None:
    for server in each_server(bench):
        for connections in (1, 16):
            path, theirs = server.captured(connections, _REQUESTS)
            trace = read_trace(path)
            assert trace.replies_bytes is not None
            ours = np.count_nonzero(trace.sizes), trace.sizes.sum(), trace.replies_bytes.sum()
            for what, own, other in zip(
                ("requests", "bytes in", "bytes out"), ours, theirs, strict=False
            ):
                name = f"{server.name} on {connections} connections: captured {what} / the client's"
                bench.report(name, int(own) / other, Target(1, 1), f"{own:,} against {other:,}")
