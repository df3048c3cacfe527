"""The host's stalls during a search for capacity, and how much of a limit they use up.

Stalls come in bursts, which a long search averages away and a short run does not. So they are
judged by a bad stretch of time that is as long as such a run.
"""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lanebench.bench.engine.record.figures import Figure
from lanebench.bench.engine.record.types import Stalls
from lanebench.bench.engine.run.blocks import Block

#: Queueing alone hardly ever delays a request to this many times the usual p90 on an idle lane. On
#: a busy one a slow spell builds a queue too, so the factor grows with the load, up to the second.
_STALL_FACTOR, _BUSY_STALL_FACTOR = 8, 32
#: A stretch is the least time that a run with the usual flags measures.
_STRETCH_S = 0.5
#: A bad stretch loses this many standard deviations more than the mean. If stalls come at random,
#: about one stretch in twenty is worse.
_DEVIATIONS = 2.5
#: A limit is bearable if stalls use up no more of it than this. It is sought in these steps.
_BEARABLE, _STEP = 0.5, 1.1


class _Stalled(NamedTuple):
    """A block in which an end stopped."""

    longest_ns: float
    #: At least this many separate stalls are needed to explain its late requests.
    stalls: int


@dataclass(frozen=True)
class Watch:
    stalled: Sequence[_Stalled]
    watched_s: float

    @classmethod
    def of(
        cls, sustained: Mapping[float, Sequence[Block]], flat_out_per_s: float, limit_ns: float
    ) -> "Watch":
        """Find the delays that are over the limit, and that the load of their block cannot explain.

        `sustained` has the blocks of each load that the lane bears, by operations a second.
        """
        least_ns, usual_ns = {}, math.inf
        for per_s in sorted(sustained, reverse=True):
            p90s_ns = (block.asked.latency.percentile(90) or 0 for block in sustained[per_s])
            usual_ns = min(usual_ns, statistics.median_low(p90s_ns))
            idle = max(1 - per_s / flat_out_per_s, _STALL_FACTOR / _BUSY_STALL_FACTOR)
            least_ns[per_s] = max(limit_ns, _STALL_FACTOR / idle * usual_ns)
        first = cls._at(sustained, least_ns)
        if not (seen := first.summary()):
            return first
        # A load whose queue would hide a typical stall tells nothing of how often they come.
        return cls._at(sustained, {k: ns for k, ns in least_ns.items() if ns < seen.typical_ns})

    @classmethod
    def _at(
        cls, sustained: Mapping[float, Sequence[Block]], least_ns: Mapping[float, float]
    ) -> "Watch":
        stalled, watched_s = [], 0.0
        for per_s, block in ((load, it) for load in least_ns for it in sustained[load]):
            if (latency := block.asked.latency).max_ns > least_ns[per_s]:
                # A stall delays the requests that arrive in it, and at most as many as it drains.
                caught = 2 * latency.max_ns / 1e9 * per_s + 1
                stalls = max(int(latency.count_above(least_ns[per_s]) / caught), 1)
                stalled.append(_Stalled(latency.max_ns, stalls))
            watched_s += block.window_s
        return cls(stalled, watched_s)

    def summary(self) -> Stalls | None:
        if not (lengths_ns := [each.longest_ns for each in self.stalled]):
            return None
        per_s = sum(each.stalls for each in self.stalled) / self.watched_s
        return Stalls(per_s, statistics.median(lengths_ns), max(lengths_ns))

    def taken(self, figure: Figure, limit_ns: float) -> float:
        """How much of the share of late requests that a limit allows is used up by stalls alone.

        However light the load, a request that is due early in a stall waits out the rest of it.
        """
        late = [it for it in self.stalled if figure.pooled and it.longest_ns > limit_ns]
        if not (late and figure.least_ops):  # a limit on the maximum allows no late request at all
            return math.inf if late else 0
        allowed_ns, stretches = 1e9 * _STRETCH_S / figure.least_ops, self.watched_s / _STRETCH_S
        shares = [((it.longest_ns - limit_ns) / allowed_ns, it.stalls / stretches) for it in late]
        mean = sum(share * often for share, often in shares)
        # However long a stall is, it can spoil only the stretch that it falls in.
        variance = sum(min(share, 1) ** 2 * often for share, often in shares)
        return mean + _DEVIATIONS * math.sqrt(variance)

    def bearable_ns(self, figure: Figure, least_ns: float) -> float:
        """The lowest limit, from `least_ns` up, that leaves room for these stalls."""
        while self.taken(figure, least_ns) > _BEARABLE:
            least_ns *= _STEP
        return least_ns
