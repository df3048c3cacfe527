"""Lookups beside numpy.take and beside the store alone; and the server's memory and set-up time."""

import os
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.harness import Bench, Rival, Target
from lanebench.bench.workloads.embeddings.stores.table import Dense
from lanebench.units import MIB, format_count, format_size

_ROWS, _VALUE_BYTES, _BATCH = 1_000_000, 512, 500
_BATCHES = 2500


def run(bench: Bench) -> None:
    _speed(bench)
    _scale(bench)


def _speed(bench: Bench) -> None:
    # numpy asks for huge pages for a large array, as our table does.
    table = np.ones((_ROWS, _VALUE_BYTES // 4), np.float32)
    out, generator = np.empty_like(table[:_BATCH]), np.random.default_rng(1)

    def take() -> float:
        os.sched_setaffinity(0, [bench.cpus[1]])
        batches = list(generator.integers(_ROWS, size=(_BATCHES, _BATCH)))
        start = time.perf_counter()
        for keys in batches:
            np.take(table, keys, 0, out, "clip")
        return _BATCHES * _BATCH / (time.perf_counter() - start)

    def numpy() -> float:
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(take).result()

    def storage() -> float:
        return float(bench.result(workload="lookup", layer="storage")["keys_per_s"])

    def over_shm() -> float:
        return float(bench.result(workload="lookup", layer="ps", depth=4)["keys_per_s"])

    def form(rate: float) -> str:
        return f"{format_count(rate)} keys/s"

    rival = Rival("numpy.take", numpy, Target(least=1.4))
    bench.compare("dense, storage-only", form, storage, [rival], steady_floor=False)
    rival = Rival("numpy.take", numpy, Target(least=1.6))
    bench.compare("lookup over shm, depth 4", form, over_shm, [rival])
    flags = {"workload": "lookup", "transport": "shm", "depth": 4, "max_time": "5s"}
    runs = [bench.record(**flags).results[-1] for _ in range(bench.rounds)]
    detail = ", ".join(f"{each.retention:.2f} at {each.floor_ns or 0:.0f} ns" for each in runs)
    retention = statistics.median(each.retention or 0 for each in runs)
    bench.report("its retention", retention, Target(least=0.95), detail)


def _scale(bench: Bench) -> None:
    def peak_bytes(rows: int) -> int:
        result = bench.result(workload="lookup", layer="ps", depth=4, rows=rows)
        return int(result["peak_rss_bytes"]["server"])

    def set_up_s(rows: int) -> float:
        # A hypervisor may have taken free memory back. An untimed table makes it supply that again.
        Dense(rows, _VALUE_BYTES)
        start = time.perf_counter()
        store = Dense(rows, _VALUE_BYTES)
        elapsed_s = time.perf_counter() - start
        del store
        return elapsed_s

    small, large = peak_bytes(_ROWS), peak_bytes(10 * _ROWS)
    share = small / (1.2 * _ROWS * _VALUE_BYTES + 150 * MIB)
    name = "server's peak memory / (1.2 × table + 150 MiB)"
    bench.report(name, share, Target(most=1), format_size(small))
    bench.report("memory, 10M rows / 1M", large / small, Target(most=10), format_size(large))
    bench.compare(
        "table set-up, 10M rows",
        "{:.2f} s".format,
        lambda: set_up_s(10 * _ROWS),
        [Rival("1M rows", lambda: set_up_s(_ROWS), Target(most=10))],
        steady_floor=False,
    )
