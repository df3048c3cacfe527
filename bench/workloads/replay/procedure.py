"""The blocks of a captured program: some probes on its own transport, and then each excerpt.

The probes measure what that transport costs here. Every lane takes the same costs out of the
captured times, and so plays the same program. Lanes take turns, excerpt by excerpt, and what a lane
saves is judged against the program's own transport in the same round.
"""

import itertools
import statistics
from dataclasses import replace
from typing import Any

from lanebench.bench.engine.case import Case
from lanebench.bench.engine.passes import Manner, Pass
from lanebench.bench.engine.plan.batches import question_of
from lanebench.bench.engine.procedures import rounds
from lanebench.bench.engine.record import stats
from lanebench.bench.engine.record.results import Grain
from lanebench.bench.engine.record.types import Result
from lanebench.bench.engine.run.trial import Played, Rounds
from lanebench.bench.workloads.replay.players import BULK_BYTES
from lanebench.bench.workloads.replay.result import PREDICTION, Prediction
from lanebench.bench.workloads.replay.settings import LANES, OWN_TRANSPORT
from lanebench.bench.workloads.replay.workload import OWN_WAIT, excerpts_of, program_of

#: The first probe runs with too little load, as nothing has yet been taken out of its times.
_PROBES = 5


class Procedure(rounds.Procedure):
    """A case that plays no program has no baseline, and is played in the usual rounds."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        if self.case.get(LANES):
            self._excerpts = excerpts_of(self.case, self.given)
            self.given = replace(self.given, data=self._excerpts.data)
        #: For each trial: the captured latency, this lane's part of a request, and what it saves.
        self._found: list[tuple[float, float, float]] = []

    def explore(self, played: Played) -> Rounds:
        if _baseline(played) is not played:
            return
        probes, pace = itertools.cycle(self._excerpts.probes), self._excerpts.probe_pace
        seen, costs = list[dict[str, float]](), dict[str, float]()
        for _ in range(_PROBES):
            yield [Pass(Manner.EMPTY, None, told=costs | {"excerpt": next(probes), "pace": pace})]
            seen.append(played.blocks.pop().asked.facts)
            costs = {name: _middle(seen[1:] or seen, name) for name in seen[0]}
        if self.case.size_bytes > BULK_BYTES / 2:
            yield [
                Pass(Manner.HEADLINE, None, told=costs | {"excerpt": next(probes), "pace": pace})
            ]
            costs["byte_ns"] = played.blocks.pop().asked.facts["byte_ns"]
        played.outcome = costs

    def measure(self, played: Played) -> Rounds:
        if not self.case.get(LANES):
            yield from super().measure(played)
            return
        costs = baseline.outcome if (baseline := _baseline(played)) else {}
        for excerpt in self._excerpts.rounds:
            yield [Pass(Manner.HEADLINE, None, told=costs | {"pace": 1, "excerpt": excerpt})]

    def add(self, played: Played, number: int) -> None:
        super().add(played, number)
        if baseline := _baseline(played):
            ours, theirs = _transport_ns(played), _transport_ns(baseline)
            if savings_ns := [theirs[each] - ours[each] for each in ours.keys() & theirs.keys()]:
                journeys_ns = baseline.outcome["forth_ns"], baseline.outcome["back_ns"]
                captured_ns = program_of(self.given).typical_ns(*journeys_ns)
                # The program's transport cannot have taken longer than its whole request did.
                scale = captured_ns / max(statistics.median(theirs.values()), captured_ns, 1)
                transport_ns, saving_ns = map(statistics.median, (ours.values(), savings_ns))
                self._found.append((captured_ns, scale * transport_ns, scale * saving_ns))

    def fill(self, result: Result, grain: Grain) -> None:
        super().fill(result, grain)
        if self._found:
            captured_ns, transports_ns, savings_ns = zip(*self._found, strict=True)
            program, whole_ns = program_of(self.given), statistics.median(captured_ns)
            ends = stats.signed_interval(savings_ns)
            prediction = Prediction(
                captured_ns=whole_ns,
                transport_ns=statistics.median(transports_ns),
                saving_ns=statistics.median(savings_ns),
                ci95=ends and (ends[0], min(ends[1], whole_ns)),
                is_own=_is_own(self.case),
                endpoint=program.url,
            )
            PREDICTION.put(result, prediction)


def _is_own(case: Case) -> bool:
    own = case.get(OWN_TRANSPORT), OWN_WAIT
    return bool(case.get(LANES)) and (case.transport, case.wait) == own


def _baseline(played: Played) -> Played | None:
    """The case of this trial that is the same program, in the same place, on its own transport."""

    def conditions(each: Played) -> object:
        return question_of(each.case), [it.cpus for it in each.cast.seats]

    own = [it for it in played.rivals if _is_own(it.case) and conditions(it) == conditions(played)]
    return min(own, key=lambda each: each.case.variant != played.case.variant, default=None)


def _transport_ns(played: Played) -> dict[int, float]:
    """By round."""
    timed = (each for each in played.blocks if each.manner is Manner.HEADLINE and each.asked.facts)
    return {each.round: each.asked.facts["transport_ns"] for each in timed}


def _middle(facts: list[dict[str, float]], name: str) -> float:
    return statistics.median(each[name] for each in facts)
