"""The part of a client's script that decides how much of a trace each pass plays."""

import functools
from typing import Any

from lanebench.bench.engine.case import Case
from lanebench.bench.engine.passes import Manner, Pass
from lanebench.bench.engine.worker.scripts import Script
from lanebench.bench.workloads.shared.traces.schedule import Schedule
from lanebench.native.bindings import ffi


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
