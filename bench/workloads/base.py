"""What a workload is: a script for the client and a service for the server (native/workload.h)."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from lanebench.bench.case import TRANSPORT, Case
from lanebench.bench.stores.base import Store
from lanebench.native.core import ffi

Warnings = list[tuple[str, str]]


@dataclass(frozen=True)
class Pass:
    """One stretch of a trial. It ends at the time or the count, whichever comes first."""

    name: str
    duration_s: float | None
    count: int | None

    @property
    def thorough(self) -> bool:
        return self.name == "warmup"

    @property
    def stamped(self) -> bool:
        return self.name == "stamped"


@dataclass(frozen=True)
class Input:
    """A user's file, read once by the driver. Clients get `data`, and results get `facts`."""

    data: bytes = b""
    facts: Mapping[str, Any] = field(default_factory=dict)


class Script:
    """`struct` begins with a `struct script`. `kept` is whatever it points into."""

    one_way = False
    #: Whether the script assembles a request from parts, and so copies on any transport.
    gathers = False

    def __init__(self, struct: Any, *kept: object) -> None:
        self.struct, self._kept = struct, kept
        self.pointer = ffi.cast("struct script *", struct)

    def begin(self, plan: Pass, client: Any) -> Pass:
        """Prepare for a pass of this `struct client`, and return it with its count in requests."""
        return plan

    def audit(self, ask: Callable[[bytes], bytes]) -> None:
        """In a pass named `audit`, check what the server now holds. `ask` makes a request."""


class Service:
    """`struct` begins with a `struct service`, and may point into a `store`."""

    def __init__(self, struct: Any, store: Store | None = None) -> None:
        self.struct, self.store = struct, store
        self.pointer = ffi.cast("struct service *", struct)
        self.facts = {"store_facts": store.facts()} if store else {}


class Workload(ABC):
    layers: ClassVar[tuple[str, ...]] = (TRANSPORT,)
    default_layers: ClassVar[tuple[str, ...]] = (TRANSPORT,)
    #: The Case fields that only some workloads use, with this one's default values for each.
    defaults: ClassVar[Mapping[str, tuple[Any, ...]]]

    def read_input(self, values: Mapping[str, Any]) -> Input:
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

    def message_bytes(self, case: Case) -> int:
        """The size of the largest message, either way."""
        return int(case.need("size_bytes"))

    def marker_bytes(self, case: Case) -> int:
        """A size that no request has, for the message that opens and closes a pass."""
        return 0

    def server_bytes(self, case: Case) -> int:
        """The memory that the service needs."""
        return 0

    def overlaps(self, case: Case) -> bool:
        """Whether the two ends work at the same time."""
        return case.depth > 1

    @abstractmethod
    def wire_bytes(self, case: Case) -> float | None:
        """What one operation puts on the wire, both ways together."""

    def passes(self, case: Case, given: Input) -> list[Pass]:
        half_s = case.duration_s / 2 if case.duration_s else None
        return [
            Pass("warmup", case.warmup_s, None),
            Pass("headline", case.duration_s, case.count),
            Pass("stamped", half_s, case.count and (case.count + 1) // 2),
        ]

    @abstractmethod
    def script(self, case: Case, index: int, data: memoryview) -> Script:
        """For the client with this number; `data` is the Input's."""

    @abstractmethod
    def service(self, case: Case) -> Service: ...
