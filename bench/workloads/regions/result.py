"""What a reader must know about one-sided operations on one host."""

from lanebench.bench.engine.case import Case
from lanebench.bench.engine.record import recording
from lanebench.bench.engine.workload import Input, Warnings


class Recording(recording.Recording):
    def warnings(self, case: Case, given: Input, l3_bytes: int | None) -> Warnings:
        text = (
            "a region's owner leaves it alone, so on shm what fits in the cache of the end that "
            "uses it stays there: this is no transfer between CPUs."
        )
        contended = case.workload in ("atomic", "cas") and case.clients > 1
        return [("own_cache", text)] if case.transport == "shm" and not contended else []
