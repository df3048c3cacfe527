"""The procedure of --rate max: each trial searches for the highest load that meets the limits.

The load is bracketed, bisected and then confirmed. A majority of blocks steers the search, so that
one stall does not lead it astray. A load is confirmed only by all the requests that were sent at
it, stalls included. capacity.py draws the answer from all the trials.
"""

import functools
import math
from collections.abc import Generator, Sequence
from dataclasses import replace

import msgspec

from lanebench.bench.engine.analysis.requirements import Requirement, search_limits
from lanebench.bench.engine.case import Case
from lanebench.bench.engine.passes import Manner, Pass
from lanebench.bench.engine.procedures import capacity
from lanebench.bench.engine.procedures.capacity import CONFIRMING_BLOCKS, Searched, holds
from lanebench.bench.engine.procedures.rounds import Procedure, rounds
from lanebench.bench.engine.record.figures import LOAD_STEP, P99
from lanebench.bench.engine.record.results import Grain
from lanebench.bench.engine.record.types import Result
from lanebench.bench.engine.run.blocks import Block
from lanebench.bench.engine.run.trial import Played, Rounds
from lanebench.bench.engine.workload import Knob, load

_OCTAVE = round(math.log(2, LOAD_STEP))
_FLAT_OUT_S, _FLAT_OUT_BLOCKS = 0.025, 2
#: A block that only steers the search lasts this share of --duration.
_STEERING_SHARE = 0.5
_VOTES, _LIGHTER_BLOCKS = 3, 2
#: The lightest load lies between these shares of the flat-out rate, and near this rate if it can:
#: below it, a block with enough operations takes long.
_LIGHTEST_SHARES, _LIGHT_PER_S = (1 / 1024, 1 / 8), 200

#: These yield the passes of each round, and return what they found.
_Blocks = Generator[list[Pass], None, list[Block]]
_Verdict = Generator[list[Pass], None, bool]


class Search(Procedure):
    @functools.cached_property
    def _knob(self) -> Knob:
        return load(self.case.workload).pace(self.case, self.given).knob

    @functools.cached_property
    def _searches(self) -> list[Searched]:
        return []

    def opening(self) -> Case:
        return self.case.replace(**{self._knob.key: self._knob.opening})

    def explore(self, played: Played) -> Rounds:
        yield from _Climb(played, self._knob, search_limits(self.limits)).rounds()

    def measure(self, played: Played) -> Rounds:
        """Play the blocks that the search has not, at the load that it ended on."""
        knob = self._knob
        for passes in rounds(played.measured, self.given, self.cast.local, played.blocks):
            lacking = (each for each in passes if each.manner is not knob.manner)
            yield [msgspec.structs.replace(each, load=played.chosen[knob.key]) for each in lacking]

    def add(self, played: Played, number: int) -> None:
        if played.outcome:
            self._searches.append(played.outcome)
            super().add(played, number)

    def fill(self, result: Result, grain: Grain) -> None:
        super().fill(result, grain)
        capacity.conclude(result, self._searches, self._knob, search_limits(self.limits))


class _Climb:
    """One trial's search. Loads are the rungs of one ladder, so that trials try the same ones."""

    def __init__(self, played: Played, knob: Knob, limits: Sequence[Requirement]) -> None:
        self._played, self._case, self._knob = played, played.case, knob
        self._holds = functools.partial(holds, self._case, limits)
        self._least_ops = max(P99.least_ops, *(each.figure.least_ops for each in limits))
        self._tried: dict[int, list[Block]] = {}

    def rounds(self) -> Rounds:
        """It takes each block out of `played` as that is added, and leaves its outcome there."""
        flat_out = Pass(Manner.HEADLINE, _FLAT_OUT_S, load=0)
        blocks = yield from self._play(flat_out, _FLAT_OUT_BLOCKS)
        most_per_s = max(block.asked.ops / block.window_s for block in blocks)
        least, most = (most_per_s * share for share in _LIGHTEST_SHARES)
        lightest = _rung(min(max(_LIGHT_PER_S, least), most))
        sustained, held = yield from self._bisect(lightest, _rung(most_per_s) + 1)
        rung, drop = sustained, 1
        while held and not (yield from self._confirm(rung)):
            held = rung > lightest
            rung, drop = max(rung - drop, lightest), 2 * drop
        yield from self._sample_lighter(rung, lightest)
        played, per_s = self._played, LOAD_STEP**rung
        played.blocks += [replace(block, round=n) for n, block in enumerate(self._tried[rung])]
        played.chosen = {self._knob.key: per_s / self._knob.per_s}
        played.capacity_per_s = per_s if held else None
        tried = {LOAD_STEP**each: blocks for each, blocks in self._tried.items()}
        played.outcome = Searched(most_per_s, LOAD_STEP**sustained, per_s, held, tried)

    def _bisect(self, lightest: int, failing: int) -> Generator[list[Pass], None, tuple[int, bool]]:
        """It comes from above, since a lane that falls asleep can be slower at a lighter load."""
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
        if len({self._holds([block]) for block in blocks}) > 1:
            blocks += yield from self._try(rung, 1, _STEERING_SHARE)
        return 2 * sum(self._holds([block]) for block in blocks) > len(blocks)

    def _confirm(self, rung: int) -> _Verdict:
        """All the blocks at this load are pooled, as a plain run would pool them."""
        for times in (_VOTES, CONFIRMING_BLOCKS - _VOTES):
            yield from self._try(rung, times)
            if not self._holds(self._tried[rung]):
                return False
        return True

    def _sample_lighter(self, rung: int, lightest: int) -> Rounds:
        """Add lighter loads, if they are quick to measure. No queue hides a stall at those."""
        for octaves in (1, 2, 3):
            lighter = _landing(rung - octaves * _OCTAVE)
            quick = self._least_ops / LOAD_STEP**lighter <= (self._case.duration_s or 0)
            if quick and lighter >= lightest and lighter not in self._tried:
                yield from self._try(lighter, _LIGHTER_BLOCKS)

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
    """The rung at or below this one on which a half octave starts."""
    return rung - rung % (_OCTAVE // 2)
