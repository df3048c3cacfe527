"""Runs a plan: trial after trial of each batch, until its figures are known, into one record."""

import functools
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime, timezone

import msgspec

from lanebench import __version__
from lanebench.bench import workloads
from lanebench.bench.engine.analysis.requirements import read_requirements, search_limits
from lanebench.bench.engine.analysis.retention import add_retention
from lanebench.bench.engine.analysis.search import Search
from lanebench.bench.engine.case import Case
from lanebench.bench.engine.passes import Manner, Pass
from lanebench.bench.engine.plan import batches, catalogue
from lanebench.bench.engine.plan.batches import LEAST_TRIALS
from lanebench.bench.engine.plan.given import Given
from lanebench.bench.engine.plan.product import Plan
from lanebench.bench.engine.record import stats
from lanebench.bench.engine.record.bands import Bands
from lanebench.bench.engine.record.results import Grain, Tally
from lanebench.bench.engine.record.types import Capacity, Facts, Git, Notice, Record, Result, Stop
from lanebench.bench.engine.record.writing import RecordFolder
from lanebench.bench.engine.run.launcher import Launcher
from lanebench.bench.engine.run.peer import read_token
from lanebench.bench.engine.run.trial import CaseError, Played, Trial
from lanebench.bench.host import facts
from lanebench.errors import ConfigurationError, LanebenchError, OutOfMemoryError

#: Called before each trial, with about what share of the run is done.
OnProgress = Callable[[float], None]

USUAL_MAX_TIME_S = 20.0
#: Saving waits until this many times its own cost has passed, so a large record cannot eat a run.
_SAVE_SPACING, _CHEAP_SAVE_S = 10, 0.1


def launcher_for(given: Given) -> Launcher:
    peer = given.one(Case.peer)
    token = read_token(given.one(catalogue.TOKEN_FILE)) if peer else None
    return Launcher(given.many(Case.timeout_s)[0], peer, token)


class Run:
    """`kept` holds results from an earlier run of the plan, whose cases are not measured again."""

    def __init__(
        self, plan: Plan, command: str, launcher: Launcher, kept: Mapping[Case, Result] = {}
    ) -> None:
        given = plan.site.given
        self.plan, self.launcher = plan, launcher
        self.folder: RecordFolder | None = None
        self.save_error: OSError | None = None
        #: What the record holds from the start.
        self.head = Record(
            lanebench=__version__,
            goal=given.one(catalogue.GOAL),
            command=command,
            given=given.keys,
            started=datetime.now(timezone.utc).isoformat(timespec="seconds"),
            planned_cases=len(plan.cases),
            git=Git(**facts.git_state()),
            inputs=list(
                dict.fromkeys(each.summary for each in plan.inputs.values() if each.summary)
            ),
        )
        self._requirements = read_requirements(list(given.many(catalogue.REQUIRE)))
        searches = any(case.search for case in plan.cases)
        self._limits = search_limits(self._requirements) if searches else []
        self._results, self._errors = dict(kept), dict[Case, LanebenchError]()
        self._trials, self._save_at = 0, 0.0
        for case, error in plan.obstacles.items():
            if case not in kept:
                self._fail(case, error)
        self._todo = [case for case in plan.cases if case not in self._results]

    def claim_folder(self) -> None:
        self.folder = RecordFolder.claim(self.plan.site.given.one(catalogue.OUT), self.record())

    def measure(self, on_progress: OnProgress = lambda share: None) -> None:
        """However this ends, the folder has what was measured."""
        waiting = deque(batches.split(self.plan.site, self._todo))
        whole_s = left_s = sum(map(batches.estimate_s, self._todo))
        allowed_s = self.plan.site.given.one(Case.max_time_s) or USUAL_MAX_TIME_S
        end_at = time.monotonic() + allowed_s
        try:
            while waiting and not self.launcher.fatal:
                batch = _Batch(waiting.popleft(), time.monotonic())
                # Each batch has its share of the time that is left.
                while batch.cases and not batch.stopped and not self.launcher.fatal:
                    share = sum(map(batches.estimate_s, batch.cases)) / left_s
                    batch.allowed_s = (end_at - batch.start) * share
                    on_progress(1 - left_s / whole_s * (1 - share * batch.progress()))
                    if deferred := self._try(batch):
                        waiting.appendleft(deferred)
                left_s = sum(batches.estimate_s(case) for each in waiting for case in each)
        finally:
            self._save()

    def record(self) -> Record:
        results = [self._results[case] for case in self.plan.cases if case in self._results]
        add_retention(results)
        hosts, warnings = self._hosts(), list(self.plan.warnings)
        for host in hosts:
            doubts = [check for check in facts.checks(host) if not check.fine]
            warnings += [(c.name, f"on {host['name']}, {c.detail}. {c.mend}") for c in doubts]
        if any(result.emulated for result in results):
            text = (
                "results are emulated: they show that the lanes work, and nothing about hardware."
            )
            warnings.append(("emulated", text))
        finished = sum(bool(result.stopped_by) or not result.ok for result in results)
        return msgspec.structs.replace(
            self.head,
            complete=finished == len(self.plan.cases) and not self.launcher.fatal,
            out=str(self.folder.path) if self.folder else None,
            hosts=hosts,
            warnings=[Notice(*each) for each in dict.fromkeys(warnings)],
            requirements=[each.judge(results) for each in self._requirements],
            results=results,
        )

    def failed(self) -> bool:
        """Whether a lane that was asked for did not run, or no lane did."""
        excused = (self.plan.site.excuses(case, error) for case, error in self._errors.items())
        return not all(excused) or len(self._errors) == len(self.plan.cases)

    def blank(self, case: Case) -> Result:
        """Its result, with no figure yet."""
        given = self.plan.inputs[case.workload]
        limits_ns = {each.figure.name: each.limit for each in self._limits}
        placement, detail = self.plan.site.placement(case)
        return Result(
            case=case,
            cpus=(next(iter(case.client_cpus), None), next(iter(case.server_cpus), None)),
            placement=placement,
            placement_detail=detail,
            emulated=any(host["emulated"] for host in self._hosts()),
            capacity=Capacity(limits_ns=limits_ns) if case.search else None,
            keys_file=given.keys_file,
            trace_file=given.trace_file,
            kvcache=workloads.load(case.workload).kv_totals(case, given),
        )

    def conclude(self, case: Case, tally: Tally) -> Result:
        result, hosts = self.blank(case), self._hosts()
        l3_bytes, given = hosts[-1 if case.peer else 0]["l3_bytes"], self.plan.inputs[case.workload]
        warnings = workloads.load(case.workload).warnings(tally.last.measured, given, l3_bytes)
        result.warnings = [Notice(*each) for each in warnings]
        virtual = any(host.get("virtual") for host in hosts)
        tally.fill(result, Grain(hosts[0]["clock"].get("step_ns") or 0, virtual))
        result.case = case.replace(repeat=case.repeat or len(tally))
        return result

    def _hosts(self) -> list[Facts]:
        return self.launcher.hosts(self.plan.site.topology)

    def _search(self, played: Played) -> Iterator[list[Pass]]:
        return Search(played, self.plan.inputs[played.case.workload], self._limits).rounds()

    def _try(self, batch: "_Batch") -> list[Case]:
        """One more trial. Returns the cases that must wait for a batch of their own."""
        trial, start = Trial(self.plan, batch.cases, self.launcher, self._trials), time.monotonic()
        try:
            trial.run(self._search)
        except CaseError as failure:
            crowded_out = isinstance(failure.error, OutOfMemoryError | ConfigurationError)
            if failure.opening and crowded_out and (deferred := batch.cut_before(failure.case)):
                return deferred
            batch.cases.remove(failure.case)
            self._fail(failure.case, failure.error)
        except KeyboardInterrupt:
            self._count(batch, trial, None)
            raise
        else:
            self._count(batch, trial, time.monotonic() - start)
        if time.monotonic() >= self._save_at:
            self._save()
        return []

    def _count(self, batch: "_Batch", trial: Trial, took_s: float | None) -> None:
        """`took_s` is None for a trial that was cut short."""
        batch.add(trial, self._trials)
        self._trials += 1
        results = {case: self.conclude(case, tally) for case, tally in batch.tallies() if tally}
        reasons = batch.reasons_to_stop(results, took_s) if took_s else {}
        for case, result in results.items():
            if not (stop := reasons.get(case)):
                text = "the run ended before all its trials were made."
                result.warnings.append(Notice("unfinished", text))
            result.stopped_by = stop
        self._results |= results

    def _fail(self, case: Case, error: LanebenchError) -> None:
        self._errors[case] = error
        failed = {"status": error.status, "message": str(error)}
        self._results[case] = msgspec.structs.replace(self.blank(case), **failed)

    def _save(self) -> None:
        start = time.monotonic()
        try:
            if self.folder:
                self.folder.save(self.record())
            self.save_error = None
        except OSError as error:
            self.save_error = error
        cost_s = time.monotonic() - start
        self._save_at = start + _SAVE_SPACING * cost_s * (cost_s > _CHEAP_SAVE_S)


class _Batch:
    """Cases whose trials are made together, and that stop together."""

    def __init__(self, cases: list[Case], start: float) -> None:
        self.cases, self.start = cases, start
        self.allowed_s, self.stopped, self._trials = 0.0, False, 0
        self._bands = functools.cache(lambda seats: Bands())
        self._tallies: dict[Case, Tally] = {}

    def add(self, trial: Trial, number: int) -> None:
        self._trials += 1
        for seats in {each.cast.probed for each in trial.played}:
            blocks = (
                it for each in trial.played if each.cast.probed == seats for it in each.blocks
            )
            self._bands(seats).learn(it.floors_ns for it in blocks if it.manner is Manner.HEADLINE)
        for each in trial.played:
            self._tallies.setdefault(each.case, Tally(self._bands(each.cast.probed))).add(
                each, number
            )

    def tallies(self) -> Sequence[tuple[Case, Tally]]:
        return [(case, self._tallies[case]) for case in self.cases]

    def cut_before(self, case: Case) -> list[Case]:
        """It may have failed only for the room that those before it took. It leaves, with those
        after it, and with those that it is compared with if others remain."""
        if self._trials:
            return []
        questions = list(map(batches.question_of, self.cases))
        place = questions.index(batches.question_of(case)) or self.cases.index(case)
        self.cases, deferred = (
            (self.cases[:place], self.cases[place:]) if place else (self.cases, [])
        )
        return deferred

    def progress(self) -> float:
        first = self.cases[0]
        counted = self._trials / (first.repeat or LEAST_TRIALS)
        timed = (time.monotonic() - self.start) / max(self.allowed_s, 1e-9)
        return min(
            counted if first.repeat else timed if first.max_time_s else min(counted, timed), 1
        )

    def reasons_to_stop(self, results: Mapping[Case, Result], trial_s: float) -> dict[Case, Stop]:
        """For every case, or for none."""
        first = self.cases[0]
        reasons: dict[Case, Stop] = {}
        if first.repeat:
            reasons = dict.fromkeys(results if self._trials >= first.repeat else (), "repeat")
        else:
            known = {case for case, result in results.items() if _precise(result)}
            late = time.monotonic() + trial_s - self.start > self.allowed_s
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
