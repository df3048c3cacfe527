"""The cases of `replay`: a trace of messages, sent one by one or coalesced into batches."""

from lanebench.bench.engine.case import MAX_SIZE_BYTES, Case
from lanebench.bench.engine.passes import Manner
from lanebench.bench.engine.workload import Input, Spec
from lanebench.bench.workloads.shared.service import REPLY_SIZE, SERVER_TIME
from lanebench.bench.workloads.shared.traces import settings as flags
from lanebench.bench.workloads.shared.traces.settings import COALESCE, SPEED, TRACE
from lanebench.bench.workloads.shared.traces.trace_file import TRACE_FILE, facts_of
from lanebench.bench.workloads.shared.traces.workload import (
    USUAL_DEPTH,
    Traced,
    schedule_in,
    with_whole_trace,
)
from lanebench.errors import UsageError
from lanebench.native.bindings import lib
from lanebench.units import format_size, format_time

_MOST_CONNECTIONS = 256
#: A pass has at least as many messages as its p99 needs.
_LEAST_MESSAGES = 100


class Replay(Traced):
    """A case has a `reply_size`, the largest, if its requests say how they are to be answered."""

    title = "your trace"
    settings = (
        flags.WHOLE_TRACE,
        *flags.READING,
        *(flags.REPLY_COLUMN, flags.SERVER_TIME_COLUMN, flags.BYTES_PER_UNIT),
        *(REPLY_SIZE, SERVER_TIME, SPEED, COALESCE),
    )
    defaults = {Case.depth: ""}
    implied_by = (TRACE,)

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
        return Input(data, trace.summary, {TRACE_FILE.key: facts})

    def settle(self, case: Case, given: Input) -> Case:
        from lanebench.bench.workloads.replay.batches import largest_batch

        facts, schedule = TRACE_FILE.of(given), schedule_in(case, given)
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

    def describe(self, case: Case) -> Spec:
        if (reply_bytes := case.get(REPLY_SIZE)) is not None:
            largest_bytes = case.size_bytes if case[COALESCE] else reply_bytes
            reply_bytes = max(largest_bytes, int(lib.ORDERED_LEAST_BYTES))
        # One byte more than any request has, so that a marker can be told from all of them.
        message_bytes = max(case.size_bytes, reply_bytes or int(lib.ACK_BYTES)) + 1
        spec = Spec(
            message_bytes=message_bytes,
            reply_bytes=reply_bytes,
            marker_bytes=message_bytes,
            memory_flags="--coalesce, --depth or --slots",
            overlaps=case.depth > 1 or bool(case[COALESCE]),
            manners=(Manner.IN_PLACE,),
        )
        return with_whole_trace(case, spec)
