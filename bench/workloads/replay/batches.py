"""A trace as a client's script: its messages, in batches of one or more."""

from typing import Any

import numpy as np

from lanebench.bench.engine.case import Case
from lanebench.bench.engine.worker.scripts import Work
from lanebench.bench.workloads.shared.traces.schedule import Numbers, Schedule, schedule_of
from lanebench.bench.workloads.shared.traces.script import TraceScript
from lanebench.bench.workloads.shared.traces.settings import COALESCE
from lanebench.native.bindings import ffi, lib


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
