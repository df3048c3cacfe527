"""What `replay` adds to a result."""

from lanebench.bench.engine.case import Case
from lanebench.bench.engine.record import recording
from lanebench.bench.engine.workload import Input, Warnings
from lanebench.bench.workloads.shared.traces.trace_file import TRACE_FILE
from lanebench.bench.workloads.shared.traces.workload import schedule_in

ENTRIES = (TRACE_FILE,)


class Recording(recording.Recording):
    def warnings(self, case: Case, given: Input, l3_bytes: int | None) -> Warnings:
        return schedule_in(case, given).warnings(case, "messages")
