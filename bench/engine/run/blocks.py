"""A block: what the workers measured in one pass."""

import functools
from dataclasses import dataclass

from lanebench.bench.engine.passes import Manner, Pass
from lanebench.bench.engine.run.protocol import Measurement, total

#: The usual length of a block, and that of a case which needs longer ones.
SHORT_S, LONG_S = 0.004, 0.025
_LEAD_IN_SHARE, _LONGEST_LEAD_IN_S = 0.2, 0.02


@dataclass(frozen=True)
class Block:
    manner: Manner
    round: int
    #: Of each client that sent anything, and of each server thread.
    clients: list[Measurement]
    servers: list[Measurement]
    window_s: float
    #: The probes before and after; none where the floor cannot be probed.
    floors_ns: list[float | None]

    @functools.cached_property
    def asked(self) -> Measurement:
        return total(self.clients)

    @functools.cached_property
    def answered(self) -> Measurement:
        return total(self.servers)


def lead_in_s(plan: Pass) -> float:
    """Untimed, to refill the caches that other cases have used."""
    return min(_LEAD_IN_SHARE * max(plan.duration_s or 0, SHORT_S), _LONGEST_LEAD_IN_S)
