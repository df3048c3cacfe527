"""How long a client runs untimed before a block, where its lane must choose its methods again."""

from lanebench.bench.engine.case import Case
from lanebench.bench.engine.passes import Manner
from lanebench.bench.engine.plan import needs
from lanebench.bench.engine.workload import spec_of
from lanebench.bench.host.floors import steady_floor

#: To go once through its memory; to notice that the CPUs have moved back; and to try its methods
#: in a place that is new.
LAP_S, RETURN_S, ARRIVAL_S = 0.002, 0.008, 0.03


class LeadIn:
    """A host can move the CPUs before every block. A block that began with the methods of another
    band would then be booked to this one, at several times its steady cost."""

    def __init__(self, case: Case) -> None:
        size_bytes = spec_of(case).message_bytes
        limits = [needs.capabilities(lane).tunes_above_bytes for lane in case.lanes]
        self._tunes = any(limit is not None and size_bytes > limit for limit in limits)
        #: One for each band that it has met, the latest last.
        self._floors_ns: list[float] = []

    def least_s(self, manner: Manner, floor_ns: float | None) -> float:
        """Given each block in turn, with the probe before it."""
        if not (self._tunes and manner.tunes and floor_ns):
            return 0
        known = self._floors_ns
        others = [each for each in known if not steady_floor([floor_ns, each])]
        self._floors_ns = [*others, floor_ns]
        if others == known:
            return ARRIVAL_S
        return RETURN_S if known[-1] in others else LAP_S
