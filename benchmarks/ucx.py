"""shm beside UCX's shared-memory transports at their best, taking turns in one run."""

import csv
import functools
import itertools
import statistics

import lanebench
from benchmarks._grid import OURS, Cell, Grid
from benchmarks._programs import beside_library, client_output, free_port
from benchmarks.harness import Bench, Target
from lanebench.errors import from_status
from lanebench.units import KIB, MIB

#: Sizes that are no power of two catch a ring that is tuned for those alone. Each group is a run.
_SIZES = (
    (8, 64, 512, KIB, 2 * KIB, 3000, 6 * KIB, 24_000, 64 * KIB, 300_000),
    (MIB, 4 * MIB, 16 * MIB, 64 * MIB),
)
_ROWS = {"round trip": "pingpong", "stream": "stream"}
#: With its payloads in place, the ucx lane copies nothing but what UCX does, like ucx_perftest.
_UCX = "--transport ucx --payload inplace UCX_TLS=sm,self"
_VARIANTS = (f"{OURS}:", f"default:{_UCX}", f"eager:{_UCX} UCX_RNDV_THRESH=inf")
_MOST_CROSS_CHECKED_BYTES = 6 * KIB
_RUN_NS = 50_000_000


def run(bench: Bench) -> None:
    grid, floors = Grid("shm's speed / UCX's"), []
    for (row, workload), sizes in itertools.product(_ROWS.items(), _SIZES):
        flags = {"workload": workload, "size": sizes, "repeat": bench.rounds, "variant": _VARIANTS}
        for result in lanebench.run(cpus=bench.cpus, transport="shm", **flags)["results"]:
            if result["status"] != "ok":
                raise from_status(result["status"], result["message"])
            cell = row, result["size_bytes"]
            grid.add_result(cell, result["variant"], result)
            if (cell, result["variant"]) == (("round trip", 8), OURS):
                floors += [it["latency_ns"]["mean"] / it["floor_ns"] for it in result["bands"]]
    _add_perftest(bench, grid)
    grid.report(bench, _least, {"round trip": 1.5})
    ratio = statistics.median(floors) if floors else None
    detail = ", ".join(f"{each:.2f}" for each in floors)
    bench.report("shm round trip, 8 B / the floor", ratio, Target(most=1.05), detail)


def _least(cell: Cell) -> float:
    row, size = cell
    return 1.15 if row != "stream" else 4 if size <= 64 else 1.25


def _add_perftest(bench: Bench, grid: Grid) -> None:
    """Our checks slow a stream of short messages on the ucx lane, so UCX's own benchmark competes
    in those cells too. `engines` compares the two for round trips."""
    program = beside_library("ucx", "ucx_perftest", "libucx-dev ucx-utils")

    def per_s(size: int) -> float:
        count = _RUN_NS // (50 + size // 10)  # a guess at the pace, which only sets the length
        variables = {"UCX_TLS": "sm,self"}
        return perftest(bench, program, "tag_bw", size, count, variables)["overall_mr"]

    short = [size for size in _SIZES[0] if size <= _MOST_CROSS_CHECKED_BYTES]
    for _, size in itertools.product(range(2 * bench.rounds), short):
        with bench.kept_awake():
            grid.measure(bench, ("stream", size), "ucx_perftest", functools.partial(per_s, size))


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
