"""How long the command line takes beyond what it measures."""

import statistics
import subprocess
import sys
import tempfile
import time

from benchmarks.harness import Bench, Target

_TOO_MANY = (
    "--size",
    ",".join(map(str, range(1000))),
    "--depth",
    ",".join(map(str, range(1, 100))),
)


def _timed(status: int, *arguments: str) -> float:
    command = [sys.executable, "-m", "lanebench", *arguments]
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)
        if done.returncode != status:
            raise RuntimeError(f"lanebench {arguments[0]} exited {done.returncode}: {done.stderr}")
        return time.perf_counter() - start


def run(bench: Bench) -> None:
    one_case = ("run", "--transport", "shm", "--size", "64", "--repeat", "1")
    for name, most_s, status, arguments in (
        ("lanebench --help", 0.3, 0, ["--help"]),
        ("one trial of one case", 1, 0, one_case),
        ("refusing a plan of 396,000 cases", 1, 2, ["run", *_TOO_MANY]),
    ):
        time_s = statistics.median(_timed(status, *arguments) for _ in range(bench.rounds))
        bench.report(f"{name}, s", time_s, Target(most=most_s))
