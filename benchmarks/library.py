"""What the pool costs: a small round trip beside another release's, and memory after 1 GiB.

Set BASELINE_PYTHON to the Python of an environment that has the other release.
"""

import multiprocessing
import os
import re
import time
from pathlib import Path

import numpy as np
import psutil

import lanebench
from benchmarks._library import round_trip_ns
from benchmarks.harness import Bench, Rival, Target
from lanebench.units import KIB, MIB, format_time

_IDLE_S = 1


def run(bench: Bench) -> None:
    if baseline := os.environ.get("BASELINE_PYTHON"):
        theirs = round_trip_ns(bench, "plain", 64, baseline)
        with bench.kept_awake():
            bench.compare(
                "Python round trip of 64 B, default arguments",
                format_time,
                round_trip_ns(bench, "plain", 64),
                [Rival("the baseline", theirs, Target(most=1.05))],
            )
    else:
        bench.skip("Python round trip of 64 B", "BASELINE_PYTHON is not set.")
    for url in (f"shm://peers-{os.getpid()}", "tcp://127.0.0.1:0"):
        name = f"MiB still in use {_IDLE_S} s after 1 GiB has been read, {url.partition(':')[0]}"
        detail = "both processes' private memory, and all the shared memory of the host"
        bench.report(name, _memory_left_bytes(url) / MIB, Target(most=64), detail)


def _echo_sizes(url: str) -> None:
    with lanebench.connect(url) as channel:
        while size := len(channel.recv()):
            channel.send(b"%d" % size)


def _memory_left_bytes(url: str) -> int:
    def in_use_bytes() -> int:
        usages = [psutil.Process(pid).memory_info() for pid in (os.getpid(), reader.pid)]
        shared_kib = re.findall(r"^Shmem: +(\d+)", Path("/proc/meminfo").read_text(), re.M)[0]
        return sum(int(each.rss - each.shared) for each in usages) + int(shared_kib) * KIB

    with lanebench.listen(url) as listener:
        context = multiprocessing.get_context("fork")
        reader = context.Process(target=_echo_sizes, args=(listener.url,), daemon=True)
        reader.start()
        with listener.accept() as channel:
            before = in_use_bytes()
            channel.send(np.ones(1024 * MIB, np.uint8))
            assert int(channel.recv()) == 1024 * MIB
            time.sleep(_IDLE_S)
            after = in_use_bytes()
            channel.send(b"")
    reader.join()
    return after - before
