"""One rank's part in a case: set its ends up, connect them, and run the passes."""

import os
import resource
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import asdict
from typing import TypeVar

import psutil

from lanebench.bench.case import Case
from lanebench.bench.cluster import wiring as wires
from lanebench.bench.cluster.ends import runner_for
from lanebench.bench.cluster.layout import SERVER, End, Layout
from lanebench.bench.cluster.wiring import Wiring
from lanebench.bench.cluster.world import World
from lanebench.bench.control import STARTUP_S
from lanebench.bench.limits import Disturbance
from lanebench.bench.workloads.base import Pass
from lanebench.errors import ConfigurationError
from lanebench.native.core import lib
from lanebench.transports.wire import Frame

_T = TypeVar("_T")


def _passes(case: Case) -> tuple[Pass, Pass, Pass]:
    half_s = case.duration_s / 2 if case.duration_s else None
    return (
        Pass("warmup", case.warmup_s, None),
        Pass("headline", case.duration_s, case.count),
        Pass("stamped", half_s, case.count and (case.count + 1) // 2),
    )


class Rank:
    """Each end has a pinned thread. The main thread sleeps while they work, and speaks to MPI."""

    def __init__(self, world: World, layout: Layout, secret: str, timeout_s: float) -> None:
        self._world, self._layout, self._secret = world, layout, secret
        # For MPI, where a rank may be waiting for another to fill a large table.
        self._patience_s = max(timeout_s, STARTUP_S)
        mine = [end for end in layout.ends if end.rank == world.rank]
        self._threads = {end.role: ThreadPoolExecutor(1) for end in mine}
        self._cpus = {end.role: layout.cpus.get(end) for end in mine}
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    def measure(self, wiring: Wiring) -> dict[End, Frame]:
        """What every end of the case has to report, on rank 0; nothing elsewhere."""
        layout, held = self._layout, ExitStack()
        linked = {end: None for link in wiring.links for end in (link.worker, link.server)}
        ends = [end for end in linked if end.rank == self._world.rank]
        cpus = self._each(ends, self._pin)
        runners = self._each(ends, lambda end: runner_for(wiring.job, end, layout.describe))
        host, listeners = layout.addresses[self._world.rank], {}
        for server in (end for end in ends if end.role == SERVER):
            listeners = wires.listen(wiring, server, host, self._secret, held)
        mine = {lane: listener.address for lane, listener in listeners.items()}
        addresses = dict(enumerate(self._world.share(mine, self._patience_s)))

        def run(end: End) -> Frame:
            runner = runners[end]
            runner.attach(
                wires.accept(wiring, end, listeners, held)
                if end.role == SERVER
                else wires.connect(wiring, end, addresses, self._secret, held)
            )
            warmup, headline, stamped = _passes(wiring.job.case)
            runner.run(warmup)
            before = Disturbance.read(cpus[end])
            trials = [
                {plan.name: runner.run(plan) for plan in (headline, stamped)}
                for _ in range(wiring.job.case.repeat)
            ]
            reports = [connection.channel._report() for connection in runner.connections]
            warnings = Disturbance.read(cpus[end]).warnings_since(before)
            return {
                "end": asdict(end),
                "trials": trials,
                "cpus": cpus[end],
                "facts": runner.facts,
                "lanes": {
                    connection.link.lane: dict(report.facts)
                    for connection, report in zip(runner.connections, reports, strict=True)
                },
                "warnings": [*warnings, *(each for report in reports for each in report.warnings)],
                "emulated": any(report.emulated for report in reports),
                "clock_cost_ns": lib.clock_cost_ns(),
                "rss_bytes": psutil.Process().memory_info().rss,
            }

        # After an error the lanes stay open, so that the witness hears the cause and no echo of it.
        reports = list(self._each(ends, run).values())
        gathered = self._world.gather(reports, self._patience_s)
        self._world.share(None, self._patience_s)  # nobody is still reading
        held.close()
        return {End(**report["end"]): report for each in gathered for report in each}

    def _each(self, ends: list[End], work: Callable[[End], _T]) -> dict[End, _T]:
        futures = {end: self._threads[end.role].submit(work, end) for end in ends}
        for future in wait(futures.values(), return_when=FIRST_EXCEPTION).done:
            future.result()
        return {end: future.result() for end, future in futures.items()}

    def _pin(self, end: End) -> list[int]:
        """Returns what the kernel says, and not what was asked for."""
        if (cpu := self._cpus[end.role]) is not None:
            os.sched_setaffinity(0, [cpu])
            if os.sched_getaffinity(0) != {cpu}:
                raise ConfigurationError(f"it cannot pin itself to CPU {cpu}.", "Check its cpuset.")
        return sorted(os.sched_getaffinity(0))
