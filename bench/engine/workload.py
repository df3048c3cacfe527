"""What a workload is: a client's script and a server's service (native/workloads/workload.h)."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import msgspec

from lanebench.bench.engine.case import FASTEST_RATE, Case
from lanebench.bench.engine.layers import TRANSPORT, Layer
from lanebench.bench.engine.passes import Manner, Pass
from lanebench.bench.workloads.embeddings.stores.base import Stock
from lanebench.native.bindings import ffi
from lanebench.settings import Setting

#: Pairs of code and message.
Warnings = list[tuple[str, str]]


class KeysFile(msgspec.Struct):
    lookups: int
    distinct: int
    empty: int
    ignored_columns: list[str] = []


class TraceFile(msgspec.Struct):
    messages: int
    bytes: int
    largest_bytes: int
    span_s: float | None
    ignored_columns: list[str] = []
    #: Totals, or None if it has no such column.
    reply_bytes: int | None = None
    server_time_s: float | None = None
    #: The most that are in use at once.
    connections: int | None = None


class KvTotals(msgspec.Struct):
    """Of one play of the whole trace."""

    requests: int
    tokens: int
    moved_tokens: int
    moved_bytes: int
    transfers: int


@dataclass(frozen=True)
class Input:
    """A user's file, read once by the driver. Clients get `data`."""

    data: bytes = b""
    #: The line that says what was read.
    summary: str = ""
    keys_file: KeysFile | None = None
    trace_file: TraceFile | None = None


class Work(NamedTuple):
    """What the requests of a pass amounted to."""

    ops: int
    keys: int
    #: Of payload, in one direction.
    bytes: int


class Knob(NamedTuple):
    """What --rate max turns."""

    #: Of the setting.
    key: str
    #: The operations a second that are offered when it is 1.
    per_s: float
    #: Of the passes whose latency it bears on.
    manner: Manner
    #: Its value in the case that workers open. Each pass then brings its own.
    opening: float


class Script:
    """`struct` begins with a `struct script`."""

    one_way = False
    #: Whether the script assembles a request from parts, and so copies on any transport.
    gathers = False

    def __init__(self, struct: Any) -> None:
        self.struct, self.pointer = struct, ffi.cast("struct script *", struct)

    def begin(self, plan: Pass, client: Any) -> Pass:
        """Prepare for a pass of this `struct client`, and return it with its count in requests."""
        return plan

    def end(self, requests: int) -> Work:
        raise NotImplementedError

    def audit(self, ask: Callable[[bytes], bytes]) -> None:
        """Check that the server holds what the last pass wrote. `ask` makes a request."""


class Service:
    """`struct` begins with a `struct service`, and may point into a `store`."""

    def __init__(self, struct: Any, store: Stock | None = None) -> None:
        self.struct, self.store = struct, store
        self.pointer = ffi.cast("struct service *", struct)


class Workload:
    layers: ClassVar[tuple[Layer, ...]] = (TRANSPORT,)
    #: The settings that it uses and that not every workload does.
    settings: ClassVar[tuple[Setting[Any], ...]]
    #: Where its defaults are not the settings' own. An empty one is left to `settle`.
    defaults: ClassVar[Mapping[Setting[Any], str]] = {}
    #: The settings that choose it, when --workload is not given.
    implied_by: ClassVar[tuple[Setting[Any], ...]] = ()
    #: The flags that lower the memory that it needs.
    memory_flags: ClassVar[str] = "--size or --slots"
    #: Whether a cluster needs --servers or --colocate for it.
    has_servers: ClassVar[bool] = True
    #: Whether its script and service move payloads between the slots and places of their own.
    places_payloads: ClassVar[bool] = False

    def extra_settings(self, case: Case) -> tuple[Setting[Any], ...]:
        """Those that only some of its cases have, such as a store's."""
        return ()

    def fixed(self, case: Case) -> Mapping[str, object]:
        """The settings that this case has no use for, by key, with the value that they get."""
        return {}

    def exclusion(self, case: Case) -> str | None:
        """Why there is no such case. It is left out of the plan."""
        return None

    def read_input(self, case: Case) -> Input:
        return Input()

    def settle(self, case: Case, given: Input) -> Case:
        """Fill in what follows from the other settings."""
        return case

    def check(self, case: Case) -> None:
        """Raise if the client's host cannot run the case."""

    def check_server(self, case: Case) -> None:
        """Raise if the server's host cannot."""

    def warnings(self, case: Case, given: Input, l3_bytes: int | None) -> Warnings:
        return []

    def kv_totals(self, case: Case, given: Input) -> KvTotals | None:
        return None

    def runners(self, case: Case) -> tuple[str, str]:
        """The client's and the server's, in worker/runners.py. An empty name is no server."""
        return case.layer.client, "server"

    def apart(self, case: Case) -> object:
        """Unless this is None, its processes hold only the cases for which it is equal."""
        return case if case.layer.is_program else None

    def crowded(self, case: Case) -> bool:
        """Whether requests can wait behind others that a pass is able to leave out."""
        several = case.clients > 1 and self.runners(case)[0] == case.layer.client
        return several or bool(case.rate and case.depth > 1)

    def message_bytes(self, case: Case) -> int:
        """The size of the largest message, either way."""
        return case.size_bytes

    def reply_bytes(self, case: Case) -> int | None:
        """The size of the largest reply, if replies are payloads of the server's own."""
        return None

    def marker_bytes(self, case: Case) -> int:
        """A size that no request has, for the message that opens and closes a pass."""
        return 0

    def client_bytes(self, case: Case) -> int:
        """The memory that one client needs, beside its lanes and its buffers for them."""
        return 0

    def server_bytes(self, case: Case) -> int:
        """The same, for one server."""
        return 0

    def table(self, case: Case) -> object:
        """Cases of one process for which this is equal share their `server_bytes`."""
        return case

    def overlaps(self, case: Case) -> bool:
        """Whether one client has several operations under way."""
        return case.depth > 1

    def usual_wait(self, case: Case) -> str:
        """For ends that have CPUs of their own."""
        return "spin"

    def audits(self, case: Case) -> bool:
        """Whether what a pass wrote is read back after it."""
        return False

    def hidden_stages(self, case: Case) -> dict[str, str]:
        """Those that cannot be observed in this case, each with the reason."""
        return {}

    def unsplit(self, case: Case) -> str | None:
        """Why its operations have no stages, if they have none."""
        return None

    def timed_s(self, case: Case, given: Input) -> float | None:
        """The length of a pass that keeps to the input's own times, if it has any."""
        return None

    def knob(self, case: Case, given: Input) -> Knob:
        return Knob(Case.rate.key, 1, Manner.HEADLINE, FASTEST_RATE)

    def wire_bytes(self, case: Case) -> float | None:
        """What one operation puts on the wire, both ways together."""
        return None

    def script(self, case: Case, index: int, data: memoryview) -> Script:
        """For the client with this number; `data` is the Input's."""
        raise NotImplementedError

    def service(self, case: Case) -> Service:
        raise NotImplementedError
