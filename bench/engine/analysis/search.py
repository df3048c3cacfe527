"""--rate max: one trial's search for the highest load at which a case meets its limits.

The load is bracketed, bisected and then confirmed. No verdict rests on one block, so one stall of
the host decides none.
"""

import itertools
import math
from collections.abc import Generator, Iterator, Sequence

from lanebench.bench import workloads
from lanebench.bench.engine.analysis.requirements import Requirement
from lanebench.bench.engine.passes import Manner, Pass
from lanebench.bench.engine.record.figures import LOAD_STEP, P99
from lanebench.bench.engine.record.trial_bands import totals_of
from lanebench.bench.engine.run.blocks import Block
from lanebench.bench.engine.run.trial import Played, Searched
from lanebench.bench.engine.workload import Input

_OCTAVE = round(math.log(2, LOAD_STEP))
_FLAT_OUT_S, _FLAT_OUT_BLOCKS = 0.025, 2
#: Of --duration, for a block that only steers the search.
_STEERING_SHARE = 0.5
_VOTES, _CONFIRMING_BLOCKS = 3, 5
#: The lightest load lies between these shares of the flat-out rate, and near this rate if it can:
#: below it, a block with enough operations takes long.
_LIGHTEST_SHARES, _LIGHT_PER_S = (1 / 1024, 1 / 8), 200
#: Of a block's length. A lane that ends further behind is living on its queue.
_MOST_BEHIND = 0.02

#: They yield the passes of each round.
_Blocks = Generator[list[Pass], None, list[Block]]
_Verdict = Generator[list[Pass], None, bool]


class Search:
    """Loads are rungs of one ladder, so that trials try the same ones."""

    def __init__(self, played: Played, given: Input, limits: Sequence[Requirement]) -> None:
        self._played, self._case, self._limits = played, played.case, limits
        self._knob = workloads.load(self._case.workload).knob(self._case, given)
        self._least_ops = max(P99.least_ops, *(each.figure.least_ops for each in limits))
        self._tried: dict[int, list[Block]] = {}
        #: Those on which the last verdict rests.
        self._judged: list[Block] = []

    def rounds(self) -> Iterator[list[Pass]]:
        """It takes each block from `played` as that is added, and leaves its outcome there."""
        flat_out = Pass(Manner.HEADLINE, _FLAT_OUT_S, load=0)
        blocks = yield from self._play(flat_out, _FLAT_OUT_BLOCKS)
        most_per_s = max(block.asked.ops / block.window_s for block in blocks)
        least, most = (most_per_s * share for share in _LIGHTEST_SHARES)
        lightest = _rung(min(max(_LIGHT_PER_S, least), most))
        rung, held = yield from self._bisect(lightest, _rung(most_per_s) + 1)
        drop = 1
        while held and not (yield from self._confirm(rung)):
            held = rung > lightest
            rung, drop = max(rung - drop, lightest), 2 * drop
        kept, stalled = self._judged, held and len(self._judged) < _CONFIRMING_BLOCKS
        yield from self._survey(rung, lightest)
        tried = {LOAD_STEP**each: blocks for each, blocks in self._tried.items()}
        self._played.take(Searched(self._knob, LOAD_STEP**rung, held, kept, tried, stalled))

    def holds(self, blocks: Sequence[Block]) -> bool:
        """Whether, taken together, they meet the limits and keep up."""
        totals, clients = totals_of(self._case, blocks), [c for b in blocks for c in b.clients]
        # The last reply needs a round trip however idle the lane is, and the first request a gap.
        trip_ns = totals.latency.percentile(1) or 0
        behind_ns = sum(each.window_ns - each.span_ns - trip_ns for each in clients)
        spare_ns = sum(
            (each.span_ns + each.skipped_ns) * (_MOST_BEHIND + 1 / each.requests)
            for each in clients
        )
        return behind_ns <= max(spare_ns, trip_ns) and all(
            each.figure.measure and each.allows(each.figure.measure(totals) or 0)
            for each in self._limits
        )

    def _bisect(self, lightest: int, failing: int) -> Generator[list[Pass], None, tuple[int, bool]]:
        """From above, since a lane that falls asleep can be slower under a lighter load."""
        drop = _OCTAVE // 2
        while not (yield from self._vote(rung := max(_landing(failing - drop), lightest))):
            if rung == lightest:
                return rung, False
            failing, drop = rung, 2 * drop
        while failing - rung > 1:
            if (yield from self._vote(middle := (rung + failing) // 2)):
                rung = middle
            else:
                failing = middle
        return rung, True

    def _vote(self, rung: int) -> _Verdict:
        blocks = yield from self._try(rung, _VOTES - 1, _STEERING_SHARE)
        if len({self.holds([block]) for block in blocks}) > 1:
            blocks += yield from self._try(rung, 1, _STEERING_SHARE)
        self._judged = blocks
        return 2 * sum(self.holds([block]) for block in blocks) > len(blocks)

    def _confirm(self, rung: int) -> _Verdict:
        """Pooled, as a run at that rate would be; if need be, without any one block."""
        self._judged = blocks = yield from self._try(rung, _VOTES)
        if not any(self.holds([block]) for block in blocks):
            return False
        blocks += yield from self._try(rung, _CONFIRMING_BLOCKS - _VOTES)
        for some in (blocks, *itertools.combinations(blocks, len(blocks) - 1)):
            if self.holds(some):
                self._judged = list(some)
                return True
        return False

    def _survey(self, rung: int, lightest: int) -> Iterator[list[Pass]]:
        """Lighter loads, for the chart, where they are quick to measure."""
        for octaves in (1, 2, 3):
            lighter = _landing(rung - octaves * _OCTAVE)
            quick = self._least_ops / LOAD_STEP**lighter <= (self._case.duration_s or 0)
            if quick and lighter >= lightest and lighter not in self._tried:
                yield from self._try(lighter, 1, _STEERING_SHARE)

    def _try(self, rung: int, times: int, share: float = 1) -> _Blocks:
        case, per_s = self._case, LOAD_STEP**rung
        duration_s = case.duration_s and max(case.duration_s * share, self._least_ops / per_s)
        plan = Pass(self._knob.manner, duration_s, case.count, load=per_s / self._knob.per_s)
        blocks = yield from self._play(plan, times)
        self._tried.setdefault(rung, []).extend(blocks)
        return blocks

    def _play(self, plan: Pass, times: int) -> _Blocks:
        blocks = []
        for _ in range(times):
            yield [plan]
            blocks.append(self._played.blocks.pop())
        return blocks


def _rung(per_s: float) -> int:
    return math.floor(math.log(per_s, LOAD_STEP))


def _landing(rung: int) -> int:
    """The one at or below it on which a half octave starts."""
    return rung - rung % (_OCTAVE // 2)
