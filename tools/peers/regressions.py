"""How often `compare --fail-over 5%` cries wolf, and how often it catches a doubling."""

import statistics
from collections.abc import Sequence
from typing import Any

import lanebench
from lanebench.bench.compare import Change, compare
from lanebench.errors import from_status
from lanebench.tools.peers.harness import Bench, Target

COMPARISONS = 20
FAIL_OVER = 0.05
#: The smallest shm round trip follows the floor most closely, so it is the hardest to judge.
_CASE = {"transport": "shm", "size": 64, "repeat": 12, "duration": "10ms", "warmup": "5ms"}


def run(bench: Bench, comparisons: int = COMPARISONS) -> None:
    """Each plain run is compared with the next, and with one delayed by its own median latency."""

    def measure(**more: object) -> dict[str, Any]:
        record = lanebench.run(**_CASE, cpus=bench.cpus, **more)
        if (result := record["results"][0])["status"] != "ok":
            raise from_status(result["status"], result["message"])
        return record

    same, doubled, old = list[Change](), list[Change](), measure()
    for _ in range(comparisons):
        delay_ns = round(old["results"][0]["latency_ns"]["p50"])
        doubled += compare(old, measure(inject=f"copy={delay_ns}ns")).changes
        new = measure()
        same += compare(old, new).changes
        old = new
    for name, changes, target in (
        ("false alarms", same, Target(most=comparisons // 20)),
        ("doublings caught", doubled, Target(least=comparisons - comparisons // 20)),
    ):
        alarms = sum(change.exceeds(FAIL_OVER) for change in changes)
        bench.report(f"compare, {name} in {comparisons}", alarms, target, _detail(changes))


def _detail(changes: Sequence[Change]) -> str:
    ratios = sorted(change.slowdown.value for change in changes if change.slowdown)
    floors_ns = [
        trial["floor_ns"]
        for change in changes
        for trial in (*change.old["trials"], *change.new["trials"])
        if trial["floor_ns"]
    ]
    return (
        f"ratios {ratios[0]:.2f} to {ratios[-1]:.2f}, median {statistics.median(ratios):.2f}; "
        f"{_CASE['repeat']} trials a run; floor {min(floors_ns, default=0):.0f} to "
        f"{max(floors_ns, default=0):.0f} ns"
    )
