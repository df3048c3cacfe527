"""Speeds gathered with the floor at which each was measured, and compared band by band."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import lanebench
from benchmarks.harness import Bench, Target
from lanebench.bench.host import identity
from lanebench.errors import from_status
from lanebench.units import KIB, MIB, format_size

SIZES = (8, 64, 512, 4 * KIB, 64 * KIB, MIB, 16 * MIB)
OURS = "ours"
#: The most that the floor may move during one run, and the most that a band may span.
_STEADY, _BAND_SPAN = 1.3, 1.7
#: A grid has many cells, so it goes through them once for every so many rounds.
_ROUNDS_PER_SWEEP = 3

Result = Mapping[str, Any]
#: A row's name, and a size.
Cell = tuple[str, int]


def sweeps(bench: Bench) -> int:
    return math.ceil(bench.rounds / _ROUNDS_PER_SWEEP)


def results(bench: Bench, **settings: object) -> list[Result]:
    """One short trial of each case, on shm unless told otherwise, after the tuner has settled."""
    usual = {"cpus": bench.cpus, "transport": "shm", "repeat": 1}
    times = {"warmup": "30ms", "duration": "40ms"}
    found: list[Result] = lanebench.run(**usual | times | settings)["results"]
    for result in found:
        if result["status"] != "ok":
            raise from_status(result["status"], result["message"])
    return found


@dataclass
class Grid:
    """In each cell, our speed over that of the best of the other contenders."""

    name: str
    #: For each cell and contender, pairs of floor and operations a second.
    samples: dict[Cell, dict[str, list[tuple[float, float]]]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(list))
    )

    def add_result(self, cell: Cell, contender: str, result: Result) -> None:
        for band in result.get("bands") or [result]:
            if band["floor_ns"] and band["ops_per_s"]:
                self.samples[cell][contender].append((band["floor_ns"], band["ops_per_s"]))

    def measure(self, bench: Bench, cell: Cell, contender: str, speed: Callable[[], float]) -> None:
        """For a program that probes no floor itself. A run in which it moved is dropped."""
        before_ns, ops_per_s, after_ns = bench.floor_ns(), speed(), bench.floor_ns()
        kept = self.samples[cell][contender]
        if max(before_ns, after_ns) <= _STEADY * min(before_ns, after_ns) < math.inf:
            kept.append(((before_ns + after_ns) / 2, ops_per_s))

    def bands(self) -> Iterator[tuple[str, dict[Cell, float]]]:
        """Each band's name, and the ratios of the cells in which it saw every contender."""
        pairs = (pair for cell in self.samples.values() for kept in cell.values() for pair in kept)
        for low_ns, high_ns in _bands(sorted(floor_ns for floor_ns, _ in pairs)):
            ratios = {}
            for cell, contenders in self.samples.items():
                speeds = {
                    name: statistics.median(within)
                    for name, kept in contenders.items()
                    if (within := [speed for ns, speed in kept if low_ns <= ns <= high_ns])
                }
                if len(speeds) == len(contenders) > 1:
                    ratios[cell] = speeds.pop(OURS) / max(speeds.values())
            if ratios:
                yield f"floor {low_ns:.0f} to {high_ns:.0f} ns", ratios

    def report(
        self,
        bench: Bench,
        least: Callable[[Cell], float],
        least_means: Mapping[str, float] | None = None,
    ) -> None:
        """Print each band's table, and judge each row by the cell that is worst for its target."""
        rows = list(dict.fromkeys(row for row, _ in self.samples))
        sizes = sorted({size for _, size in self.samples})
        bands = list(self.bands())
        if not bands:
            bench.report(self.name, None, Target(), "the floor never held still")
        for band, ratios in bands:
            print(f"\n{self.name}; {_generation(bench)}; {band}\n{_table(rows, sizes, ratios)}")
            for row in rows:
                if not (seen := {cell: ratios[cell] for cell in ratios if cell[0] == row}):
                    continue
                name = f"{self.name}, {row}, {band}"
                count = f"{len(seen)} of {sum(cell[0] == row for cell in self.samples)} sizes seen"
                worst = min(seen, key=lambda cell: ratios[cell] / least(cell))
                where = f"{name}, worst at {format_size(worst[1])}"
                bench.report(where, seen[worst], Target(least=least(worst)), count)
                if least_means and row in least_means:
                    mean = statistics.geometric_mean(seen.values())
                    bench.report(f"{name}, geometric mean", mean, Target(least_means[row]), count)


def _bands(floors_ns: Sequence[float]) -> Iterator[tuple[float, float]]:
    """Cut rising floors at their widest gaps, until no part spans too much."""
    if floors_ns and floors_ns[-1] > _BAND_SPAN * floors_ns[0]:
        cut = max(range(1, len(floors_ns)), key=lambda n: floors_ns[n] / floors_ns[n - 1])
        yield from _bands(floors_ns[:cut])
        yield from _bands(floors_ns[cut:])
    elif floors_ns:
        yield floors_ns[0], floors_ns[-1]


def _generation(bench: Bench) -> str:
    cpu = identity.processor(bench.cpus[0])
    keys = {"family": "cpu_family", "model": "cpu_model_number", "stepping": "cpu_stepping"}
    numbers = [f"{word} {cpu[key]}" for word, key in keys.items() if cpu[key] is not None]
    return ", ".join([str(cpu["cpu_model"]), *numbers])


def _table(rows: Sequence[str], sizes: Sequence[int], ratios: Mapping[Cell, float]) -> str:
    lines = [["", *map(format_size, sizes)]]
    for row in rows:
        shown = (f"{ratios[row, size]:.2f}" if (row, size) in ratios else "-" for size in sizes)
        lines.append([row, *shown])
    width = max(map(len, rows))
    return "\n".join(
        line[0].ljust(width) + "".join(text.rjust(10) for text in line[1:]) for line in lines
    )
