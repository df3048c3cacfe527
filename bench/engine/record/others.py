"""The time that others took from a block: another process on its CPUs, or a CPU quota.

The kernel says how long the ends waited for a CPU, which is the most that can have been taken. An
operation that was interrupted is also far slower than the rest, and that shows how much really was.
"""

from dataclasses import dataclass

from lanebench.bench.engine.run.blocks import Block

#: The warnings by which a trial is known to have shared its CPUs. Without one, a wait for a CPU is
#: the run's own doing: a wake-up, or two of its ends on one CPU.
SHARED_CPU_CODES = frozenset(("busy_cpu", "throttled"))
#: The note of a stage that has no figure for this reason.
HIDDEN = "not measured, because other processes or a CPU quota took time from the same CPUs"
#: The scheduler gives another process at least about this long at a time.
TIME_SLICE_NS = 500_000
#: If others took less than this share of a block, it hardly matters where that time fell.
_SLIGHT_SHARE = 0.15


@dataclass(frozen=True)
class Taken:
    """What others took from one block, in all."""

    time_ns: float = 0
    #: Whether the time is known well enough to be subtracted. Otherwise it is an upper bound.
    exact: bool = False
    slight: bool = True


def taken_from(block: Block, serial: bool) -> Taken:
    """`serial` says that the steps of an operation follow each other, and do not overlap."""
    asked = block.asked
    waits_ns = asked.waited_ns, block.answered.waited_ns
    usual_ns = asked.latency.percentile(50)
    # Only among operations that are shorter than a time slice is the usual one uninterrupted.
    exact = bool(serial and usual_ns and usual_ns < TIME_SLICE_NS)
    if exact and usual_ns:
        excess_ns = asked.latency.excess_ns(usual_ns, usual_ns + TIME_SLICE_NS / 5)
        time_ns = min(sum(waits_ns), max(excess_ns - asked.lag_ns, 0))
    else:
        time_ns = min(max(waits_ns), asked.window_ns)
    busy_ns = asked.latency.sum_ns - asked.lag_ns if serial and usual_ns else asked.window_ns
    return Taken(time_ns, exact, time_ns <= _SLIGHT_SHARE * busy_ns)
