"""What `broadcast` adds to a result."""

import msgspec

from lanebench.bench.engine.entries import Entry, Holder
from lanebench.bench.engine.record import recording
from lanebench.bench.engine.record.figures import TIME, Figure, Number, Totals
from lanebench.bench.engine.record.types import Trial
from lanebench.bench.engine.run.protocol import Measurement
from lanebench.bench.workloads.broadcast.workload import SENDING


class Arrivals(msgspec.Struct):
    readers: int
    #: Numbered from 0. It is the one whose mean is longest.
    slowest_reader: int
    #: For each reader, the mean time until it had a message.
    arrival_ns: list[Number]


def _writer_cpu_ns(totals: Totals) -> float | None:
    return totals.phases_ns[SENDING] / totals.ops if SENDING in totals.phases_ns else None


ARRIVALS = Entry("broadcast", Arrivals, Holder.RESULT | Holder.TRIAL)
WRITER_CPU = Figure("writer_cpu", "writer_cpu_ns", TIME, _writer_cpu_ns, essential=True)
ENTRIES, FIGURES = (ARRIVALS,), (WRITER_CPU,)


class Recording(recording.Recording):
    def add_to_trial(self, trial: Trial, asked: Measurement, clients: int) -> None:
        readers = asked.requests // asked.ops
        means_ns = [asked.phases_ns.get(str(reader), 0) / asked.ops for reader in range(readers)]
        ARRIVALS.put(trial, Arrivals(readers, means_ns.index(max(means_ns)), means_ns))
