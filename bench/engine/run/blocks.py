"""Which blocks a case plays in a trial, and for how long."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from lanebench.bench import workloads
from lanebench.bench.engine.case import Case
from lanebench.bench.engine.passes import Manner, Pass
from lanebench.bench.engine.plan import needs
from lanebench.bench.engine.plan.product import has_long_blocks
from lanebench.bench.engine.run.protocol import Measurement, total
from lanebench.bench.engine.workload import Input

_SHORT_S, _LONG_S = 0.004, 0.025
#: So that filling and draining the lane is a small part of a block.
_LEAST_OPS = 20
_MOST_ROUNDS = 100
#: The blocks that show the stages are half as long as the headline's, and end sooner.
_SIDE_ROUNDS, _LONGEST_SIDE_S = 5, 0.1
_LEAD_IN_SHARE, _LONGEST_LEAD_IN_S = 0.2, 0.02


@dataclass(frozen=True)
class Block:
    """What the workers measured in one."""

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


def side_manners(case: Case) -> list[Manner]:
    """The ways in which the case is changed, to see what each stage costs."""
    workload = workloads.load(case.workload)
    if not case.has_lane or workload.unsplit(case):
        return []
    client = workload.runners(case)[0]
    in_place = all(needs.capabilities(lane).in_place for lane in case.lanes)
    in_place &= not workload.places_payloads
    wanted = {
        Manner.EMPTY: True,
        Manner.EMPTY_STAMPED: True,
        Manner.ALONE: workload.crowded(case) or bool(case.rate),
        Manner.STORE: case.layer.has_store and client == case.layer.client,
        Manner.IN_PLACE: in_place and case.payload == "copy" and client == "client",
    }
    return [manner for manner, is_wanted in wanted.items() if is_wanted]


def rounds(case: Case, given: Input, local: bool, blocks: list[Block]) -> Iterator[list[Pass]]:
    """The case's passes for each round. `blocks` starts with its warm-up, and grows meanwhile."""
    block_s, count = case.duration_s, case.count
    if block_s and not (count or case.rate):  # a count is exact, and a queue needs time to grow
        op_s = blocks[0].window_s * len(blocks[0].clients) / blocks[0].asked.ops
        usual_s = _LONG_S if has_long_blocks(case, local) or case.layer.is_program else _SHORT_S
        block_s = min(max(usual_s, _LEAST_OPS * op_s, block_s / _MOST_ROUNDS), block_s)
    side_s = min(block_s / 2 if block_s else _LONGEST_SIDE_S, _LONGEST_SIDE_S)
    once = [Pass(Manner.STAMPED, side_s, count and (count + 1) // 2)]
    once *= not workloads.load(case.workload).unsplit(case)
    if timed_s := workloads.load(case.workload).timed_s(case, given):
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


def lead_in_s(plan: Pass) -> float:
    """Untimed, to refill the caches that other cases have used."""
    return min(_LEAD_IN_SHARE * max(plan.duration_s or 0, _SHORT_S), _LONGEST_LEAD_IN_S)
