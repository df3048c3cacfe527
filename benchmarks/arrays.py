"""Array round trips between Python processes, beside other libraries and beside plain bytes."""

import importlib.util

from benchmarks._library import report_extra_us, round_trip_ns
from benchmarks.harness import Bench, Rival, Target
from lanebench.units import KIB, MIB, format_size, format_time

SIZES_BYTES = (64, 4 * KIB, 64 * KIB, MIB, 16 * MIB)
#: Each one's name, its contender in _library_echo.py, and the package that it needs.
_RIVALS = (
    ("pyzmq", "pyzmq", "zmq"),
    ("multiprocessing.Pipe", "pipe", "multiprocessing"),
    ("torch.multiprocessing", "torch_queues", "torch"),
    ("iceoryx2", "iceoryx2", "iceoryx2"),
)


def run(bench: Bench) -> None:
    report_extra_us(bench, "µs that an array adds to a message of bytes", "arrays", "plain", 2)
    present = {}
    for name, contender, package in _RIVALS:
        if importlib.util.find_spec(package):
            present[name] = contender
        else:
            bench.skip(name, f"{package} is not installed.")
    for size in SIZES_BYTES:
        target = Target(most=0.5 if size <= 64 * KIB else 1)
        bench.compare(
            f"Array round trip, {format_size(size)}",
            format_time,
            round_trip_ns(bench, "views", size),
            [
                Rival(name, round_trip_ns(bench, each, size), target)
                for name, each in present.items()
            ],
            steady_floor=False,  # rivals that sleep have the host move the CPUs in every round
        )
