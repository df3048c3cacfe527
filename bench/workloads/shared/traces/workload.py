"""Planning the cases that play a trace.

A trace is sent as fast as it goes, which gives the throughput. If it has times, one more pass keeps
to them, and that one gives the latency. A server does without numpy, so that is imported late.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

from lanebench.bench.engine.case import LEAST_TRIALS, MAX_RATE, Case
from lanebench.bench.engine.passes import Manner
from lanebench.bench.engine.workload import Input, Knob, Pace, Spec, Workload
from lanebench.bench.workloads.shared.traces.settings import SPEED, TRACE, WHOLE_TRACE
from lanebench.bench.workloads.shared.traces.trace_file import TRACE_FILE
from lanebench.errors import UsageError
from lanebench.units import format_time

if TYPE_CHECKING:
    from lanebench.bench.workloads.shared.traces.schedule import Schedule

USUAL_DEPTH = 16
#: The longest that one case may spend on its whole trace, unless --max-time allows more.
_LONGEST_WHOLE_S = 300


def schedule_in(case: Case, given: Input) -> "Schedule":
    from lanebench.bench.workloads.shared.traces.schedule import schedule_of

    return schedule_of(case, given.data)


def with_whole_trace(case: Case, spec: Spec) -> Spec:
    if not (trial_s := case.get(WHOLE_TRACE)):
        return spec
    reason = "with --require the whole trace is played, and each stage would need it again"
    return replace(spec, input_s=trial_s, unsplit=reason)


class Traced(Workload):
    def settle(self, case: Case, given: Input) -> Case:
        """The trace sets the pace. --rate max searches for its speed."""
        if case.rate == MAX_RATE and case.get(SPEED) is not None:
            raise UsageError("--rate max searches for a trace's --speed.", "Leave one out.")
        rate = MAX_RATE if case.rate == MAX_RATE else None
        return case.replace(rate=rate, arrivals=None, think_time_s=0)

    def whole_s(self, case: Case, given: Input) -> float | None:
        """About how long a trial takes to play it all, or None if it would play it all anyway."""
        return schedule_in(case, given).whole_s(case)

    def complete(self, case: Case, given: Input) -> Case:
        """A verdict on a part of a trace could be wrong for the rest, so a limit plays it all."""
        if not (given.whole and (trial_s := self.whole_s(case, given))):
            return case
        trials = case.repeat or (1 if case.max_time_s else LEAST_TRIALS)
        if trials * trial_s > (case.max_time_s or _LONGEST_WHOLE_S) and not case.repeat:
            each, total = (format_time(1e9 * n * trial_s) for n in (1, trials))
            raise UsageError(
                f"--require is judged on the whole trace, and to play {case[TRACE]} takes about "
                f"{each} a trial: {total} or more for each lane.",
                "Shorten it with --speed, or with --count for its first messages. Or allow the "
                "time, with --repeat 1 or a longer --max-time.",
            )
        return case.replace(**{WHOLE_TRACE.key: trial_s})

    def pace(self, case: Case, given: Input) -> Pace:
        from lanebench.bench.workloads.shared.traces.schedule import timed_pass_s

        timed_s = None if TRACE_FILE.of(given).span_s is None else timed_pass_s(case)
        if not case.search:
            return Pace(timed_s=timed_s)
        schedule = schedule_in(case, given)
        times_ns = schedule.times_ns[: schedule.repeat(case)]
        if not (len(times_ns) and times_ns[-1]):
            cause = f"the messages that --rate max would play of {case[TRACE]} span no time."
            remedy = "Choose their times with --time-column, or play more of them with --count."
            raise UsageError(cause, remedy)
        per_s = case.clients * len(times_ns) / (int(times_ns[-1]) / 1e9)
        return Pace(Knob(SPEED.key, per_s, Manner.TIMED, opening=1), timed_s)
