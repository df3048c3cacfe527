"""Running the programs that measure the library and its rivals."""

import importlib.util
import statistics
import subprocess
import sys

from benchmarks.harness import Bench, Measure, Target
from lanebench.errors import LanebenchError
from lanebench.units import format_time

_LIMIT_S = 120


def output_of(command: list[str]) -> str:
    done = subprocess.run(command, capture_output=True, text=True, timeout=_LIMIT_S)
    if done.returncode:
        raise LanebenchError(f"`{' '.join(command)}` failed: {done.stderr}", "Run it by hand.")
    return done.stdout


def installed(bench: Bench, rival: str, package: str) -> bool:
    if not (found := bool(importlib.util.find_spec(package))):
        bench.skip(rival, f"{package} is not installed.")
    return found


def round_trip_ns(
    bench: Bench, contender: str, size_bytes: int, python: str = sys.executable
) -> Measure:
    command = [python, "-m", "benchmarks._library_echo", contender]
    command += map(str, (size_bytes, *bench.cpus))
    return lambda: float(output_of(command))


def report_extra_us(bench: Bench, name: str, more: str, less: str, messages: int) -> None:
    """What one contender adds to another at 64 B, for each of a round trip's `messages`."""
    measures = [round_trip_ns(bench, contender, 64) for contender in (more, less)]
    pairs = [[measure() for measure in measures] for _ in range(bench.rounds)]
    extras_us = [(longer - shorter) / messages / 1000 for longer, shorter in pairs]
    longer, shorter = map(format_time, pairs[extras_us.index(statistics.median_low(extras_us))])
    detail = f"round trips of {longer} against {shorter}; "
    detail += f"{min(extras_us):.2f} to {max(extras_us):.2f} over {bench.rounds} rounds"
    bench.report(name, statistics.median(extras_us), Target(most=2), detail)
