"""The usual procedure: a warm-up, and then rounds of headline blocks and blocks for the stages."""

import itertools
from collections.abc import Iterator, Sequence

from lanebench.bench.engine.analysis.requirements import Requirement
from lanebench.bench.engine.case import Case
from lanebench.bench.engine.passes import Manner, Pass
from lanebench.bench.engine.plan import needs
from lanebench.bench.engine.plan.product import has_long_blocks
from lanebench.bench.engine.plan.site import Site
from lanebench.bench.engine.record.bands import Bands
from lanebench.bench.engine.record.results import Grain, Tally
from lanebench.bench.engine.record.types import Result
from lanebench.bench.engine.run.blocks import LONG_S, SHORT_S, Block
from lanebench.bench.engine.run.trial import Played, Rounds
from lanebench.bench.engine.workload import Input, crowded, load, spec_of

#: A block has this many operations, so that filling and draining the lane is a small part of it.
_LEAST_OPS = 20
_MOST_ROUNDS = 100
#: The blocks that show the stages are half as long as the headline's, and end sooner.
_SIDE_ROUNDS, _LONGEST_SIDE_S = 5, 0.1


class Procedure:
    """It serves one case through all its trials. Other procedures are subclasses of it.

    `bands` is shared with the other cases on the same CPUs.
    """

    def __init__(
        self, site: Site, case: Case, given: Input, bands: Bands, limits: Sequence[Requirement] = ()
    ) -> None:
        self.site, self.case, self.given, self.limits = site, case, given, limits
        self.cast, self.tally = site.cast(case), Tally(bands)

    def opening(self) -> Case:
        return self.case

    def phases(self, played: Played) -> Sequence[Rounds]:
        return self.warm_up(played), self.explore(played), self.measure(played)

    def warm_up(self, played: Played) -> Rounds:
        """It is a phase of its own, as only a warm-up leaves the rows of a shared table whole."""
        yield [Pass(Manner.WARMUP, self.case.warmup_s, untimed=True)]

    def explore(self, played: Played) -> Rounds:
        """The blocks that decide how the case is to be measured."""
        yield from ()

    def measure(self, played: Played) -> Rounds:
        yield from rounds(played.measured, self.given, self.cast.local, played.blocks)

    def add(self, played: Played, number: int) -> None:
        """Take in a trial, which Ctrl-C may have cut short. `number` is its place in the run."""
        self.tally.add(played, number)

    def trials(self) -> int:
        """How many trials have given figures."""
        return len(self.tally)

    def fill(self, result: Result, grain: Grain) -> None:
        self.tally.fill(result, grain)


def side_manners(case: Case) -> list[Manner]:
    """The ways in which the case is changed, to see what each stage costs."""
    spec = spec_of(case)
    if not case.has_lane or spec.unsplit:
        return []
    in_place = all(needs.capabilities(lane).in_place for lane in case.lanes)
    wanted = {
        Manner.EMPTY: True,
        Manner.EMPTY_STAMPED: True,
        Manner.ALONE: crowded(case) or bool(case.rate),
        Manner.STORE: Manner.STORE in spec.manners,
        Manner.IN_PLACE: in_place and case.payload == "copy" and Manner.IN_PLACE in spec.manners,
    }
    return [manner for manner, is_wanted in wanted.items() if is_wanted]


def rounds(case: Case, given: Input, local: bool, blocks: list[Block]) -> Iterator[list[Pass]]:
    """The case's passes for each round. `blocks` starts with its warm-up, and grows meanwhile."""
    block_s, count = case.duration_s, case.count
    if block_s and not (count or case.rate):  # a count is exact, and a queue needs time to grow
        op_s = blocks[0].window_s * len(blocks[0].clients) / blocks[0].asked.ops
        usual_s = LONG_S if has_long_blocks(case, local) or case.layer.is_program else SHORT_S
        block_s = min(max(usual_s, _LEAST_OPS * op_s, block_s / _MOST_ROUNDS), block_s)
    side_s = min(block_s / 2 if block_s else _LONGEST_SIDE_S, _LONGEST_SIDE_S)
    once = [Pass(Manner.STAMPED, side_s, count and (count + 1) // 2)]
    once *= not spec_of(case).unsplit
    if timed_s := load(case.workload).pace(case, given).timed_s:
        once.append(Pass(Manner.TIMED, timed_s, count))
    # One stall would be most of a paced block's time, so those of the stages are cut up.
    pieces = _SIDE_ROUNDS if case.rate and block_s else 1
    sides = [
        Pass(manner, side_s / pieces, count and (count + 1) // 2) for manner in side_manners(case)
    ]
    for number in itertools.count():
        yield [Pass(Manner.HEADLINE, block_s, count), *sides * (number < _SIDE_ROUNDS), *once]
        once = []
        spent_s = sum(each.window_s for each in blocks if each.manner is Manner.HEADLINE)
        if block_s == case.duration_s or spent_s >= case[Case.duration_s]:
            break
    yield from [sides] * (pieces - 1)
