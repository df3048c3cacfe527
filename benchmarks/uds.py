"""shm beside a Unix socket and libfabric's shm. In no case or band should it be slower."""

from collections.abc import Sequence

from benchmarks._grid import OURS, SIZES, Grid, results, sweeps
from benchmarks.harness import Bench
from lanebench.transports.interface.transport import WAITS
from lanebench.units import KIB

#: Of a lookup's rows, and so of its cell.
_VALUE_BYTES = (64, 512, 4 * KIB)


def run(bench: Bench) -> None:
    _beside(bench, "uds", WAITS)
    # Its provider has nothing to sleep on, so it would poll where shm blocks.
    _beside(bench, "libfabric", ("spin", "adaptive"))


def _beside(bench: Bench, rival: str, waits: Sequence[str]) -> None:
    grid = Grid(f"shm's speed / {rival}'s")
    lanes = {"transport": f"shm,{rival}", "wait": waits}
    for _ in range(sweeps(bench)):
        found = results(bench, workload="pingpong,stream", size=(40, *SIZES), **lanes)
        found += results(
            bench, workload="lookup", layer="ps", rows=20_000, value_size=_VALUE_BYTES, **lanes
        )
        for result in found:
            size = result["value_size_bytes" if result["workload"] == "lookup" else "size_bytes"]
            cell = f"{result['workload']}, {result['wait']}", size
            grid.add_result(cell, OURS if result["transport"] == "shm" else rival, result)
    grid.report(bench, lambda cell: 1)
