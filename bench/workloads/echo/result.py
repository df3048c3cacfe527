"""What a reader must know about payloads that stay in their slots."""

from lanebench.bench.engine.case import Case
from lanebench.bench.engine.record import recording
from lanebench.bench.engine.workload import Input, Warnings


class Recording(recording.Recording):
    def warnings(self, case: Case, given: Input, l3_bytes: int | None) -> Warnings:
        text = "in place, only a payload's two ends are touched, and bytes/s counts them all."
        return [("inplace", text)] if case.payload == "inplace" else []
