"""shm beside the floor, and beside UCX's shared-memory transports at their best."""

import csv
import functools
import itertools
import statistics

from benchmarks._grid import OURS, SIZES, Cell, Grid, results, sweeps
from benchmarks._programs import client_output, find, free_port
from benchmarks.harness import Bench, Target

_TUNINGS: dict[str, dict[str, str]] = {"default": {}, "eager": {"UCX_RNDV_THRESH": "inf"}}
#: Two sizes that are no power of two catch a ring that is tuned for those alone.
_ROWS = {"round trip": ("pingpong", (*SIZES, 24_000, 300_000)), "stream": ("stream", SIZES)}
_RUN_NS = 50_000_000


def perftest(
    bench: Bench, program: str, test: str, size: int, count: int, variables: dict[str, str]
) -> dict[str, float]:
    """The figures of one run of ucx_perftest. Its latencies are one way, in µs."""
    port = free_port()
    shared = [program, "-p", str(port)]
    flags = f"-t {test} -s {size} -n {count} -w {count // 3} -f -v"
    output = client_output(
        [*shared, "-c", str(bench.cpus[1])],
        [*shared, "127.0.0.1", "-c", str(bench.cpus[0]), *flags.split()],
        port,
        variables,
        isolated=True,
    )
    header, *_, last = csv.reader(line for line in output.splitlines() if "," in line)
    return {name: float(last[header.index(name)]) for name in ("overall_lat", "overall_mr")}


def _perftest_per_s(bench: Bench, program: str, cell: Cell, tuning: str) -> float:
    """Round trips or messages a second."""
    row, size = cell
    streams = row == "stream"
    # A guess at the pace, which only sets the length of the run.
    count = max(_RUN_NS // (50 + size // 10 if streams else 400 + size // 5), 10)
    variables = {"UCX_TLS": "sm,self", **_TUNINGS[tuning]}
    found = perftest(bench, program, "tag_bw" if streams else "tag_lat", size, count, variables)
    return found["overall_mr"] if streams else 1e6 / (2 * found["overall_lat"])


def _least(cell: Cell) -> float:
    row, size = cell
    return 1.15 if row != "stream" else 4 if size <= 64 else 1.25


def run(bench: Bench) -> None:
    program = find("ucx_perftest", "micromamba create -p DIR -c conda-forge ucx; add DIR/bin.")
    grid, floors = Grid("shm's speed / UCX's"), []
    for _, (row, (workload, sizes)) in itertools.product(range(sweeps(bench)), _ROWS.items()):
        for size in sizes:
            with bench.kept_awake():
                (ours,) = results(bench, workload=workload, size=size)
                grid.add_result((row, size), OURS, ours)
                if (row, size) == ("round trip", 8) and ours["floor_ns"]:
                    floors.append(ours["latency_ns"]["mean"] / ours["floor_ns"])
                for tuning in _TUNINGS:
                    speed = functools.partial(_perftest_per_s, bench, program, (row, size), tuning)
                    grid.measure(bench, (row, size), tuning, speed)
    grid.report(bench, _least, {"round trip": 1.4})
    ratio = statistics.median(floors) if floors else None
    detail = ", ".join(f"{each:.2f}" for each in floors)
    bench.report("shm round trip, 8 B / the floor", ratio, Target(most=1.05), detail)
