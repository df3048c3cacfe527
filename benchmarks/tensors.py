"""A tensor's round trip on `cpu`, beside a torch.multiprocessing queue."""

from benchmarks._tensor_echo import OURS, QUEUE, echo
from benchmarks.harness import Bench, Rival, Target
from lanebench.units import KIB, MIB, format_size, format_time

SIZES_BYTES = (4 * KIB, 64 * KIB, MIB, 16 * MIB, 256 * MIB)


def run(bench: Bench) -> None:
    with echo(bench, "cpu") as trip_ns:
        for size in SIZES_BYTES:
            bench.compare(
                f"Tensor round trip on cpu, {format_size(size)}",
                format_time,
                trip_ns(OURS, size),
                [Rival(QUEUE, trip_ns(QUEUE, size), Target(most=1))],
                steady_floor=False,  # a rival that sleeps has the host move the CPUs in every round
            )
