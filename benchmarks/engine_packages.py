"""Our nixl and mooncake lanes beside a bare loop on the same calls."""

import functools
import itertools
import os
import subprocess
import sys
from pathlib import Path

from benchmarks._grid import results
from benchmarks.harness import Bench, Rival, Target
from lanebench.errors import LanebenchError
from lanebench.units import KIB, MIB, format_size, format_time

SIZES = (4 * KIB, MIB, 16 * MIB)


def _bare_ns(bench: Bench, engine: str, workload: str, size: int) -> float:
    """In a network namespace of its own, since the engines listen on every address."""
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    isolated = ["unshare", "--net", *as_root, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    program = [sys.executable, Path(__file__).with_name("_bare_engine.py")]
    command = list(map(str, [*isolated, *program, engine, workload, size, *bench.cpus]))
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    if done.returncode:
        raise LanebenchError(f"the bare loop on {engine} failed: {done.stderr}", "Run it by hand.")
    return float(done.stdout.split()[-1])


def _ours_ns(bench: Bench, engine: str, workload: str, size: int) -> float:
    (result,) = results(bench, transport=engine, workload=workload, size=size, duration="200ms")
    return float(result["latency_ns"]["mean"])


def run(bench: Bench) -> None:
    for case in itertools.product(("nixl", "mooncake"), ("get", "put"), SIZES):
        bench.compare(
            f"{case[0]} {case[1]}, {format_size(case[2])}",
            format_time,
            functools.partial(_ours_ns, bench, *case),
            [Rival("a bare loop", functools.partial(_bare_ns, bench, *case), Target(most=1.1))],
            steady_floor=False,
        )
