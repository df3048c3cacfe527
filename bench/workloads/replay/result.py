"""What `replay` adds to a result."""

from collections.abc import Iterator

import msgspec

from lanebench.bench.engine.case import MAX_LINKS, Case
from lanebench.bench.engine.entries import Entry
from lanebench.bench.engine.record import recording
from lanebench.bench.engine.record.types import Notice, Result
from lanebench.bench.engine.workload import Input, Warnings
from lanebench.bench.workloads.replay.settings import LANES
from lanebench.bench.workloads.replay.workload import excerpts_of, program_of
from lanebench.bench.workloads.shared.traces.trace_file import TRACE_FILE
from lanebench.bench.workloads.shared.traces.workload import schedule_in


class Prediction(msgspec.Struct):
    """What a captured program would gain from this lane."""

    #: The program's own median request, as its client saw it.
    captured_ns: float
    #: How much sooner a request ends than on the program's own transport. It may be negative.
    saving_ns: float
    ci95: tuple[float, float] | None
    #: The part of a request's time that this lane takes.
    transport_ns: float
    #: Whether this is the lane that stands for the program's own transport.
    is_own: bool
    endpoint: str


PREDICTION = Entry("prediction", Prediction, in_csv=True)
ENTRIES = (TRACE_FILE, PREDICTION)
#: A replay whose median is outside these multiples of the captured one is of another program.
_FAITHFUL = (0.8, 1.25)


def closeness(result: Result) -> float | None:
    """The replay's median over the captured one, for the lane of the program's own transport."""
    prediction, p50_ns = PREDICTION.get(result), result.latency_ns.p50
    if not (prediction and prediction.is_own and prediction.captured_ns and p50_ns):
        return None
    return p50_ns / prediction.captured_ns


class Recording(recording.Recording):
    def warnings(self, case: Case, given: Input, l3_bytes: int | None) -> Warnings:
        program = program_of(given)
        found = [("capture_incomplete", " ".join(program.requests.warnings))] if program else []
        if case.get(LANES):
            found += _doubts(case, given)
        else:
            found += schedule_in(case, given).warnings(case, "messages")
        return [(code, text) for code, text in found if text]

    def conclude(self, result: Result) -> None:
        if (ratio := closeness(result)) and not _FAITHFUL[0] <= ratio <= _FAITHFUL[1]:
            text = (
                f"on the program's own transport the replay takes {ratio:.2f} times as long as the "
                "captured requests did, so the savings are uncertain. Replay it on the machine "
                "that it was captured on, while that is idle."
            )
            result.warnings.append(Notice("unlike_capture", text))


def _doubts(case: Case, given: Input) -> Iterator[tuple[str, str]]:
    program, excerpts = program_of(given), excerpts_of(case, given)
    if excerpts.rows < (rows := len(program.requests)) and not case.count:
        text = f"every figure comes from {excerpts.rows:,} of the trace's {rows:,} rows"
        yield "trace_cut", f"{text}, in parts spread over it. Raise --duration to play more."
    if excerpts.crowded:
        text = f"the program had over {MAX_LINKS} connections at once, so some share a lane."
        yield "connections_shared", text
    if (count := len(program.endpoints)) > 1:
        text = f"the trace has {count:,} endpoints, and all are taken to be like {program.url}."
        yield "several_endpoints", f"{text} Choose one with --endpoint."
    if program.url.startswith("udp:"):
        yield "own_transport_differs", "there is no lane for UDP, so savings are against TCP."
    elif program.may_be_remote and not case.peer:
        text = (
            f"{program.url} is not a loopback address, and savings are against TCP on loopback. "
            "Any time on a network or a bridge stays in the figures, as if it were the program's."
        )
        yield "own_transport_differs", text
