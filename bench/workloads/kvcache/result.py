"""What `kvcache` adds to a result."""

import msgspec

from lanebench.bench.engine.case import Case
from lanebench.bench.engine.entries import Entry
from lanebench.bench.engine.record import recording
from lanebench.bench.engine.record.types import Result
from lanebench.bench.engine.workload import Input, Warnings
from lanebench.bench.workloads.kvcache.settings import BYTES_PER_TOKEN, POOL_SIZE
from lanebench.bench.workloads.shared.traces.trace_file import TRACE_FILE
from lanebench.bench.workloads.shared.traces.workload import schedule_in
from lanebench.units import format_size


class KvTotals(msgspec.Struct):
    """What one play of the whole trace comes to."""

    requests: int
    tokens: int
    moved_tokens: int
    moved_bytes: int
    transfers: int


TOTALS = Entry("kvcache", KvTotals, in_csv=True)
ENTRIES = (TRACE_FILE, TOTALS)


class Recording(recording.Recording):
    def begin(self, result: Result, given: Input) -> None:
        case = result.case
        sizes_bytes, token_bytes = schedule_in(case, given).sizes_bytes, case[BYTES_PER_TOKEN]
        moved_bytes = int(sizes_bytes.sum())
        totals = KvTotals(
            requests=len(sizes_bytes),
            tokens=TRACE_FILE.of(given).bytes // token_bytes,
            moved_tokens=moved_bytes // token_bytes,
            moved_bytes=moved_bytes,
            transfers=int(((sizes_bytes + (case.size_bytes - 1)) // case.size_bytes).sum()),
        )
        TOTALS.put(result, totals)

    def warnings(self, case: Case, given: Input, l3_bytes: int | None) -> Warnings:
        found = schedule_in(case, given).warnings(case, "requests")
        if l3_bytes and case[POOL_SIZE] <= l3_bytes:
            text = (
                f"the pool of {format_size(case[POOL_SIZE])} fits in the {format_size(l3_bytes)} "
                "cache, which an engine's does not. Raise --pool-size."
            )
            found.append(("fits_in_cache", text))
        return found
