"""Workloads by name. Each is a `base.Workload`, and is imported only when it is used."""

import functools
import pkgutil
from typing import TYPE_CHECKING, cast

from lanebench.errors import UsageError, suggest

if TYPE_CHECKING:
    from lanebench.bench.workloads.base import Workload

NAMES = {
    "pingpong": "echo:PingPong",
    "stream": "echo:Stream",
    "lookup": "embedding:Lookup",
    "update": "embedding:Update",
    "mixed": "embedding:Mixed",
    "replay": "replay:Replay",
}


@functools.cache
def load(name: str) -> "Workload":
    if name not in NAMES:
        raise UsageError(f"there is no workload {name!r}.", suggest(name, NAMES))
    return cast("Workload", pkgutil.resolve_name(f"{__name__}.{NAMES[name]}")())
