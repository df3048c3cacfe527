"""A trace as a client's script: its messages, in batches of one or more."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from lanebench.bench.engine.case import Case
from lanebench.bench.engine.passes import Manner, Pass
from lanebench.bench.engine.workload import Script, Work
from lanebench.bench.workloads.shared.service import REPLY_SIZE, ServerTime
from lanebench.bench.workloads.shared.traces.schedule import Numbers, Schedule
from lanebench.bench.workloads.shared.traces.settings import COALESCE
from lanebench.native.bindings import ffi, lib


def schedule_of(case: Case, data: bytes | memoryview) -> Schedule:
    """--reply-size and --server-time stand in for the columns that the trace lacks."""
    found, time = Schedule.unpack(data), ServerTime.of(case)
    if case.get(REPLY_SIZE) is not None and not len(found.replies_bytes):
        found = replace(found, replies_bytes=np.full(len(found), case[REPLY_SIZE], np.uint64))
    if time.mean_ns:
        draw = (
            np.random.default_rng(case.seed).standard_exponential if time.exponential else np.ones
        )
        found = replace(found, server_times_ns=(draw(len(found)) * time.mean_ns).astype(np.uint64))
    return found


def running_total(values: Numbers) -> Numbers:
    """Of those before each, and then of all."""
    totals = np.zeros(len(values) + 1, np.uint64)
    np.cumsum(values, out=totals[1:])
    return totals


def batch_edges(offsets: Numbers, coalesce_bytes: int) -> Numbers:
    """A batch leaves with the message that brings it to `coalesce_bytes`, or with the last one."""
    count = len(offsets) - 1
    if not coalesce_bytes:
        return np.arange(count + 1, dtype=np.uint64)
    edges = [0]
    while edges[-1] < count:
        full = offsets.searchsorted(offsets[edges[-1]] + np.uint64(coalesce_bytes))
        edges.append(min(int(full), count))
    return np.array(edges, np.uint64)


def largest_batch(schedule: Schedule, coalesce_bytes: int) -> tuple[int, int]:
    """The most reply bytes, and the most server time in ns, that any batch comes to."""
    columns = schedule.replies_bytes, schedule.server_times_ns
    if coalesce_bytes:
        starts = batch_edges(running_total(schedule.sizes_bytes), coalesce_bytes)[:-1].astype(int)
        replies, times = (np.add.reduceat(each, starts) if len(each) else each for each in columns)
        columns = replies, times
    return int(columns[0].max(initial=0)), int(columns[1].max(initial=0))


class TraceScript(Script):
    """Plays the first messages of a schedule: at full speed in whole repeats, or once on time."""

    def __init__(self, struct: Any, case: Case, schedule: Schedule) -> None:
        super().__init__(struct)
        self._repeat = schedule.repeat(case)
        self._searched = functools.partial(schedule.searched, case)
        self._timing = schedule.timed(case) if len(schedule.times_ns) and not case.search else None
        #: How many of its messages are ever played.
        self.reach = max(self._repeat, len(self._timing.times_ns) if self._timing else 0)

    def rewind(self, messages: int, times_ns: Any, first: int) -> int:
        """Starts again at the request `first`. Returns how many requests the messages make."""
        raise NotImplementedError

    def begin(self, plan: Pass, client: Any) -> Pass:
        client.timed, client.eager = plan.manner is Manner.TIMED and not plan.untimed, True
        if client.timed and plan.load:
            self._timing = self._searched(plan.load)
        if client.timed and (timing := self._timing):
            timing.apply(client)
            times_ns = ffi.from_buffer("uint64_t[]", timing.times_ns)
            return Pass(plan.manner, None, self.rewind(len(times_ns), times_ns, client.sent))
        requests = self.rewind(self._repeat, ffi.NULL, client.sent)
        client.lap = 0 if plan.untimed else requests
        laps = -(-(plan.count or 0) // self._repeat)
        return Pass(plan.manner, plan.duration_s, laps * requests or None)


class ReplayScript(TraceScript):
    def __init__(self, case: Case, data: memoryview) -> None:
        schedule = schedule_of(case, data)
        super().__init__(ffi.new("struct replay_script *"), case, schedule)
        columns = schedule.sizes_bytes, schedule.replies_bytes, schedule.server_times_ns
        totals = [running_total(each[: self.reach]) if len(each) else each for each in columns]
        self._totals = [ffi.from_buffer("uint64_t[]", it) if len(it) else ffi.NULL for it in totals]
        self._played = self._edges = batch_edges(totals[0], case[COALESCE])
        self.gathers = bool(case[COALESCE])

    def rewind(self, messages: int, times_ns: Any, first: int) -> int:
        self._played = np.append(self._edges[self._edges < messages], np.uint64(messages))
        edges, batches = ffi.from_buffer("uint64_t[]", self._played), len(self._played) - 1
        lib.replay_script_init(self.struct, *self._totals, edges, batches)
        self.struct.times_ns, self.struct.first = times_ns, first
        return batches

    def end(self, requests: int) -> Work:
        return Work(self.pointer.items, 0, max(self.pointer.bytes, self.struct.replied_bytes))
