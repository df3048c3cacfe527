"""How long the command line takes beyond what it measures."""

import statistics
import subprocess
import sys
import tempfile
import time

from lanebench.tools.peers.harness import Bench, Target

#: A 20 ms warm-up, a 100 ms headline pass and a 50 ms stamped pass.
_PASSES_S = 0.17


def _wall_s(rounds: int, *arguments: str) -> float:
    times_s = []
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(rounds):
            start = time.perf_counter()
            command = [sys.executable, "-m", "lanebench", *arguments]
            subprocess.run(command, cwd=folder, capture_output=True, check=True, timeout=120)
            times_s.append(time.perf_counter() - start)
    return statistics.median(times_s)


def run(bench: Bench) -> None:
    bench.report("lanebench --help, s", _wall_s(bench.rounds, "--help"), Target(most=0.3))
    for repeat in (1, 5):
        one_case = f"run --transport shm --size 64 --repeat {repeat}".split()
        overhead_s = _wall_s(bench.rounds, *one_case) - repeat * _PASSES_S
        bench.report(
            f"one case, {repeat} trial(s): s beyond its passes", overhead_s, Target(most=1)
        )
    bench.report("the default run, s", _wall_s(1, "run"), Target(most=30))
