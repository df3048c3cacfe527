"""shm beside the floor, and beside UCX's shared-memory transports at their best."""

import csv
import functools

from lanebench.tools.peers._programs import client_output, find, free_port
from lanebench.tools.peers.harness import Bench, Rival, Target
from lanebench.units import KIB, MIB, format_bandwidth, format_size, format_time

_TUNINGS: tuple[dict[str, str], ...] = ({}, {"UCX_RNDV_THRESH": "inf"})
#: Size, the messages that take about a tenth of a second, and the least ratio that we aim for.
_STREAMS = ((64, 2_000_000, 4), (64 * KIB, 20_000, 1.25), (MIB, 1500, 1.15))


def _perftest(bench: Bench, test: str, size: int, count: int, column: str) -> list[float]:
    """One figure for each tuning."""
    program = find("ucx_perftest", "micromamba create -p DIR -c conda-forge ucx; add DIR/bin.")
    figures = []
    for tuning in _TUNINGS:
        port = free_port()
        shared = [program, "-p", str(port)]
        flags = f"-t {test} -s {size} -n {count} -w {count // 10} -c {bench.cpus[0]} -f -v"
        output = client_output(
            [*shared, "-c", str(bench.cpus[1])],
            [*shared, "127.0.0.1", *flags.split()],
            port,
            {"UCX_TLS": "sm,self", **tuning},
            isolated=True,
        )
        header, *_, last = csv.reader(line for line in output.splitlines() if "," in line)
        figures.append(float(last[header.index(column)]))
    return figures


def _round_trip_ns(bench: Bench) -> float:
    return 2 * 1000 * min(_perftest(bench, "tag_lat", 8, 200_000, "overall_lat"))


def _bytes_per_s(bench: Bench, size: int, count: int) -> float:
    return size * max(_perftest(bench, "tag_bw", size, count, "overall_mr"))


def run(bench: Bench) -> None:
    def round_trip_ns() -> float:
        return float(bench.result(size=8, wait="spin")["latency_ns"]["mean"])

    def bytes_per_s(size: int) -> float:
        return float(bench.result(workload="stream", size=size, wait="spin")["bytes_per_s"])

    for rival in (
        Rival("the floor", bench.floor_ns, Target(most=1.10)),
        Rival("UCX tag_lat, doubled", lambda: _round_trip_ns(bench), Target(most=0.9)),
    ):
        bench.compare("shm round trip, 8 B", format_time, round_trip_ns, [rival])
    for size, count, least in _STREAMS:
        theirs = functools.partial(_bytes_per_s, bench, size, count)
        bench.compare(
            f"shm stream, {format_size(size)}",
            format_bandwidth,
            functools.partial(bytes_per_s, size),
            [Rival("UCX tag_bw", theirs, Target(least=least))],
        )
