"""A runner plays the passes of one end of a case. A workload's ends.py makes its runners."""

import os
import queue
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from lanebench.bench.engine.case import Case
from lanebench.bench.engine.passes import Manner, Pass
from lanebench.bench.engine.plan.cast import share_of
from lanebench.bench.engine.run.control import STARTUP_S
from lanebench.bench.engine.run.protocol import Measurement, Turn
from lanebench.bench.engine.worker.scripts import Storage
from lanebench.bench.engine.workload import member, spec_of
from lanebench.bench.host.load import thread_waited_ns
from lanebench.errors import CorruptError, DeadlineError, LanebenchError
from lanebench.native.bindings import HUGE_PAGE_BYTES, Probe, ffi, lib, private_memory
from lanebench.transports.interface import instruments
from lanebench.transports.interface.channel import Channel
from lanebench.transports.interface.transport import Options

#: How long a native loop runs before it comes back for a look at the deadline.
CHUNK_NS = 50_000_000
_UNLIMITED = 1 << 62


@dataclass
class Post:
    """What a runner is given."""

    case: Case
    #: Its number among the clients, or among the servers.
    index: int
    cpus: tuple[int, ...]
    #: The `data` of the user's file. A server has none.
    data: memoryview
    #: The server's runner, if it is in the client's process.
    answerer: "Runner | None" = None
    #: The address at which others reach this host.
    host: str = "127.0.0.1"


@dataclass(frozen=True)
class Connection:
    channel: Channel
    lane: str
    server: int
    #: How many connections its link has.
    stripes: int


class Runner:
    """It makes its memory first, and is given its connections later."""

    store: Storage | None = None
    #: Where the other clients find it, if they talk among themselves.
    address: str | None = None

    def __init__(self, post: Post) -> None:
        self.case = post.case
        self.channels: list[Channel] = []

    def options(self, usual: Options) -> Options:
        """How its end of a channel is opened."""
        return usual

    def attach(self, connections: Sequence[Connection]) -> None:
        self.channels = [each.channel for each in connections]

    def join(self, addresses: Sequence[str]) -> None:
        """It is given every client's `address`, in their order."""

    def run(self, plan: Pass) -> Turn:
        raise NotImplementedError

    def audit(self) -> None:
        """Check what the last pass left behind. Both ends are called."""

    def meet(self, marker: bytes = b"") -> None:
        """A client opens a pass, and may have to wait for other clients to end theirs."""
        for channel in self.channels:
            channel.send(marker)
        timeout_s = self.case.timeout_s + STARTUP_S * (self.case.clients > 1)
        for channel in self.channels:
            if len(channel.recv(timeout_s)) != len(marker):
                raise wrong_payload()

    def set_probe(self, probe: Probe | None) -> None:
        for channel in self.channels:
            instruments.set_probe(channel, probe)


class Buffer:
    """Private memory, already touched and holding random bytes."""

    def __init__(self, size_bytes: int, seed: int) -> None:
        # An engine's slots lie on huge pages from this size up, and all lanes get the same terms.
        least_bytes = HUGE_PAGE_BYTES if size_bytes >= HUGE_PAGE_BYTES // 4 else 0
        self.view = private_memory(max(size_bytes, least_bytes))[:size_bytes]
        self.pointer = ffi.from_buffer(self.view)
        lib.payload_fill(self.pointer, size_bytes, lib.mix(seed))


def limits_of(plan: Pass) -> tuple[int, int]:
    """Its count and its duration in ns, as the native loops take them."""
    duration_ns = _UNLIMITED if plan.duration_s is None else round(plan.duration_s * 1e9)
    return _UNLIMITED if plan.count is None else plan.count, duration_ns


def in_place(case: Case, plan: Pass) -> bool:
    return case.payload == "inplace" or plan.manner is Manner.IN_PLACE


def lent(case: Case, plan: Pass, channel: Channel, inbox: Any) -> AbstractContextManager[None]:
    shares = plan.shares_copies and case.loop == "native" and spec_of(case).shares_copies
    return instruments.lent(channel, inbox if shares else ffi.NULL)


def probe_for(case: Case, plan: Pass, client: bool) -> Probe | None:
    """A delay in `copy` is part of moving the payload, and so is left out with it."""
    left_out = plan.manner.thorough or (case.inject == "copy" and plan.manner.omit)
    if client and case.inject and not left_out:
        return Probe(plan.manner.stamped, (case.inject, round(case.inject_s * 1e9)))
    return Probe(True) if plan.manner.stamped else None


def stamped(measurement: Measurement, probe: Probe | None) -> Measurement:
    if probe and probe.pointer.stamping:
        measurement.spent_ns, measurement.stamps = probe.spent_ns(), probe.stamps()
    return measurement


def tag_seed(case: Case) -> int:
    return int(lib.mix(case.seed))


def dice_for(plan: Pass, *place: int) -> int:
    """A seed that differs with the place of its client or session."""
    return int(lib.mix(lib.mix(plan.luck) ^ hash(place) % 2**64))


def wrong_payload() -> LanebenchError:
    return CorruptError(
        "a message failed its check: a wrong sequence number, byte, key or row.",
        "The transport, the store or this host's memory is at fault; do not trust this lane.",
    )


def no_progress(case: Case) -> LanebenchError:
    return DeadlineError(
        f"the server made no progress for {case.timeout_s:g} s.",
        "Check that it is not stopped or cut off, or raise --timeout.",
    )


def native_failure(channel: Channel, result: int) -> LanebenchError:
    return instruments.failure_of(channel, result) or wrong_payload()


def in_threads(
    jobs: Sequence[Callable[[], Measurement]], cpus: tuple[int, ...]
) -> list[Measurement]:
    """Run the jobs, each on its share of the CPUs. The first gets the whole process's CPU time."""
    if len(jobs) == 1:
        return [jobs[0]()]
    outcomes: queue.SimpleQueue[Measurement | Exception] = queue.SimpleQueue()

    def work(index: int) -> None:
        try:
            os.sched_setaffinity(0, share_of(cpus, index, len(jobs)))
            measurement = jobs[index]()
            measurement.waited_ns = thread_waited_ns()
            outcomes.put(measurement)
        except Exception as error:
            outcomes.put(error)

    start_ns = time.process_time_ns()
    for index in range(len(jobs)):
        threading.Thread(target=work, args=(index,), daemon=True).start()
    measurements = []
    for _ in jobs:
        if isinstance(outcome := outcomes.get(), Exception):
            raise outcome
        outcome.cpu_ns = 0
        measurements.append(outcome)
    measurements[0].cpu_ns = time.process_time_ns() - start_ns
    return measurements


def make(end: str, post: Post) -> Runner:
    """The runner that the case's workload has for this end, which is "client" or "server"."""
    maker: Callable[[Post], Runner] = member(post.case.workload, "ends", end, Runner)
    return maker(post)
