"""Bands: the states of a pair of CPUs, told apart by the floor between them.

On a virtual machine the same two CPUs are at times threads of one core, under one cache or far
apart, and a lane's figures differ several-fold between these. So they are never pooled.
"""

import bisect
import math
import statistics
from collections import Counter
from collections.abc import Iterable

from lanebench.bench.host.floors import FLOOR_TOLERANCE, Probes, steady_floor


class Bands:
    """Those that one pair of CPUs has shown to one batch. A band keeps its number."""

    def __init__(self) -> None:
        self._centres_ns: list[float] = []
        self._seen = Counter[int]()

    def learn(self, blocks: Iterable[Probes]) -> None:
        """Floors that belong to no band yet start new ones, where they lie thickest."""
        blocks = list(blocks)
        loose = sorted(floor_ns for probes in blocks if (floor_ns := steady_floor(probes)))
        while loose := [floor_ns for floor_ns in loose if self._nearest(floor_ns) is None]:
            ends = [bisect.bisect(loose, floor_ns * FLOOR_TOLERANCE) for floor_ns in loose]
            first = max(range(len(loose)), key=lambda start: ends[start] - start)
            self._centres_ns.append(statistics.median(loose[first : ends[first]]))
        self._seen.update(band for probes in blocks if (band := self.of(probes)) is not None)

    def of(self, probes: Probes) -> int | None:
        """None if the floor moved. Where it cannot be probed, all blocks are of one band."""
        if not probes:
            return 0
        floor_ns = steady_floor(probes)
        return None if floor_ns is None else self._nearest(floor_ns)

    def commonest_first(self) -> list[int]:
        return [band for band, _ in self._seen.most_common()]

    def _nearest(self, floor_ns: float) -> int | None:
        gaps = [abs(math.log(floor_ns / centre_ns)) for centre_ns in self._centres_ns]
        return gaps.index(min(gaps)) if gaps and min(gaps) <= math.log(FLOOR_TOLERANCE) else None
