"""A user's trace of messages, with or without coalescing (native/workloads/replay.h).

It is sent as fast as it goes, which gives the throughput. If it has times, one more pass keeps to
them, and that one gives the latency. A server does without numpy, so that is imported late.
"""

from typing import TYPE_CHECKING

from lanebench.bench.engine.case import MAX_RATE, MAX_SIZE_BYTES, Case
from lanebench.bench.engine.passes import Manner
from lanebench.bench.engine.workload import (
    Input,
    Knob,
    Script,
    Service,
    TraceFile,
    Warnings,
    Workload,
)
from lanebench.bench.workloads.echo.workload import echo_service
from lanebench.bench.workloads.shared.service import REPLY_SIZE, SERVER_TIME
from lanebench.bench.workloads.shared.traces import settings as flags
from lanebench.bench.workloads.shared.traces.settings import COALESCE, SPEED, TRACE
from lanebench.errors import UsageError
from lanebench.native.bindings import ffi, lib
from lanebench.units import format_size, format_time

if TYPE_CHECKING:
    from lanebench.bench.inputs.trace import Numbers, Trace
    from lanebench.bench.workloads.shared.traces.schedule import Schedule

USUAL_DEPTH, _MOST_CONNECTIONS = 16, 256
#: As many as p99 needs.
_LEAST_MESSAGES = 100


def facts_of(trace: "Trace", unit_bytes: int = 1) -> TraceFile:
    def total(values: "Numbers | None") -> int | None:
        return None if values is None else int(values.sum())

    server_ns = total(trace.server_times_ns)
    return TraceFile(
        messages=len(trace.sizes),
        bytes=int(trace.sizes.sum()) * unit_bytes,
        largest_bytes=int(trace.sizes.max()) * unit_bytes,
        span_s=None if trace.times_ns is None else int(trace.times_ns[-1]) / 1e9,
        ignored_columns=trace.ignored_columns,
        reply_bytes=total(trace.replies_bytes),
        server_time_s=None if server_ns is None else server_ns / 1e9,
        connections=trace.connections,
    )


class Traced(Workload):
    """What the workloads that play a trace have in common."""

    def schedule(self, case: Case, given: Input) -> "Schedule":
        from lanebench.bench.workloads.replay.batches import schedule_of

        return schedule_of(case, given.data)

    def settle(self, case: Case, given: Input) -> Case:
        """The trace sets the pace. --rate max searches for its speed."""
        if case.rate == MAX_RATE and case.get(SPEED) is not None:
            raise UsageError("--rate max searches for a trace's --speed.", "Leave one out.")
        rate = MAX_RATE if case.rate == MAX_RATE else None
        return case.replace(rate=rate, arrivals=None, think_time_s=0)

    def knob(self, case: Case, given: Input) -> Knob:
        schedule = self.schedule(case, given)
        times_ns = schedule.times_ns[: schedule.repeat(case)]
        if not (len(times_ns) and times_ns[-1]):
            cause = f"the messages that --rate max would play of {case[TRACE]} span no time."
            remedy = "Choose their times with --time-column, or play more of them with --count."
            raise UsageError(cause, remedy)
        per_s = case.clients * len(times_ns) / (int(times_ns[-1]) / 1e9)
        return Knob(SPEED.key, per_s, Manner.TIMED, opening=1)

    def marker_bytes(self, case: Case) -> int:
        return self.message_bytes(case)

    def timed_s(self, case: Case, given: Input) -> float | None:
        from lanebench.bench.workloads.shared.traces.schedule import timed_pass_s

        has_times = given.trace_file and given.trace_file.span_s is not None
        return timed_pass_s(case) if has_times else None


class Replay(Traced):
    """A case has a `reply_size`, the largest, if its requests say how they are to be answered."""

    settings = (
        *(TRACE, flags.SIZE_COLUMN, flags.REPLY_COLUMN, flags.TIME_COLUMN),
        *(flags.SERVER_TIME_COLUMN, flags.TIME_UNIT, flags.BYTES_PER_UNIT),
        *(REPLY_SIZE, SERVER_TIME, SPEED, COALESCE),
    )
    defaults = {Case.depth: ""}
    implied_by = (TRACE,)
    memory_flags = "--coalesce, --depth or --slots"

    def read_input(self, case: Case) -> Input:
        from lanebench.bench.workloads.shared.traces.schedule import Schedule

        trace = flags.read_trace_of(case)
        facts = facts_of(trace)
        for flag, total, column in (
            (REPLY_SIZE, facts.reply_bytes, flags.REPLY_COLUMN),
            (SERVER_TIME, facts.server_time_s or None, flags.SERVER_TIME_COLUMN),
        ):
            if case.get(flag) is not None and total is not None:
                cause = f"{case[TRACE]} has its own column for what {flag.flag} says."
                raise UsageError(cause, f"Leave the flag out, or add {column.flag} none.")
        server_times_ns = trace.server_times_ns if facts.server_time_s else None
        columns = trace.sizes, trace.times_ns, trace.replies_bytes, server_times_ns
        data = Schedule.pack(*columns, closed=bool(trace.connections), least=_LEAST_MESSAGES)
        return Input(data, trace.summary, trace_file=facts)

    def settle(self, case: Case, given: Input) -> Case:
        from lanebench.bench.workloads.replay.batches import largest_batch

        assert given.trace_file
        facts, schedule = given.trace_file, self.schedule(case, given)
        size_bytes = min(facts.largest_bytes + case[COALESCE], facts.bytes)
        reply_bytes = work_ns = 0
        if len(schedule.replies_bytes) or len(schedule.server_times_ns):
            reply_bytes, work_ns = largest_batch(schedule, case[COALESCE])
            case = case.replace(reply_size_bytes=int(schedule.replies_bytes.max(initial=0)))
        if (most_bytes := max(size_bytes, reply_bytes)) > MAX_SIZE_BYTES:
            lower = [each.flag for each in (COALESCE, flags.BYTES_PER_UNIT) if case.get(each)]
            raise UsageError(
                f"{case[TRACE]} needs messages of up to {format_size(most_bytes)}, "
                f"and the limit is {format_size(MAX_SIZE_BYTES)}.",
                (f"Lower {' or '.join(lower)}, or split" if lower else "Split")
                + " those rows. For an LLM's KV cache, use --workload kvcache, which has no limit.",
            )
        if work_ns >= min(case.timeout_s * 1e9 / case.clients, lib.ORDER_MOST_WORK_NS):
            raise UsageError(
                f"a request of {case[TRACE]} keeps the server for {format_time(work_ns)}, and "
                f"--timeout is {case.timeout_s:g} s. The limit is 30 s.",
                "Raise --timeout, lower any --coalesce, or give --server-time-column none.",
            )
        return (
            super()
            .settle(case, given)
            .replace(
                size_bytes=most_bytes if case[COALESCE] else size_bytes,
                depth=case.depth or min(facts.connections or USUAL_DEPTH, _MOST_CONNECTIONS),
            )
        )

    def warnings(self, case: Case, given: Input, l3_bytes: int | None) -> Warnings:
        return self.schedule(case, given).warnings(case, "messages")

    def message_bytes(self, case: Case) -> int:
        return max(case.size_bytes, self.reply_bytes(case) or int(lib.ACK_BYTES)) + 1

    def reply_bytes(self, case: Case) -> int | None:
        if (size_bytes := case.get(REPLY_SIZE)) is None:
            return None
        return max(case.size_bytes if case[COALESCE] else size_bytes, int(lib.ORDERED_LEAST_BYTES))

    def overlaps(self, case: Case) -> bool:
        return case.depth > 1 or bool(case[COALESCE])

    def script(self, case: Case, index: int, data: memoryview) -> Script:
        from lanebench.bench.workloads.replay.batches import ReplayScript

        return ReplayScript(case, data)

    def service(self, case: Case) -> Service:
        if (most_bytes := self.reply_bytes(case)) is None:
            return echo_service(lib.REPLY_ACK)
        struct = ffi.new("struct replay_service *")
        lib.replay_service_init(struct, most_bytes)
        return Service(struct)
