"""A user's trace of messages, with or without coalescing (native/replay.h).

The headline and stamped passes send the trace as fast as it goes, which gives the throughput. If it
has times, one more pass keeps to them, and that one gives the latency.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanebench.bench.case import MAX_SIZE_BYTES, Case
from lanebench.bench.workloads.base import Input, Pass, Script, Service, Warnings, Workload
from lanebench.bench.workloads.echo import echo_service
from lanebench.errors import UsageError
from lanebench.native.core import ffi, lib
from lanebench.units import format_size

Numbers = NDArray[np.uint64]

#: How much of a trace's time is played, unless --duration is longer.
TIMED_PASS_S = 2.0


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


def _timed_pass_s(case: Case) -> float:
    return max(case.duration_s or 0, TIMED_PASS_S)


class _ReplayScript(Script):
    def __init__(self, case: Case, data: memoryview) -> None:
        sizes, self._times_ns = np.frombuffer(data, np.uint64).reshape(2, -1)
        self._offsets = np.concatenate([np.zeros(1, np.uint64), sizes.cumsum(dtype=np.uint64)])
        self._edges = batch_edges(self._offsets, case.need("coalesce_bytes"))
        self.gathers = bool(case.coalesce_bytes)
        super().__init__(ffi.new("struct replay_script *"))
        self._played = self._edges

    def begin(self, plan: Pass, client: Any) -> Pass:
        client.timed, client.eager = plan.name == "timed", True
        messages, laps = len(self._times_ns), 0
        if client.timed:
            end_ns = np.uint64((plan.duration_s or 0) * 1e9)
            messages = min(
                int(self._times_ns.searchsorted(end_ns, "right")), plan.count or messages
            )
        elif plan.count:
            laps = -(-plan.count // messages)
            messages = min(messages, plan.count)
        self._played = np.append(self._edges[self._edges < messages], np.uint64(messages))
        batches = len(self._played) - 1
        offsets, edges = (ffi.from_buffer("uint64_t[]", a) for a in (self._offsets, self._played))
        lib.replay_script_init(self.struct, offsets, edges, batches)
        self.struct.first = client.sent
        # A faster lane must not get a different part of the trace.
        client.lap = 0 if plan.thorough else batches
        if client.timed:
            self.struct.times_ns = ffi.from_buffer("uint64_t[]", self._times_ns)
            return Pass(plan.name, None, batches)
        return replace(plan, count=laps * batches or None)


class Replay(Workload):
    defaults = {"trace": (None,), "coalesce_bytes": (0,), "depth": (16,)}

    def read_input(self, values: Mapping[str, Any]) -> Input:
        if "trace" not in values:
            raise UsageError("replay has nothing to replay.", "Give it --trace FILE.")
        from lanebench.bench.inputs.trace import read_trace

        trace = read_trace(Path(values["trace"]))
        sizes = trace.sizes_bytes
        times_ns = np.zeros_like(sizes) if trace.times_ns is None else trace.times_ns
        facts = {
            "messages": len(sizes),
            "bytes": int(sizes.sum()),
            "largest_bytes": int(sizes.max()),
            "span_s": None if trace.times_ns is None else int(times_ns[-1]) / 1e9,
        }
        return Input(sizes.tobytes() + times_ns.tobytes(), {"trace_file": facts})

    def settle(self, case: Case, given: Input) -> Case:
        facts = given.facts["trace_file"]
        size_bytes = min(facts["largest_bytes"] + case.need("coalesce_bytes"), facts["bytes"])
        if size_bytes > MAX_SIZE_BYTES:
            raise UsageError(
                f"{case.trace} needs messages of up to {format_size(size_bytes)}.",
                f"Lower --coalesce, or split those over {format_size(MAX_SIZE_BYTES)}.",
            )
        return replace(case, size_bytes=size_bytes, rate=None, think_time_s=0)

    def warnings(self, case: Case, given: Input, l3_bytes: int | None) -> Warnings:
        span_s = given.facts["trace_file"]["span_s"] or 0
        if span_s <= _timed_pass_s(case):
            return []
        return [
            (
                "trace_cut",
                f"latency comes from the first {_timed_pass_s(case):g} s of the trace's "
                f"{span_s:g} s. Raise --duration to play more.",
            )
        ]

    def message_bytes(self, case: Case) -> int:
        return max(super().message_bytes(case), int(lib.ACK_BYTES)) + 1

    def marker_bytes(self, case: Case) -> int:
        return self.message_bytes(case)

    def overlaps(self, case: Case) -> bool:
        return case.depth > 1 or bool(case.coalesce_bytes)

    def wire_bytes(self, case: Case) -> float | None:
        return None

    def passes(self, case: Case, given: Input) -> list[Pass]:
        passes = super().passes(case, given)
        if given.facts["trace_file"]["span_s"] is not None:
            passes.append(Pass("timed", _timed_pass_s(case), case.count))
        return passes

    def script(self, case: Case, index: int, data: memoryview) -> Script:
        return _ReplayScript(case, data)

    def service(self, case: Case) -> Service:
        return echo_service(lib.REPLY_ACK)
