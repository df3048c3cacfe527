"""What reports say of `broadcast`."""

import statistics
from collections.abc import Iterator

from lanebench.bench.engine.analysis import wording
from lanebench.bench.engine.analysis.scope import Scope
from lanebench.bench.engine.case import Case
from lanebench.bench.engine.record.types import Result
from lanebench.bench.workloads.broadcast.result import ARRIVALS
from lanebench.bench.workloads.broadcast.workload import SLOW_READER
from lanebench.units import format_time

#: A reader is named if it takes this many times as long as the others. Less comes from the order
#: in which they are sent to, or woken.
_LATE_FACTOR = 3


def _laggards(scope: Scope) -> Iterator[str]:
    for result in scope.measured:
        if (found := ARRIVALS.get(result)) and found.readers > 1:
            *others_ns, worst_ns = sorted(found.arrival_ns)
            if worst_ns > _LATE_FACTOR * others_ns[-1]:
                usual = format_time(statistics.median(others_ns))
                yield (
                    f"on {scope.name(result)}, reader {found.slowest_reader} holds the writer up: "
                    f"it has a message after {format_time(worst_ns)}, and the others after {usual}"
                )


class Findings(wording.Findings):
    kinds = {"laggards": _laggards}

    def terms(self, result: Result) -> wording.Terms:
        return wording.Terms(whole="the time to the last reader", unsaid=(Case.clients.key,))

    def notes(self, scope: Scope) -> Iterator[str]:
        end = "receipt is back" if scope.first.case.peer else "has the message"
        who = "reader's" if scope.first.case.peer else "reader"
        yield (
            f"Latency runs from the send until the last {who} {end}. Writer cpu is that of the "
            "send alone, and a rate counts each message once."
        )
        if any(each.case.get(SLOW_READER) for each in scope.results):
            yield "The slow reader's sleep is the stage serve."
