"""What a workload gives the engine's timed loops: a script for the client, and a service for the
server. Both are C structs, which native/workloads/workload.h describes."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from lanebench.bench.engine.passes import Pass
from lanebench.errors import LanebenchError
from lanebench.native.bindings import ffi


class Work(NamedTuple):
    """What the requests of a pass amounted to."""

    ops: int
    keys: int
    #: The bytes of payload, counted in one direction.
    bytes: int


class Storage(Protocol):
    """The data behind a server, in the layers that have a store."""

    @property
    def rows(self) -> memoryview | None:
        """Its values, if they lie in one block of memory."""

    @property
    def failure(self) -> LanebenchError | None:
        """Why it refused a request."""

    def facts(self) -> dict[str, Any]: ...


class Script:
    """It writes a client's requests, and checks the replies. `struct` starts with a C `script`."""

    #: Whether its requests get no reply.
    one_way = False
    #: Whether it assembles a request from parts, and so copies on any transport.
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
    """It checks requests, and answers them. `struct` starts with a C `service`."""

    #: Whether it works on a request in its slot, so that the loop need not copy it out first.
    reads_slots = False

    def __init__(self, struct: Any, store: Storage | None = None) -> None:
        self.struct, self.store = struct, store
        self.pointer = ffi.cast("struct service *", struct)
