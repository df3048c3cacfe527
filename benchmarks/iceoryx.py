"""The library's `send` and `recv` beside iceoryx2's Python binding."""

import os
import sys

from benchmarks._programs import client_output, pinned
from benchmarks.harness import Bench, Rival, Target
from lanebench.errors import require_extra
from lanebench.units import format_time


def run(bench: Bench) -> None:
    require_extra("iceoryx2", "peers", "this comparison")

    def round_trips_per_s(library: str) -> float:
        echo = [sys.executable, "-m", "benchmarks._python_echo", library]
        name = f"lanebench-{os.urandom(4).hex()}"
        server = pinned(bench.cpus[1], *echo, "server", name)
        return float(client_output(server, pinned(bench.cpus[0], *echo, "client", name)))

    bench.compare(
        "Python round trips a second, 64 B",
        lambda rate: format_time(1e9 / rate),
        lambda: round_trips_per_s("lanebench"),
        [Rival("iceoryx2", lambda: round_trips_per_s("iceoryx2"), Target(least=12))],
    )
