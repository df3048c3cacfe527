"""Array round trips between Python processes, beside other libraries and beside plain bytes."""

from dataclasses import replace

from benchmarks._library import installed, report_extra_us, round_trip_ns
from benchmarks.harness import Bench, Rival, Target
from lanebench.units import KIB, MIB, format_size, format_time

SIZES_BYTES = (64, 4 * KIB, 64 * KIB, MIB, 16 * MIB, 256 * MIB)
#: Each one's name, its contender in _library_echo.py, and the package that it needs.
_RIVALS = (
    ("pyzmq", "pyzmq", "zmq"),
    ("torch.multiprocessing", "torch_queues", "torch"),
    ("iceoryx2", "iceoryx2", "iceoryx2"),
)
_ROUNDS_AT_THE_LARGEST = 3


def run(bench: Bench) -> None:
    report_extra_us(bench, "µs that an array adds to a message of bytes", "arrays", "plain", 2)
    present = {name: each for name, each, package in _RIVALS if installed(bench, name, package)}
    for size in SIZES_BYTES:
        if size == SIZES_BYTES[-1]:
            bench = replace(bench, rounds=min(bench.rounds, _ROUNDS_AT_THE_LARGEST))
        target = Target(most=0.5 if size <= 64 * KIB else 1)
        rivals = [
            Rival(name, round_trip_ns(bench, each, size), target) for name, each in present.items()
        ]
        # Our server hands a long array back without a copy, as torch's does. iceoryx2's must copy,
        # so this shows how much of the gap is that copy.
        if size >= 64 * KIB:
            copied = round_trip_ns(bench, "views-copied", size)
            rivals.append(Rival("ours with a new array for the reply", copied, Target()))
        bench.compare(
            f"Array round trip, {format_size(size)}",
            format_time,
            round_trip_ns(bench, "views", size),
            rivals,
            steady_floor=False,  # rivals that sleep have the host move the CPUs in every round
        )
