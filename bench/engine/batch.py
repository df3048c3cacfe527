"""A batch: cases whose trials are made together, and that stop together."""

import functools
import time
from collections.abc import Callable, Mapping

from lanebench.bench.engine.case import LEAST_TRIALS, Case
from lanebench.bench.engine.passes import Manner
from lanebench.bench.engine.plan import batches
from lanebench.bench.engine.procedures.rounds import Procedure
from lanebench.bench.engine.record import stats
from lanebench.bench.engine.record.bands import Bands
from lanebench.bench.engine.record.types import Result, Stop
from lanebench.bench.engine.run.trial import Trial

#: It makes a case's procedure, given the bands of each pair of seats.
_Maker = Callable[[Case, Callable[[object], Bands]], Procedure]


class Batch:
    def __init__(self, cases: list[Case], make: _Maker) -> None:
        self.cases, self.start = cases, time.monotonic()
        self.allowed_s, self.stopped = 0.0, False
        #: How many trials it has had, and how long the last one took.
        self._trials, self._trial_s = 0, 0.0
        self._bands = functools.cache(lambda seats: Bands())
        self._procedures = {case: make(case, self._bands) for case in cases}

    def procedures(self) -> list[Procedure]:
        return [self._procedures[case] for case in self.cases]

    def add(self, trial: Trial, number: int, took_s: float | None) -> None:
        self._trials, self._trial_s = self._trials + 1, took_s or 0
        for seats in {each.cast.probed for each in trial.played}:
            blocks = (
                it for each in trial.played if each.cast.probed == seats for it in each.blocks
            )
            self._bands(seats).learn(it.floors_ns for it in blocks if it.manner is Manner.HEADLINE)
        for each in trial.played:
            self._procedures[each.case].add(each, number)

    def cut_before(self, case: Case, question_of: Callable[[Case], object]) -> list[Case]:
        """It may have failed only for the room that those before it took. It leaves, with those
        after it, and with those that it is compared with if others remain."""
        if self._trials:
            return []
        questions = list(map(question_of, self.cases))
        place = questions.index(question_of(case)) or self.cases.index(case)
        self.cases, deferred = (
            (self.cases[:place], self.cases[place:]) if place else (self.cases, [])
        )
        return deferred

    def progress(self, in_trial_s: float) -> float:
        """About what share of it is done, this long after the start of a trial."""
        first = self.cases[0]
        expected_s = self._trial_s or sum(map(batches.trial_s, self.cases))
        trials = self._trials + in_trial_s / max(expected_s, 1.05 * in_trial_s)
        counted = trials / (first.repeat or LEAST_TRIALS)
        timed = (time.monotonic() - self.start) / max(self.allowed_s, 1e-9)
        return min(
            counted if first.repeat else timed if first.max_time_s else min(counted, timed), 1
        )

    def reasons_to_stop(
        self, results: Mapping[Case, Result], settled: bool | None
    ) -> dict[Case, Stop]:
        """There is one for every case, or none at all.

        `settled` is None without --fail-over, and else whether the gate has its answer.
        """
        first = self.cases[0]
        reasons: dict[Case, Stop] = {}
        if first.repeat:
            reasons = dict.fromkeys(results if self._trials >= first.repeat else (), "repeat")
        elif settled:
            reasons = dict.fromkeys(results, "gate")
        else:
            known = {case for case in results if settled is None and _precise(results[case])}
            late = time.monotonic() + self._trial_s - self.start > self.allowed_s
            if len(known) == len(results) or (
                late and (first.max_time_s or self._trials >= LEAST_TRIALS)
            ):
                reasons = {case: "precision" if case in known else "max-time" for case in results}
        self.stopped = bool(reasons)
        return reasons


def _precise(result: Result) -> bool:
    interval, value = result.interval(result.headline), result.headline.of(result)
    if result.capacity and not value:  # more trials would not make "no rate" any more exact
        return len(result.trials) >= LEAST_TRIALS
    values = [result.headline.of(trial) or 0 for trial in result.trials if trial.band == 0]
    return bool(
        len(values) >= LEAST_TRIALS
        and stats.stays_within(values, result.case.precision)
        and interval
        and value
        and interval[1] - interval[0] <= 2 * result.case.precision * value
    )
