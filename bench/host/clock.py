"""The clock that every figure is read from: its source, its cost and its step."""

import functools
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from lanebench.bench.host.sysfs import read_text
from lanebench.native.bindings import ffi, lib

_SOURCES = Path("/sys/devices/system/clocksource/clocksource0")
#: Counters that a process reads without a system call, the bare ones before a hypervisor's.
_FAST_SOURCES = (
    *("tsc", "arch_sys_counter", "timebase", "tod", "riscv_clocksource"),
    *("kvm-clock", "hyperv_clocksource_tsc_page"),
)
_SAMPLES = 4096
#: The kernel rounds each reading to whole nanoseconds, so equal intervals differ by this much.
_ROUNDING_NS = 2


def describe() -> dict[str, Any]:
    return {
        "name": "CLOCK_MONOTONIC",
        "source": read_text(_SOURCES / "current_clocksource") or None,
        "sources": read_text(_SOURCES / "available_clocksource").split(),
        "cost_ns": round(lib.clock_cost_ns(), 1),
        "step_ns": own_step_ns(),
    }


@functools.cache
def own_step_ns() -> int | None:
    """The step of this host's clock."""
    intervals_ns = ffi.new("uint64_t[]", _SAMPLES)
    return step_ns(list(intervals_ns[0 : lib.clock_intervals_ns(intervals_ns, _SAMPLES)]))


def step_ns(intervals_ns: Sequence[int]) -> int | None:
    """Intervals of assorted lengths gather at multiples of the step, even if a read takes longer.

    The shortest interval would tell only the larger of the step and the cost.
    """
    groups = [[0]]
    for interval_ns in sorted(intervals_ns):
        if interval_ns - groups[-1][-1] > _ROUNDING_NS:
            groups.append([])
        groups[-1].append(interval_ns)
    if any(group[-1] - group[0] > 2 * _ROUNDING_NS for group in groups):
        return 1
    common = (group for group in groups[1:] if len(group) > len(intervals_ns) / 500)
    centres_ns = [0, *(sum(group) / len(group) for group in common)]
    return min((round(high - low) for low, high in pairwise(centres_ns)), default=None)


def switch_command(clock: dict[str, Any]) -> str | None:
    """For the facts from `describe`: the command that selects a better source, if there is one."""
    offered = clock.get("sources", ())
    best = next((name for name in _FAST_SOURCES if name in offered), clock["source"])
    command = f"echo {best} | sudo tee {_SOURCES}/current_clocksource"
    return None if best == clock["source"] else command
