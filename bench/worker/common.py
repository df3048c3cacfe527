"""What the client's and the server's passes share."""

import os
import queue
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from lanebench.bench.case import Case
from lanebench.bench.placement import share_of
from lanebench.errors import CorruptError, LanebenchError
from lanebench.native.core import Probe, ffi, lib, private_memory
from lanebench.transports.channel import Channel
from lanebench.transports.native_channel import NativeChannel
from lanebench.transports.wire import Frame

#: How long a native loop runs before it comes back for a look at the deadline.
CHUNK_NS = 50_000_000


class Buffer:
    """Private memory, already touched and holding random bytes."""

    def __init__(self, size_bytes: int, seed: int) -> None:
        self.view = private_memory(size_bytes)
        self.pointer = ffi.from_buffer(self.view)
        lib.payload_fill(self.pointer, size_bytes, lib.mix(seed))


def tag_seed(case: Case) -> int:
    return int(lib.mix(case.seed))


def stamps_of(probe: Probe | None) -> Frame:
    return {"spent_ns": probe.spent_ns(), "stamps": probe.stamps()} if probe else {}


def wrong_payload() -> LanebenchError:
    return CorruptError(
        "a message failed its check: a wrong sequence number, byte, key or row.",
        "The transport, the store or this host's memory is at fault; do not trust this lane.",
    )


def native_failure(channel: Any, result: int) -> LanebenchError:
    assert isinstance(channel, NativeChannel)
    if result == lib.LB_CORRUPT and not channel._lane.failure:
        return wrong_payload()
    return channel._lane_error(result)


def lane_of(channel: Channel) -> Any:
    """The `struct lane *`, or null for a channel with no C data path."""
    return channel._lane if isinstance(channel, NativeChannel) else ffi.NULL


def in_threads(jobs: Sequence[Callable[[], Frame]], cpus: tuple[int, ...]) -> list[Frame]:
    """Run the jobs, each on its share of the CPUs. The first gets the whole process's CPU time."""
    if len(jobs) == 1:
        return [jobs[0]()]
    outcomes: queue.SimpleQueue[Frame | Exception] = queue.SimpleQueue()

    def work(index: int) -> None:
        try:
            os.sched_setaffinity(0, share_of(cpus, index, len(jobs)))
            outcomes.put(jobs[index]() | {"cpu_ns": 0})
        except Exception as error:
            outcomes.put(error)

    start_ns = time.process_time_ns()
    for index in range(len(jobs)):
        threading.Thread(target=work, args=(index,), daemon=True).start()
    measurements = []
    for _ in jobs:
        if isinstance(outcome := outcomes.get(), Exception):
            raise outcome
        measurements.append(outcome)
    measurements[0]["cpu_ns"] = time.process_time_ns() - start_ns
    return measurements
