"""A case: one lane, one workload, and the value of every setting that applies to them.

The engine's own settings are declared here. Workloads and transports declare theirs.
"""

import functools
import math
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

from lanebench.bench.engine.layers import LAYERS, NO_TRANSPORT, Layer
from lanebench.bench.host.topology import format_cpu_list, parse_cpu_list
from lanebench.errors import UsageError
from lanebench.settings import COUNT, SIZE, SWITCH, TEXT, TIME, Kind, Role, Setting, choice
from lanebench.units import MIB, format_count, format_size, parse_rate, parse_size

_T = TypeVar("_T")
MAX_SIZE_BYTES = 256 * MIB
#: As many lanes as one thread can wait on.
MAX_LINKS = 256
#: What `--rate max` is read as, until the plan makes a search of it.
MAX_RATE = math.inf
FASTEST_RATE = 1e10
#: Without --repeat or --max-time, a case gets this many trials however long they take.
LEAST_TRIALS = 5
_DAY_S = 86400


def _transport(text: str) -> str:
    from lanebench.transports.library import registry  # slow, and --help does without it

    return registry.canonical(text)


def _sizes(text: str) -> list[int]:
    first, dots, last = text.partition("..")
    low, high = parse_size(first), parse_size(last if dots else first)
    if low > high:
        raise UsageError(f"{text} runs backwards.", f"Write {last}..{first}.")
    return sorted({low, high, *(2**n for n in range(64) if low < 2**n < high)})


def _memory(text: str) -> str:
    return str(int(text)) if text.isdecimal() else str(choice("client", "server").parse(text))


def _rate(text: str) -> float:
    if text.lower() == "max":
        return MAX_RATE
    if (rate := parse_rate(text)) > FASTEST_RATE:
        raise UsageError(
            f"{text} is out of range.", f"Use up to {_say_rate(FASTEST_RATE)}, or max."
        )
    return rate


def _say_rate(rate: float) -> str:
    return "max" if rate == MAX_RATE else format_count(rate).replace(" ", "")


def parse_percent(text: str) -> float:
    """A bare 0.05 or 5 could each mean two things, so the sign is needed."""
    if not (match := re.fullmatch(r"\s*([0-9]{1,9}(?:\.[0-9]*)?|\.[0-9]+)\s*%\s*", text)):
        raise UsageError(f"cannot read {text!r} as a percentage.", "Write it like 5%.")
    return float(match[1]) / 100


_LAYER = choice(*LAYERS, **{layer.alias: name for name, layer in LAYERS.items()})
_CPUS: Kind[tuple[int, ...]] = Kind("LIST", tuple[int, ...], parse_cpu_list, format_cpu_list)
_RATE: Kind[float] = Kind("N", float, _rate, _say_rate)
_PERCENT: Kind[float] = Kind("PERCENT", float, parse_percent, lambda share: f"{100 * share:g}%")
_CASE, _METHOD = Role.CASE, Role.UNMATCHED

# fmt: off
LAYER = Setting("layer", _LAYER, "storage, ps or model. [storage,ps]", role=_CASE, label="{}")
#: Only `lanebench cluster` has these.
WORKERS = Setting(
    "workers", COUNT, "Workers, which are the first ranks.",
    limits=(1, MAX_LINKS), role=_CASE, many=False, label="{} worker{s}")
SERVERS = Setting(
    "servers", COUNT, "Dedicated servers, which are the rest.",
    limits=(1, MAX_LINKS), role=_CASE, many=False, label="{} server{s}")
COLOCATE = Setting(
    "colocate", SWITCH, "A server beside each worker, in N or 2N ranks.", "off",
    role=_CASE, many=False, label=lambda together: "co-located" if together else "dedicated")
CONNECTIONS = Setting(
    "connections", COUNT, "TCP connections on each link.", "1",
    limits=(1, MAX_LINKS), label="{} connection{s}")
COLLECTIVE = Setting[str | None](
    "collective", choice("mpi", "gloo", "nccl"), "What reduces: mpi, gloo or nccl. [mpi]",
    role=_METHOD)
CLUSTER = (WORKERS, SERVERS, COLOCATE, CONNECTIONS)


class Case:
    """Immutable. A setting that does not apply to it is None."""

    transport = Setting(
        "transport", Kind[str]("NAME", str, _transport),
        "shm, uds, tcp, rdma, ucx, libfabric, nixl, mooncake, grpc, brpc, null, or a plug-in. "
        "[shm,uds,tcp,rdma]", label="{}")
    #: plan/catalogue.py gives it its choices and its help.
    workload = Setting("workload", Kind[str]("NAME", str, str), "", role=_CASE, label="{}")
    #: The size of a message. A workload may work it out from settings of its own.
    size_bytes = Setting(
        "size", replace(SIZE, parse=_sizes), "Like 8, 4KiB, 1MB, or 8..1MiB.", "64,4KiB,64KiB,1MiB",
        limits=(0, MAX_SIZE_BYTES), role=_CASE | Role.SIZE, key="size_bytes", label=format_size,
        short="-s")
    #: The name of its --variant.
    variant = Setting[str | None]("variant_name", TEXT, "", key="variant", label="{}")
    wait = Setting[str | None](
        "wait", choice("spin", "block", "adaptive"),
        "spin, block or adaptive. [spin; adaptive for a stream to a peer; block on a shared CPU]",
        role=Role.LANE | Role.REVISED, label="{}")
    loop = Setting(
        "loop", choice("native", "python"), "native or python. [native]",
        role=_CASE, label="{} loop")
    payload = Setting(
        "payload", choice("copy", "inplace"), "copy or inplace.", "copy", role=_CASE, label="{}")
    depth = Setting(
        "depth", COUNT, "Requests in flight; for a stream, its slots.", "1",
        limits=(1, 65536), role=_CASE | Role.DERIVED)
    slots = Setting[int | None](
        "slots", COUNT, "Slots in each direction. [by size and depth]",
        limits=(1, 65536), role=Role.LANE | Role.DERIVED, label="{} slot{s}")
    rate = Setting[float | None](
        "rate", _RATE,
        "Requests a second, timed from when each is due; max: the most that meets --require. "
        "[closed loop]",
        limits=(0.01, MAX_RATE), role=_CASE, label="{}/s")
    #: Under --rate max. The case then has no rate, as each trial finds its own.
    search = Setting[bool | None](
        "search", SWITCH, "", role=_CASE, label=lambda _: "highest rate")
    arrivals = Setting[str | None](
        "arrivals", choice("even", "poisson"), "Under --rate: even or poisson.", "even",
        role=_CASE, label="{} arrivals")
    think_time_s = Setting(
        "think_time", TIME, "Busy time after each reply.", "0",
        limits=(0, 60), role=_CASE, key="think_time_s", label="think {}")
    inject = Setting[str | None](
        "inject_stage", choice("slot", "sync", "copy"), "",
        role=_CASE | _METHOD, key="inject", label="delay in {}")
    inject_s = Setting(
        "inject_s", TIME, "", "0", limits=(0, 60), role=_CASE | _METHOD, label="{} injected")
    clients = Setting(
        "clients", COUNT, "Client processes.", "1",
        limits=(1, MAX_LINKS), role=_CASE, label="{} client{s}")
    server_threads = Setting(
        "server_threads", COUNT, "Serving threads.", "1",
        limits=(1, MAX_LINKS), role=_CASE, label="{} thread{s}")
    client_cpus = Setting(
        "client_cpus", _CPUS, "CPUs for the clients, like 0-3,8.",
        role=_CASE | Role.LOCAL, many=False, label="client on {}", replaces=("cpus",))
    #: Empty if the peer is to choose.
    server_cpus = Setting(
        "server_cpus", _CPUS, "CPUs for the server's threads.",
        role=_CASE | Role.LOCAL, many=False, label="server on {}", replaces=("cpus",))
    memory = Setting[str | None](
        "memory", Kind("WHERE", str, _memory),
        "Place ring and table: client, server or a NUMA node.", role=_CASE)
    peer = Setting[str | None](
        "peer", replace(TEXT, metavar="HOST[:PORT]"), "Where `lanebench serve` runs.",
        role=_CASE | Role.LOCAL, many=False, label="{}")
    duration_s = Setting[float | None](
        "duration", TIME, "The timed work of a case in one trial. [20ms; 100ms if paced or gated]",
        limits=(1e-6, _DAY_S), role=_METHOD, key="duration_s", many=False, short="-D",
        replaces=("count",))
    count = Setting[int | None](
        "count", COUNT, "Operations in one trial, in place of a time.",
        limits=(1, 10**15), role=_METHOD, many=False, short="-n", replaces=("duration",))
    warmup_s = Setting(
        "warmup", TIME, "The pass that checks every byte.", "20ms",
        limits=(0, _DAY_S), role=_METHOD, key="warmup_s", many=False)
    repeat = Setting[int | None](
        "repeat", COUNT, "Exactly this many trials. [until --precision or --max-time]",
        limits=(1, 10_000), role=_METHOD, many=False, replaces=("precision", "max_time"))
    precision = Setting(
        "precision", _PERCENT, "Stop when every headline is known this well.", "5%",
        limits=(0.0001, 1), role=_METHOD, many=False, replaces=("repeat",))
    max_time_s = Setting[float | None](
        "max_time", TIME, "Or else after this long. [20s, or five trials if they take longer]",
        limits=(0.001, _DAY_S), role=_METHOD, key="max_time_s", many=False, replaces=("repeat",))
    timeout_s = Setting(
        "timeout", TIME, "Time without progress.", "10s",
        limits=(0.001, _DAY_S), role=_METHOD, key="timeout_s", many=False)
    seed = Setting(
        "seed", COUNT, "For payloads and keys.", "1",
        limits=(0, 2**63 - 1), role=_METHOD, many=False)
    # fmt: on

    def __init__(self, values: Mapping[str, Any]) -> None:
        """`values` are by key. They are not checked: plan/catalogue.py does that."""
        #: Those that are not None.
        self.values: dict[str, Any] = {"client_cpus": (), "server_cpus": ()} | {
            key: tuple(value) if isinstance(value, list) else value
            for key, value in values.items()
            if value is not None
        }

    def get(self, setting: Setting[_T]) -> _T | None:
        return self.values.get(setting.key)

    def __getitem__(self, setting: Setting[_T | None]) -> _T:
        """A setting that this case must have."""
        if (value := self.get(setting)) is None:
            raise UsageError(f"the case has no {setting.key}.", "Use one lanebench at both ends.")
        return value

    def replace(self, **values: object) -> "Case":
        return Case(self.values | values)

    @property
    def layer(self) -> Layer:
        return LAYERS[self[LAYER]]

    @property
    def has_lane(self) -> bool:
        """A model whose tables are its own has none, although its layer has."""
        return self.layer.has_lane and self.transport != NO_TRANSPORT

    @property
    def is_null(self) -> bool:
        """Whether it measures the harness alone, in one process, and carries nothing anywhere."""
        return self.transport == "null"

    @property
    def lanes(self) -> list[str]:
        """Its transports. A cluster's links can have several, as in `shm+tcp`; a collective
        moves its bytes itself."""
        ours = self.has_lane and not self.get(COLLECTIVE)
        return self.transport.split("+") if ours else []


    @functools.cached_property
    def _identity(self) -> frozenset[tuple[str, Any]]:
        return frozenset(self.values.items())

    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Case) and self._identity == other._identity

    def __repr__(self) -> str:
        return f"Case({self.values})"
