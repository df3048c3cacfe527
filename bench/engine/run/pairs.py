"""Trials of disjoint pairs of ranks, side by side. One pair's failure is its own."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from lanebench.bench.engine.passes import Manner, Pass
from lanebench.bench.engine.plan.cast import Seat
from lanebench.bench.engine.plan.product import Plan
from lanebench.bench.engine.run.launcher import Launcher
from lanebench.bench.engine.run.peer import Peer
from lanebench.bench.engine.run.trial import CaseError, Played, Trial
from lanebench.bench.engine.run.workers import Handle, Line
from lanebench.errors import LanebenchError

#: The rank that sends, and the one that receives.
Pair = tuple[int, int]


def rounds(ranks: int) -> Iterator[list[Pair]]:
    """Every ordered pair once, and no rank twice in a round: a round-robin tournament, by the
    circle method, with its return matches."""
    turning = ranks - 1 + ranks % 2
    for turn in range(turning):
        pairs = [((turn + n) % turning, (turn - n) % turning) for n in range(1, turning // 2 + 1)]
        pairs += [(turn, turning)] * (turning < ranks)
        yield pairs
        yield [(second, first) for first, second in pairs]


class Tournament:
    """Each rank keeps one worker from round to round, unless a pair of its own fails."""

    def __init__(self, ranks: Launcher) -> None:
        self._ranks, self._workers = ranks, dict[int, Handle]()

    def play(self, plans: Mapping[Pair, Plan]) -> dict[Pair, list[Played] | LanebenchError]:
        """A pair has its two ranks' connections to itself, so each can have a thread."""
        with ThreadPoolExecutor(len(plans)) as pool:
            return dict(zip(plans, pool.map(self._play, plans, plans.values()), strict=True))

    def _play(self, pair: Pair, plan: Plan) -> list[Played] | LanebenchError:
        trial = _Match(plan, plan.cases, _Loan(self._ranks, pair, self._workers), 0)
        try:
            trial.run()
        except CaseError as failure:
            for rank in pair:
                self._workers.pop(rank, None)
                self._ranks.stop_workers_of(rank)
            return failure.error
        return trial.played


class _Match(Trial):
    def _play_rounds(self) -> None:
        """One block each, and none for the stages."""
        for each in self.played:
            self._play(each, Pass(Manner.HEADLINE, each.case.duration_s, each.case.count), 0)


class _Loan(Launcher):
    """Of two ranks' workers, to one trial."""

    def __init__(self, ranks: Launcher, pair: Sequence[int], workers: dict[int, Handle]) -> None:
        super().__init__(0, token=ranks.token)
        self._ranks, self._pair, self._workers = ranks, pair, workers

    def peer(self, host: int = 0) -> Peer:
        return self._ranks.peer(host)

    def start(self, seat: Seat) -> Handle:
        assert seat.host is not None
        if seat.host not in self._workers:
            self._workers[seat.host] = self._ranks.start(seat)
        return self._workers[seat.host]

    def lines(self) -> list[Line]:
        return list(map(self.peer, self._pair))
