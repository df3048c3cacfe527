"""shm beside itself: tuned by hand, and driven from Python. And a ring's memory and set-up time."""

import functools
import itertools
import os
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import lanebench
from benchmarks._grid import OURS, Grid, results, sweeps
from benchmarks._library import round_trip_ns
from benchmarks.harness import Bench, Target
from lanebench.units import KIB, MIB, format_size

_WORKLOADS = "pingpong,stream"
#: For each size, the slots to try by hand: a few, a rotation's worth, and far more.
_SLOTS = {64: (2, 256, 16384), 4 * KIB: (2, 64, 1024), 64 * KIB: (2, 48, 256), MIB: (2, 4, 16)}


def run(bench: Bench) -> None:
    _by_hand(bench)
    _from_python(bench)
    _memory(bench)
    _connecting(bench)


def _by_hand(bench: Bench) -> None:
    grid = Grid("the defaults' speed / the best by hand")
    for _ in range(sweeps(bench)):
        for size, slots in _SLOTS.items():
            for result in results(bench, workload=_WORKLOADS, size=size):
                grid.add_result((result["workload"], size), OURS, result)
            copies = "plain,stream" if size > KIB else "plain"
            for result in results(bench, workload=_WORKLOADS, size=size, slots=slots, copy=copies):
                choice = f"{result['slots']} {result['copy']}"
                grid.add_result((result["workload"], size), choice, result)
    grid.report(bench, lambda cell: 0.9)


def _from_python(bench: Bench) -> None:
    """A plain program for round trips, since `--loop python` adds microseconds of checks.

    The library has no halves, so the native loop is kept from them too.
    """
    grid = Grid("send and recv_into's speed / the native loop's")
    for _, size in itertools.product(range(bench.rounds), (64 * KIB, MIB, 16 * MIB)):
        with bench.kept_awake():
            (native,) = results(bench, size=size, copy="plain")
            for band in native["bands"]:  # by the median, as the program gives it
                band["ops_per_s"] = 1e9 / band["latency_ns"]["p50"]
            grid.add_result(("pingpong", size), "native", native)
            grid.measure(bench, ("pingpong", size), OURS, functools.partial(_per_s, bench, size))
        flags = {"workload": "stream", "loop": "native,python", "copy": "plain"}
        for result in results(bench, size=size, **flags):
            contender = OURS if result["loop"] == "python" else "native"
            grid.add_result(("stream", size), contender, result)
    grid.report(bench, lambda cell: 0.9)


def _per_s(bench: Bench, size_bytes: int) -> float:
    return 1e9 / round_trip_ns(bench, "buffers", size_bytes)()


def _memory(bench: Bench) -> None:
    found = results(bench, workload=_WORKLOADS, warmup="1ms", duration="1ms")
    most = max(found, key=lambda result: result["lane"]["client"]["segment_bytes"])
    size_mib = most["lane"]["client"]["segment_bytes"] / 2 / MIB
    detail = f"{most['workload']}, {format_size(most['size_bytes'])}"
    bench.report("ring memory in MiB a direction, default sizes", size_mib, Target(most=8), detail)


def _connecting(bench: Bench) -> None:
    url, times_ms = f"shm://peers-{os.urandom(4).hex()}", []
    with lanebench.listen(url) as listener, ThreadPoolExecutor(1) as pool:
        for _ in range(bench.rounds):
            accepted, start = pool.submit(listener.accept), time.perf_counter()
            with lanebench.connect(url), accepted.result():
                times_ms.append(1000 * (time.perf_counter() - start))
    name = "connecting in ms, with the library's defaults"
    bench.report(name, statistics.median(times_ms), Target(most=20), f"worst {max(times_ms):.1f}")
