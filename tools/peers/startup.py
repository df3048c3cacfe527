"""How long the command line takes beyond what it measures, and what the default run costs."""

import json
import statistics
import subprocess
import sys
import tempfile
import time

from lanebench.tools.peers.harness import Bench, Target
from lanebench.units import MIB

#: A 20 ms warm-up, a 100 ms headline pass and a 50 ms stamped pass.
_PASSES_S = 0.17


def _timed(*arguments: str) -> tuple[float, str]:
    command = [sys.executable, "-m", "lanebench", *arguments]
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        output = subprocess.check_output(
            command, cwd=folder, stderr=subprocess.DEVNULL, text=True, timeout=120
        )
        return time.perf_counter() - start, output


def _overhead_s(repeat: int) -> float:
    wall_s, output = _timed(*f"run --json --transport shm --size 64 --repeat {repeat}".split())
    (result,) = json.loads(output)["results"]
    return wall_s - _PASSES_S * (len(result["trials"]) + len(result["set_aside_trials"]))


def run(bench: Bench) -> None:
    rounds = range(bench.rounds)
    help_s = statistics.median(_timed("--help")[0] for _ in rounds)
    bench.report("lanebench --help, s", help_s, Target(most=0.3))
    for repeat in (1, 5):
        overhead_s = statistics.median(_overhead_s(repeat) for _ in rounds)
        name = f"one case, --repeat {repeat}: s beyond its passes"
        bench.report(name, overhead_s, Target(most=1))
    wall_s, output = _timed("run", "--json")
    bench.report("the default run, s", wall_s, Target(most=30))
    ran = [each for each in json.loads(output)["results"] if each["status"] == "ok"]
    peak_bytes = max(peak or 0 for each in ran for peak in each["peak_rss_bytes"].values())
    bench.report("the default run's largest worker, MiB", peak_bytes / MIB, Target(most=200))
