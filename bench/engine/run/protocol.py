"""The calls that the engine makes on a worker, and their answers. They travel as JSON frames."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import msgspec

from lanebench.bench.engine.passes import Pass
from lanebench.bench.engine.plan.cast import Pairing, Seat
from lanebench.bench.engine.run.histogram import Histogram

FELLOW = ""


class Call(msgspec.Struct, tag_field="call", tag=True, forbid_unknown_fields=True):
    #: The case, by its number in the trial.
    key: int


class Open(Call):
    """Do all the slow set-up. A server listens, and answers with its address for each lane."""

    case: dict[str, Any]
    seat: Seat
    links: list[Pairing]
    #: What the descriptors that come with the call hold: "input" and "floor".
    files: list[str] = []
    secret: str | None = None
    host: str = "127.0.0.1"
    port: int = 0


class Connect(Call):
    """Answered with an EndReport."""

    #: For a client, where to reach each of its links.
    addresses: list[str]
    #: What each client answered to Open under FELLOW, if they talk among themselves.
    fellows: list[str] = []


class Play(Call):
    """One block. Answered with a Turn."""

    plan: Pass
    lead_in_s: float
    #: Rises through a trial.
    serial: int


class Describe(Call):
    """Answered with an EndReport, which covers all since Connect."""


AnyCall = Open | Connect | Play | Describe


class Measurement(msgspec.Struct, kw_only=True, omit_defaults=True):
    """One pass, as one client or one server thread saw it."""

    requests: int
    cpu_ns: int = 0
    #: How long its threads were ready to run, and had no CPU.
    waited_ns: int = 0
    ops: int = 0
    #: Those of them that the server sent, in a stream that runs both ways.
    returned_ops: int = 0
    keys: int = 0
    bytes: int = 0
    #: By its own host's clock.
    start_ns: int = 0
    window_ns: int = 0
    #: Summed: how long after it was due each request was written.
    lag_ns: int = 0
    #: From the start until the last paced request was due.
    span_ns: int = 0
    #: Cut from a trace's pauses, and so in neither that nor the window.
    skipped_ns: int = 0
    #: Summed: the server time that its requests were given.
    work_ns: int = 0
    #: The part of the latencies that is the program's own work, and no stage.
    outside_ns: int = 0
    latency: Histogram = Histogram()
    #: By stage, in a stamped pass.
    spent_ns: dict[str, int] = {}
    stamps: dict[str, int] = {}
    #: By the number of the server, for a client that has several.
    server_bytes: dict[int, int] = {}
    #: For a workload's own use: the time in each phase of its operations, and any other facts.
    phases_ns: dict[str, int] = {}
    facts: dict[str, Any] = {}

    @property
    def mean_lag_ns(self) -> float:
        """A batch of operations is due once, and so is an operation of many requests."""
        return self.lag_ns / min(self.requests, self.ops)


def total(parts: Sequence[Measurement]) -> Measurement:
    """Their sum, windows included."""
    whole = Measurement(requests=0, latency=Histogram.merge(part.latency for part in parts))
    for name in Measurement.__struct_fields__:
        values = [getattr(part, name) for part in parts]
        if isinstance(getattr(whole, name), int):
            setattr(whole, name, sum(values))
        elif isinstance(getattr(whole, name), dict) and name != "facts":
            setattr(whole, name, sum(map(Counter, values), Counter()))
    whole.facts = parts[-1].facts if parts else {}
    return whole


class Turn(msgspec.Struct, omit_defaults=True):
    #: One for each thread that asked, and for each that answered.
    asked: list[Measurement] = []
    answered: list[Measurement] = []
    #: The probes before and after, from their leader. None for one that the other end missed.
    floors_ns: list[float | None] = []


class EndReport(msgspec.Struct, kw_only=True):
    #: As the kernel has them.
    cpus: list[int]
    #: What each of its transports says about itself.
    lanes: dict[str, dict[str, Any]]
    warnings: list[tuple[str, str]]
    emulated: bool
    link_bytes_per_s: float | None
    #: What its transports say carried the bytes, or else why one of them does not say.
    path: list[str] = []
    path_reason: str | None = None
    clock_cost_ns: float
    peak_rss_bytes: int | None
    copy_floor_ns: float | None = None
    store_facts: dict[str, Any] | None = None
    memory_node: int | None = None
    memory_pages: dict[str, dict[str, float] | None] = {}
