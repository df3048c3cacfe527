"""From the flags of `lanebench cluster` to its cases."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from lanebench.bench import estimate, workloads
from lanebench.bench.case import MAX_SIZE_BYTES, PS, Case
from lanebench.bench.settings import SETTINGS, Values, read_settings
from lanebench.bench.workloads.base import Input, Warnings
from lanebench.errors import LanebenchError, UsageError, suggest
from lanebench.native.core import lib
from lanebench.transports import registry
from lanebench.units import GIB, MIB, format_size, parse_count, parse_size

AUTO, PUSHPULL = "auto", "pushpull"
WORKLOADS = (PUSHPULL, "lookup", "update")
VALUE_BYTES = 4
MAX_LINKS: int = lib.WAIT_MAX_LANES
_MAX_CASES = 1000
_TABLE = ("store", "rows", "value_size", "batch", "dist")
_TENSOR = ("model_size", "partition_size")
_RDMA = ("verb", "device", "ib_port", "gid_index", "mtu", "qps", "tclass", "sl", "relaxed_ordering")
_COMMON = ("wait", "depth", "slots", "duration", "count", "warmup", "repeat", "timeout", "seed")


@dataclass(frozen=True)
class ClusterCase:
    """In `case`, `clients` is the workers, `size_bytes` a partition or a batch of rows, and
    `transport` what was asked for."""

    case: Case
    servers: int
    connections: int
    model_bytes: int | None

    @property
    def workers(self) -> int:
        return self.case.clients

    @property
    def op_bytes(self) -> int:
        """What one worker's step or batch carries, counted one way."""
        return int(self.model_bytes or self.case.need("size_bytes"))

    @property
    def shard(self) -> Case:
        """The case as one server's store sees it."""
        return replace(self.case, rows=-(-self.case.need("rows") // self.servers))

    @property
    def message_bytes(self) -> int:
        if not self.model_bytes:
            return workloads.load(self.case.workload).message_bytes(self.case)
        shard_bytes = -(-self.model_bytes // (VALUE_BYTES * self.servers)) * VALUE_BYTES
        return int(lib.PUSH_HEADER_BYTES + min(self.case.need("size_bytes"), shard_bytes))


@dataclass(frozen=True)
class Plan:
    workers: int
    servers: int
    colocate: bool
    ipc: bool
    interface: str | None
    link_bytes_per_s: float | None
    cases: tuple[ClusterCase, ...]
    warnings: Warnings
    goal: str | None
    out: str | None

    @property
    def timeout_s(self) -> float:
        return self.cases[0].case.timeout_s


def make_plan(given: Mapping[str, Any]) -> Plan:
    """`given` has the flags that were given, by name, as they were typed."""
    values = read_settings({k: v for k, v in given.items() if k in SETTINGS and k not in _OWN})
    values |= {name: _read(name, raw) for name, raw in given.items() if name in _OWN}
    workers, servers = _head_count(values, bool(given.get("colocate")))
    if (links := max(workers, servers) * max(values.get("connections", (1,)))) > MAX_LINKS:
        raise UsageError(
            f"a rank would have {links} connections, and can wait on {MAX_LINKS}.",
            "Lower --connections, --workers or --servers.",
        )
    names = values.get("workload", (PUSHPULL,))
    cases = [case for name in names for case in _cases(name, values, workers, servers)]
    unused = (*_TENSOR * (PUSHPULL not in names), *_TABLE * (names == (PUSHPULL,)))
    return Plan(
        workers,
        servers,
        colocate=bool(given.get("colocate")),
        ipc=not given.get("no_ipc"),
        interface=given.get("interface"),
        link_bytes_per_s=values.get("link_bandwidth"),
        cases=tuple(cases),
        warnings=[
            ("unused_setting", f"{_flag(name)} applies to no case of this run.")
            for name in unused
            if name in values
        ],
        goal=values.get("goal"),
        out=values.get("out"),
    )


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _count(text: str) -> int:
    if not 1 <= (count := parse_count(text)) <= MAX_LINKS:
        raise UsageError(f"{text} is out of range.", f"Use 1 to {MAX_LINKS}.")
    return count


def _floats(most_bytes: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not 0 < (size := parse_size(text)) <= most_bytes or size % VALUE_BYTES:
            raise UsageError(
                f"{text} is no size for float32 values.",
                f"Use a multiple of {VALUE_BYTES} bytes, up to {format_size(most_bytes)}.",
            )
        return size

    return parse


def _workload(text: str) -> str:
    if text.lower() not in WORKLOADS:
        raise UsageError(f"a cluster cannot run {text!r}.", suggest(text.lower(), WORKLOADS))
    return text.lower()


def _transport(text: str) -> str:
    return AUTO if text.lower() == AUTO else registry.canonical(text)


#: The flags that `run` lacks, or reads in another way.
_OWN: Mapping[str, Callable[[str], Any]] = {
    "workers": _count,
    "servers": _count,
    "link_bandwidth": estimate.parse_bandwidth,
    "workload": _workload,
    "transport": _transport,
    "connections": _count,
    "model_size": _floats(1024 * GIB),
    "partition_size": _floats(MAX_SIZE_BYTES),
}


def _read(name: str, raw: str | list[str]) -> Any:
    try:
        if isinstance(raw, str):
            return _OWN[name](raw.strip())
        return tuple(dict.fromkeys(_OWN[name](part.strip()) for part in ",".join(raw).split(",")))
    except LanebenchError as error:
        raise UsageError(f"{_flag(name)}: {error}") from None


def _head_count(values: Values, colocate: bool) -> tuple[int, int]:
    workers = values.get("workers")
    servers = values.get("servers", workers if colocate else None)
    if not (workers and servers):
        raise UsageError(
            "a cluster needs --workers, and --servers or --colocate.",
            "Try: mpiexec -n 4 lanebench cluster --workers 2 --servers 2",
        )
    if colocate and servers != workers:
        raise UsageError(
            f"--colocate puts a server beside each of {workers} workers, and --servers is "
            f"{servers}.",
            "Leave --servers out.",
        )
    return workers, servers


def _cases(name: str, values: Values, workers: int, servers: int) -> Iterator[ClusterCase]:
    axes: dict[str, tuple[Any, ...]] = {"model_size": (None,)}
    if name == PUSHPULL:
        axes["model_size"] = values.get("model_size", (32 * MIB,))
        axes |= {"size_bytes": values.get("partition_size", (MIB,)), "depth": (4,)}
    else:
        axes |= workloads.load(name).defaults
    for setting in (SETTINGS[each] for each in (*_COMMON, *_RDMA, *_TABLE * (name != PUSHPULL))):
        if (value := values.get(setting.name)) is not None:
            axes[setting.key] = value if setting.many else (value,)
    axes["connections"] = values.get("connections", (1,))
    axes["transport"] = values.get("transport", (AUTO,))
    if math.prod(map(len, axes.values())) > _MAX_CASES:
        raise UsageError(f"the plan has over {_MAX_CASES:,} cases.", "Shorten the lists.")
    for chosen in itertools.product(*axes.values()):
        fields = dict(zip(axes, chosen, strict=True))
        connections, model_bytes = fields.pop("connections"), fields.pop("model_size")
        case = Case(PS, workload=name, clients=workers, **fields)
        if name != PUSHPULL:
            case = workloads.load(name).settle(case, Input())
        yield _settle(ClusterCase(case, servers, connections, model_bytes))


def _settle(draft: ClusterCase) -> ClusterCase:
    case = draft.case
    pieces = draft.model_bytes // VALUE_BYTES if draft.model_bytes else case.need("rows")
    if pieces < draft.servers:
        kind, flag = ("values", "--model-size") if draft.model_bytes else ("rows", "--rows")
        raise UsageError(
            f"{pieces} {kind} cannot be shared by {draft.servers} servers.", f"Raise {flag}."
        )
    if case.duration_s is None and case.count is None:
        case = replace(case, duration_s=0.1)
    slots = case.slots or max(min(case.depth, 2 * MIB // draft.message_bytes), 2)
    return replace(draft, case=replace(case, slots=slots))
