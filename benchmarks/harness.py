"""Paired measurement on a noisy host: short interleaved runs, with the floor probed between."""

import contextlib
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import lanebench
from lanebench.bench.engine.record import reading
from lanebench.bench.engine.record.types import Record
from lanebench.bench.host.floors import steady_floor as floor_of
from lanebench.errors import from_status
from lanebench.native.bindings import ffi, lib, private_memory
from lanebench.tools.perftest.target import Target as Target

Measure = Callable[[], float]

#: Rounds that are tried for each one that is wanted.
_PATIENCE = 4
#: It runs only when nothing else would, and no longer than its parent or an hour.
_IDLER = """
import os, sys, time
os.sched_setaffinity(0, [int(sys.argv[1])])
os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
os.setsid()
if os.path.exists("/proc/self/autogroup"):  # where sessions share a CPU equally, whatever they run
    with open("/proc/self/autogroup", "w") as file:
        file.write("19")
end = time.monotonic() + 3600
while os.getppid() == int(sys.argv[2]) and time.monotonic() < end:
    pass
"""
#: An ordinary process that wants all of a CPU, for no longer than its parent or three hours.
_NEIGHBOUR = """
import os, sys, time
os.sched_setaffinity(0, [int(sys.argv[1])])
end = time.monotonic() + 3 * 3600
while os.getppid() == int(sys.argv[2]) and time.monotonic() < end:
    pass
"""


@dataclass(frozen=True)
class Rival:
    name: str
    measure: Measure
    target: Target


@dataclass(frozen=True)
class Outcome:
    name: str
    #: None if no round was steady.
    value: float | None
    target: Target
    detail: str

    @property
    def met(self) -> bool:
        return self.value is not None and self.target.met_by(self.value)


@dataclass
class Bench:
    cpus: tuple[int, int]
    rounds: int
    #: How many runs a benchmark of error rates makes. If None, as many as its target names.
    runs: int | None = None
    outcomes: list[Outcome] = field(default_factory=list)

    def result(self, **settings: object) -> Mapping[str, Any]:
        """One trial of one case of ours, on the same two CPUs as the rivals."""
        usual = {"cpus": self.cpus, "repeat": 1, "transport": "shm"}
        result: Mapping[str, Any] = lanebench.run(**usual | settings)["results"][-1]
        if result["status"] != "ok":
            raise from_status(result["status"], result["message"])
        return result

    def record(self, **settings: object) -> Record:
        """A whole run, as a user would make it. Only a lane that is absent may fail."""
        record = reading.from_json(lanebench.run(cpus=self.cpus, **settings))
        for result in record.results:
            if result.status not in ("ok", "skipped"):
                raise from_status(result.status, result.message or "")
        return record

    def floor_ns(self) -> float:
        lines = ffi.from_buffer(private_memory(lib.FLOOR_BYTES))
        until_ns = time.monotonic_ns() + 10**9

        def probe(end: int) -> list[float]:
            os.sched_setaffinity(0, [self.cpus[end]])
            return [lib.floor_probe(lines, not end, serial, until_ns) for serial in range(9)]

        with ThreadPoolExecutor(2) as pool:
            leader, _ = pool.map(probe, (0, 1))
        return statistics.median(leader) or float("inf")

    @contextlib.contextmanager
    def kept_awake(self) -> Iterator[None]:
        """A host moves a virtual CPU when it wakes, so one that never idles stays in its band.

        Only for contenders that spin: it would hide the cost of waking from the others.
        """
        with contextlib.ExitStack() as held:
            for cpu in self.cpus:
                command = [sys.executable, "-S", "-c", _IDLER, str(cpu), str(os.getpid())]
                idler = held.enter_context(subprocess.Popen(command))
                held.callback(idler.kill)
            yield

    @contextlib.contextmanager
    def beside_a_busy_process(self) -> Iterator[None]:
        """It competes with the client for its CPU."""
        command = [sys.executable, "-S", "-c", _NEIGHBOUR, str(self.cpus[0]), str(os.getpid())]
        with subprocess.Popen(command) as neighbour:
            try:
                yield
            finally:
                neighbour.kill()

    def compare(
        self,
        name: str,
        form: Callable[[float], str],
        ours: Measure,
        rivals: Sequence[Rival],
        steady_floor: bool = True,
    ) -> None:
        """Report the median, over rounds, of our figure divided by each rival's.

        The order turns each round. With `steady_floor`, rounds in which it moved are dropped.
        """
        measures = [ours, *(rival.measure for rival in rivals)]
        kept: list[list[float]] = []
        floors_ns, tried = [], 0
        while len(kept) < self.rounds and tried < self.rounds * _PATIENCE:
            figures = [0.0] * len(measures)
            probes = [self.floor_ns()] if steady_floor else []
            for turn in range(len(measures)):
                index = (tried + turn) % len(measures)
                figures[index] = measures[index]()
                if steady_floor:
                    probes.append(self.floor_ns())
                    if not floor_of(probes):
                        break
            else:
                kept.append(figures)
                floors_ns += probes
            tried += 1
        rounds = f"{len(kept)} of {tried} rounds"
        if floors_ns:
            rounds += f", floor {min(floors_ns):.0f} to {max(floors_ns):.0f} ns"
        for index, rival in enumerate(rivals, 1):
            ratios = [figures[0] / figures[index] for figures in kept]
            if not ratios:
                self.report(f"{name} / {rival.name}", None, rival.target, rounds)
                continue
            # From one round: the medians of each could come from rounds with different floors.
            middle = kept[ratios.index(statistics.median_low(ratios))]
            mine, theirs = middle[0], middle[index]
            spread = f"ratios {min(ratios):.2f} to {max(ratios):.2f}"
            detail = f"{form(mine)} against {form(theirs)}; {spread}; {rounds}"
            self.report(f"{name} / {rival.name}", statistics.median(ratios), rival.target, detail)

    def report(self, name: str, value: float | None, target: Target, detail: str = "") -> None:
        self.outcomes.append(Outcome(name, value, target, detail))
        verdict = "unknown" if value is None else "met" if target.met_by(value) else "MISSED"
        shown = "-" if value is None else f"{value:.3g}"
        print(f"{name}: {shown} (target {target}: {verdict})\n    {detail}".rstrip(), flush=True)

    def skip(self, name: str, reason: object) -> None:
        print(f"{name}: skipped: {reason}", file=sys.stderr, flush=True)
