"""Splitting a plan into batches: the cases that one set of processes holds open together."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

from lanebench.bench.engine.case import LEAST_TRIALS, Case
from lanebench.bench.engine.plan import catalogue, needs
from lanebench.bench.engine.plan.cast import Seat
from lanebench.bench.engine.plan.site import Site
from lanebench.bench.engine.workload import spec_of
from lanebench.settings import Role
from lanebench.units import GIB, MIB

_MOST_CASES, _MOST_PROCESSES = 64, 32
# Past any of these, a batch takes no cases that are not compared with its own.
_USUAL_LANE_BYTES, _USUAL_TABLE_BYTES, _USUAL_TRIAL_S = 128 * MIB, GIB, 4.0
# For the estimate only.
_SEARCH_BLOCKS = 18
_TORCH_START_S, _FILL_BYTES_PER_S, _COUNTED_OP_S, _OPENING_S = 2.0, 2e9, 5e-6, 0.05


def process_of(case: Case, seat: Seat) -> object:
    """Cases share a process where this is equal. A framework's threads would disturb the others."""
    lanes = map(needs.capabilities, case.lanes)
    threaded = any("spin" not in can.waits or "native" not in can.loops for can in lanes)
    own = case if case.layer.is_program else spec_of(case).process_key
    return seat, case.memory, case.transport if threaded else None, own, case.variant


def question_of(case: Case) -> list[object]:
    """Cases for which this is equal are compared with each other."""
    return [
        case.get(each) for each in catalogue.with_role(Role.CASE) if Role.LOCAL not in each.role
    ]


def trial_s(case: Case) -> float:
    """Roughly what the case adds to a trial."""
    spec = spec_of(case)
    op_s = _COUNTED_OP_S + (case.size_bytes + spec.client_bytes) / _FILL_BYTES_PER_S
    timed_s = case.duration_s or case[Case.count] / (case.rate or 1 / op_s)
    fill_s = spec.server_bytes / _FILL_BYTES_PER_S
    start_s = _TORCH_START_S + fill_s if case.layer.is_program else _OPENING_S * case.clients
    search_s = _SEARCH_BLOCKS * timed_s if case.search else 0
    return start_s + spec.input_s + case.warmup_s + search_s + timed_s + min(2 * timed_s, 1)


def estimate_s(case: Case) -> float:
    """Roughly how long the trials take that it is sure to get."""
    return (case.repeat or LEAST_TRIALS) * trial_s(case)


def split(
    site: Site, cases: Iterable[Case], question: Callable[[Case], object] = question_of
) -> Iterator[list[Case]]:
    """In the plan's order. Cases that are compared stay together unless a hard limit parts them."""
    batch = _Batch(site)
    for _, group in itertools.groupby(cases, question):
        rivals = list(group)
        if batch.cases and not batch.plus(rivals).is_usual():
            yield batch.cases
            batch = _Batch(site)
        for case in rivals:
            if batch.cases and not batch.plus([case]).fits():
                yield batch.cases
                batch = _Batch(site)
            batch = batch.plus([case])
    if batch.cases:
        yield batch.cases


class _Batch:
    def __init__(self, site: Site) -> None:
        self._site, self.cases = site, list[Case]()
        self._trial_s = self._estimate_s = 0.0
        #: By process.
        self._lane_bytes: dict[object, int] = {}
        self._table_bytes: dict[object, int] = {}

    def plus(self, cases: Sequence[Case]) -> "_Batch":
        more = _Batch(self._site)
        more.cases = self.cases + list(cases)
        more._trial_s = self._trial_s + sum(map(trial_s, cases))
        more._estimate_s = self._estimate_s + sum(map(estimate_s, cases))
        more._lane_bytes, more._table_bytes = dict(self._lane_bytes), dict(self._table_bytes)
        for case in cases:
            spec, cast = spec_of(case), self._site.cast(case)
            for seat in cast.seats:
                process = process_of(case, seat)
                held_bytes = more._lane_bytes.get(process, 0)
                more._lane_bytes[process] = held_bytes + needs.lanes_bytes(
                    case, cast.links_of(seat)
                )
                if seat in (cast.servers or cast.clients):
                    more._table_bytes[process, spec.server_memory_key or case] = spec.server_bytes
                if seat in cast.clients:
                    more._table_bytes[process, case] = spec.client_bytes // 2
        return more

    def fits(self) -> bool:
        needed_bytes = sum(self._lane_bytes.values()) + sum(self._table_bytes.values())
        return (
            len(self.cases) <= _MOST_CASES
            # A case without seats starts and stops the workers that it needs as it goes.
            and all(self._site.cast(case).seats for case in (self.cases[0], self.cases[-1]))
            and len(self._lane_bytes) <= max(_MOST_PROCESSES, 2 * self.cases[0].clients)
            and needed_bytes <= self._site.free_bytes / 2
            and self._estimate_s <= self._site.batch_s
        )

    def is_usual(self) -> bool:
        tables = self._table_bytes.values()
        return (
            self.fits()
            and max(self._lane_bytes.values(), default=0) <= _USUAL_LANE_BYTES
            and sum(tables) - max(tables) <= _USUAL_TABLE_BYTES
            and self._trial_s <= _USUAL_TRIAL_S
        )
