"""The cases of `replay`.

A trace of a real program is played as that program (program.py): over its connections, with its
own times. Any other trace is a list of messages, sent over one lane, alone or in batches.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

from lanebench.bench.engine.case import MAX_RATE, MAX_SIZE_BYTES, Case
from lanebench.bench.engine.passes import Manner
from lanebench.bench.engine.plan import needs
from lanebench.bench.engine.workload import Input, Spec
from lanebench.bench.workloads.replay.settings import LANES, OWN_TRANSPORT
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
from lanebench.settings import Setting
from lanebench.units import KIB, MIB, format_size, format_time

if TYPE_CHECKING:
    from lanebench.bench.workloads.replay.program import Excerpts, Program

#: Nearly every program sleeps until a message comes.
OWN_WAIT = "block"
#: How long a trial plays a program on each lane, unless --duration says otherwise.
_PROGRAM_S = 0.4
#: The most messages that a program's lane holds, and about the most that all its lanes hold.
_PROGRAM_SLOTS, _PROGRAM_BYTES = 32, 64 * MIB
#: Each of these asks for something that the program did not do.
_NOT_THE_PROGRAM: tuple[Setting[Any], ...] = (
    *(COALESCE, SPEED, Case.depth, REPLY_SIZE, SERVER_TIME, Case.inject),
    *(flags.SERVER_TIME_COLUMN, flags.REPLY_COLUMN),
)
_MOST_CONNECTIONS = 256
#: A pass has at least as many messages as its p99 needs.
_LEAST_MESSAGES = 100


class Replay(Traced):
    """A case has a `reply_size`, the largest, if its requests say how they are to be answered."""

    title = "your trace"
    settings = (
        *(flags.WHOLE_TRACE, LANES, OWN_TRANSPORT, flags.TRACE_PORT, flags.ENDPOINT, flags.TURNS),
        *flags.READING,
        *(flags.REPLY_COLUMN, flags.SERVER_TIME_COLUMN, flags.BYTES_PER_UNIT),
        *(REPLY_SIZE, SERVER_TIME, SPEED, COALESCE),
    )
    defaults = {Case.depth: ""}
    implied_by = (TRACE,)

    def read_input(self, case: Case) -> Input:
        from lanebench.bench.workloads.replay.program import Program
        from lanebench.bench.workloads.shared.traces.schedule import Schedule

        trace = flags.read_trace_of(case)
        program = Program(trace.traffic, trace.connections or 1) if trace.traffic else None
        if program and program.url and not program.has_replies:
            # A stream costs the same in either direction, so pushes are sent as messages too.
            sizes = trace.sizes + program.requests.reply_bytes
            trace = replace(trace, sizes=sizes, replies_bytes=None, server_times_ns=None)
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
        return Input(data, trace.summary, {TRACE_FILE.key: facts}, source=program)

    def settle(self, case: Case, given: Input) -> Case:
        from lanebench.bench.workloads.replay.batches import largest_batch

        if program := program_of(given):
            case = case.replace(**{OWN_TRANSPORT.key: program.own_transport})
        if _plays_program(case, given):
            return _as_program(super().settle(case, given), given)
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

    def whole_s(self, case: Case, given: Input) -> float | None:
        if not case.get(LANES):
            return super().whole_s(case, given)
        length_s = program_of(given).length_s(case.count)
        return length_s if length_s > (case.duration_s or _PROGRAM_S) else None

    def companions(self, case: Case, may_wait_otherwise: bool) -> Sequence[tuple[str, str]]:
        if not (own := case.get(OWN_TRANSPORT)):
            return ()
        spins = case.transport == "shm" and may_wait_otherwise and LANES.key in case.values
        return [("shm", "spin")] * spins + [(own, OWN_WAIT)]

    def is_about_latency(self, case: Case) -> bool:
        return bool(case.get(LANES))  # a captured program sets its own pace

    def describe(self, case: Case) -> Spec:
        if lanes := case.get(LANES):
            whole_s = case.get(flags.WHOLE_TRACE)
            return Spec(
                message_bytes=max(case.size_bytes, 4 * KIB),  # the cues travel over a lane too
                connections=lanes,
                overlaps=lanes > 1,
                usual_wait=OWN_WAIT,
                memory_flags="--slots",
                unsplit="a program's request is split into its own time and its transport's",
                input_s=whole_s or 0,
            )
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
        spec = replace(spec, usual_wait=OWN_WAIT) if case.get(OWN_TRANSPORT) else spec
        return with_whole_trace(case, spec)


def program_of(given: Input) -> "Program":
    return cast("Program", given.source)


def excerpts_of(case: Case, given: Input) -> "Excerpts":
    program, duration_s = program_of(given), case.duration_s or _PROGRAM_S
    every = len(program.requests) if given.whole and program.length_s() > duration_s else None
    return program.excerpts(duration_s, case.count or every)


def _plays_program(case: Case, given: Input) -> bool:
    """A trace that names no endpoint is a program's only if one lane could not serve it."""
    program = program_of(given)
    if not (program and program.has_replies and (program.url or program.overlaps)):
        return False
    can = needs.capabilities(case.transport)
    others: dict[str, object] = {each.flag: case.get(each) for each in _NOT_THE_PROGRAM}
    others |= {"--rate max": case.rate == MAX_RATE, "--clients": case.clients > 1}
    others |= {f"--transport {case.transport}": not (can.crosses_processes and "spin" in can.waits)}
    others |= {"--loop python": case.loop == "python"}
    if (flag := next((name for name, value in others.items() if value), None)) and program.overlaps:
        raise UsageError(
            f"the server of {case[TRACE]} had {program.in_service:.1f} requests in service at "
            f"once, and with {flag} they would be served one after another, which takes longer.",
            f"Leave {flag} out. Or give --server-time-column none, to measure the transport alone.",
        )
    return not flag and TRACE_FILE.of(given).largest_bytes <= MAX_SIZE_BYTES


def _as_program(case: Case, given: Input) -> Case:
    excerpts = excerpts_of(case, given)
    room = _PROGRAM_BYTES // (excerpts.lanes * excerpts.largest_bytes)
    return case.replace(
        size_bytes=excerpts.largest_bytes,
        depth=1,
        slots=case.slots or min(max(room, 2), _PROGRAM_SLOTS),
        duration_s=None if case.count else case.duration_s or _PROGRAM_S,
        **{LANES.key: excerpts.lanes},
    )
