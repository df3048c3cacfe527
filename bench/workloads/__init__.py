"""Workloads by name. Each is a `base.Workload`, and is imported only when it is used."""

import functools
import pkgutil
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from lanebench.bench.engine.workload import Workload

NAMES = {
    "pingpong": "echo.workload:PingPong",
    "stream": "duplex:Stream",
    "get": "regions.workload:Get",
    "put": "regions.workload:Put",
    "atomic": "regions.workload:Atomic",
    "lookup": "embeddings.one_sided:Lookup",
    "update": "embeddings.workload:Update",
    "mixed": "embeddings.workload:Mixed",
    "replay": "replay.workload:Replay",
    "kvcache": "kvcache.workload:KvCache",
    "pushpull": "training.workload:PushPull",
    "allreduce": "allreduce:AllReduce",
    "links": "links.workload:Links",
}
#: Those whose latency is their headline, when one operation is under way at a time.
ROUND_TRIPS = ("pingpong", "get", "put", "atomic")


@functools.cache
def load(name: str) -> "Workload":
    return cast("Workload", pkgutil.resolve_name(f"{__name__}.{NAMES[name]}")())
