"""Whether the stage split is true: an injected delay must show in its stage and in no other."""

import statistics
from collections.abc import Mapping
from typing import Any

from lanebench.bench.ranking import floors_apart
from lanebench.tools.peers.harness import Bench, Target

_STAGES = ("slot", "sync", "copy")
_DELAY_US = 10


def _figures_us(result: Mapping[str, Any]) -> dict[str, float]:
    stages = {stage: result["stages_ns"][stage] / 1000 for stage in _STAGES}
    return stages | {"headline": result["latency_ns"]["mean"] / 1000}


def run(bench: Bench) -> None:
    for transport in ("shm", "uds", "tcp"):
        for stage in _STAGES:
            settings = {"transport": transport, "size": 64, "wait": "spin", "duration": "50ms"}
            rises: list[dict[str, float]] = []
            for _ in range(4 * bench.rounds):
                pair = [
                    bench.result(**settings, inject=each)
                    for each in (None, f"{stage}={_DELAY_US}us")
                ]
                floors = [floor or 1e9 for each in pair for floor in each["trials"][0]["floors_ns"]]
                if not floors_apart(floors):
                    before, after = map(_figures_us, pair)
                    rises.append({key: after[key] - before[key] for key in before})
                if len(rises) == bench.rounds:
                    break
            _report(bench, f"{transport}, {_DELAY_US} µs in {stage}", stage, rises)


def _report(bench: Bench, name: str, stage: str, rises: list[dict[str, float]]) -> None:
    rise = (
        {key: statistics.median(each[key] for each in rises) for key in rises[0]} if rises else {}
    )
    near = Target(0.85 * _DELAY_US, 1.15 * _DELAY_US)
    bench.report(f"{name}: µs more in it", rise.pop(stage, None), near, f"{len(rises)} rounds")
    bench.report(f"{name}: µs more in the headline", rise.pop("headline", None), near)
    bench.report(
        f"{name}: most µs more in another", max(rise.values(), default=None), Target(most=2)
    )
