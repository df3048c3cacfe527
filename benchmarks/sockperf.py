"""The tcp lane beside sockperf's ping-pong, with the same wait mode."""

import functools
import re

from benchmarks._programs import client_output, find, free_port, pinned
from benchmarks.harness import Bench, Rival, Target
from lanebench.errors import LanebenchError
from lanebench.units import format_time

_SIZE = 64


def _median_ns(bench: Bench, wait: str) -> float:
    program, port = find("sockperf", "sudo apt-get install sockperf"), free_port()
    shared = ["--tcp", "-i", "127.0.0.1", "-p", port, *["--nonblocked"] * (wait == "spin")]
    output = client_output(
        pinned(bench.cpus[1], program, "server", *shared),
        pinned(bench.cpus[0], program, "ping-pong", *shared, "-m", _SIZE, "-t", 1, "--full-rtt"),
        port,
    )
    if not (found := re.search(r"percentile 50\.000 =\s*([\d.]+)", output)):
        raise LanebenchError(f"sockperf gave no median: {output[-300:]}", "Run it by hand.")
    return float(found[1]) * 1000


def run(bench: Bench) -> None:
    def median_ns(wait: str) -> float:
        return float(bench.result(transport="tcp", size=_SIZE, wait=wait)["latency_ns"]["p50"])

    for wait in ("spin", "block"):
        rival = Rival("sockperf", functools.partial(_median_ns, bench, wait), Target(most=1.1))
        ours = functools.partial(median_ns, wait)
        # A run of sockperf lasts seconds, longer than the floor of a virtual machine holds still.
        name = f"tcp round trip, {_SIZE} B, {wait}"
        bench.compare(name, format_time, ours, [rival], steady_floor=False)
