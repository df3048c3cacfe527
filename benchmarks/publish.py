"""`publish` and `subscribe` at 1 MiB: beside pyzmq and iceoryx2, and as readers are added."""

import sys

from benchmarks._library import installed, output_of
from benchmarks.harness import Bench, Measure, Rival, Target
from lanebench.units import MIB, format_time

_WAIT, _CPU = range(2)


def _measure(contender: str, readers: int, figure: int) -> Measure:
    command = [sys.executable, "-m", "benchmarks._broadcast", contender, str(readers), str(MIB)]
    return lambda: float(output_of(command).split()[figure])


def run(bench: Bench) -> None:
    bench.compare(
        "The writer's CPU for a 1 MiB broadcast, 8 readers",
        format_time,
        _measure("lanebench", 8, _CPU),
        [Rival("1 reader", _measure("lanebench", 1, _CPU), Target(most=1.5))],
        steady_floor=False,
    )
    bench.compare(
        "A 1 MiB broadcast until the last of 4 readers has it",
        format_time,
        _measure("lanebench", 4, _WAIT),
        [
            Rival(name, _measure(name, 4, _WAIT), Target(most=most))
            for name, package, most in (("pyzmq", "zmq", 1 / 3), ("iceoryx2", "iceoryx2", 1))
            if installed(bench, name, package)
        ],
        steady_floor=False,
    )
