"""Runs a plan: trial after trial of each batch, until its figures are known, into one record."""

import functools
import time
from collections import deque
from collections.abc import Callable, Mapping
from datetime import datetime, timezone

import msgspec

from lanebench import __version__
from lanebench.bench.engine.analysis.requirements import read_requirements, search_limits
from lanebench.bench.engine.analysis.retention import add_retention
from lanebench.bench.engine.analysis.variants import Judge
from lanebench.bench.engine.batch import Batch
from lanebench.bench.engine.case import Case
from lanebench.bench.engine.plan import batches, catalogue
from lanebench.bench.engine.plan.given import Given
from lanebench.bench.engine.plan.product import Plan
from lanebench.bench.engine.plan.variants import interpreters_of, variants_of
from lanebench.bench.engine.procedures.rounds import Procedure
from lanebench.bench.engine.procedures.search import Search
from lanebench.bench.engine.record import paths
from lanebench.bench.engine.record.bands import Bands
from lanebench.bench.engine.record.recording import dead_links, recording_of
from lanebench.bench.engine.record.results import Grain
from lanebench.bench.engine.record.types import Capacity, Facts, Git, Notice, Record, Result
from lanebench.bench.engine.record.writing import RecordFolder
from lanebench.bench.engine.run.launcher import Launcher
from lanebench.bench.engine.run.peer import read_token
from lanebench.bench.engine.run.trial import CaseError, Trial
from lanebench.bench.engine.workload import member
from lanebench.bench.host import facts
from lanebench.errors import ConfigurationError, LanebenchError, OutOfMemoryError

#: Called between blocks, with about what share of the run is done.
OnProgress = Callable[[float], None]

USUAL_MAX_TIME_S = 20.0
#: Saving waits until this many times its own cost has passed, so a large record cannot eat a run.
_SAVE_SPACING, _CHEAP_SAVE_S = 10, 0.1


def launcher_for(given: Given) -> Launcher:
    peer = given.one(Case.peer)
    token = read_token(given.one(catalogue.TOKEN_FILE)) if peer else None
    interpreters = interpreters_of(variants_of(given))
    launcher = Launcher(given.many(Case.timeout_s)[0], peer, token, interpreters)
    launcher.require_variants_at_peer()
    return launcher


class Run:
    """`kept` holds results from an earlier run of the plan, whose cases are not measured again."""

    def __init__(
        self, plan: Plan, command: str, launcher: Launcher, kept: Mapping[Case, Result] = {}
    ) -> None:
        given = plan.site.given
        self.plan, self.launcher = plan, launcher
        self.folder: RecordFolder | None = None
        self.save_error: OSError | None = None
        self._judge = Judge(plan)
        #: What the record holds from the start.
        self.head = Record(
            lanebench=__version__,
            goal=given.one(catalogue.GOAL),
            command=command,
            given=given.keys,
            started=datetime.now(timezone.utc).isoformat(timespec="seconds"),
            planned_cases=len(plan.cases),
            variants={each.name: each.words for each in variants_of(given)},
            fail_over=self._judge.fail_over,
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
        waiting = deque(batches.split(self.plan.site, self._todo, self.plan.question_of))
        whole_s = left_s = sum(map(batches.estimate_s, self._todo))
        allowed_s = self.plan.site.given.one(Case.max_time_s) or USUAL_MAX_TIME_S
        end_at = time.monotonic() + allowed_s
        try:
            while waiting and not self.launcher.fatal:
                batch = Batch(waiting.popleft(), self._procedure)
                # Each batch has its share of the time that is left.
                while batch.cases and not batch.stopped and not self.launcher.fatal:
                    own_s = sum(map(batches.estimate_s, batch.cases))
                    batch.allowed_s = (end_at - batch.start) * own_s / left_s
                    span = 1 - left_s / whole_s, own_s / whole_s
                    if deferred := self._try(batch, functools.partial(_within, on_progress, *span)):
                        waiting.appendleft(deferred)
                left_s = sum(batches.estimate_s(case) for each in waiting for case in each)
        finally:
            self._save()

    def record(self) -> Record:
        by_case = {case: self._results[case] for case in self.plan.cases if case in self._results}
        results = list(by_case.values())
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
        for name in self._judge.unused_figures(results):
            warnings.append(("unused_setting", f"--on names {name}, which no case has."))
        finished = sum(bool(result.stopped_by) or not result.ok for result in results)
        return msgspec.structs.replace(
            self.head,
            complete=finished == len(self.plan.cases) and not self.launcher.fatal,
            out=str(self.folder.path) if self.folder else None,
            hosts=hosts,
            warnings=[Notice(*each) for each in dict.fromkeys(warnings)],
            requirements=[each.judge(results) for each in self._requirements],
            comparisons=self._judge.comparisons(by_case, self._grain().clock_step_ns),
            results=results,
        )

    def failed(self) -> bool:
        """Whether a lane that was asked for did not run, no lane did, or a link is dead."""
        excused = (self.plan.site.excuses(case, error) for case, error in self._errors.items())
        dead = map(dead_links, self._results.values())
        return not all(excused) or len(self._errors) == len(self.plan.cases) or any(dead)

    def blank(self, case: Case) -> Result:
        """The case's result, with no figure yet."""
        limits_ns = {each.figure.name: each.limit for each in self._limits}
        placement, detail = self.plan.site.placement(case)
        return Result(
            case=case,
            cpus=(next(iter(case.client_cpus), None), next(iter(case.server_cpus), None)),
            placement=placement,
            placement_detail=detail,
            emulated=any(host["emulated"] for host in self._hosts()),
            capacity=Capacity(limits_ns=limits_ns) if case.search else None,
            own=dict(self.plan.input_of(case).own),
        )

    def fill(self, result: Result, procedure: Procedure) -> None:
        procedure.fill(result, self._grain())

    def _grain(self) -> Grain:
        hosts = self._hosts()
        return Grain(hosts[0]["clock"].get("step_ns") or 0, any(it.get("virtual") for it in hosts))

    def _begun(self, case: Case) -> Result:
        recording_of(case.workload).begin(result := self.blank(case), self.plan.input_of(case))
        return result

    def _concluded(self, procedure: Procedure) -> Result:
        case, tally = procedure.case, procedure.tally
        result, recording = self._begun(case), recording_of(case.workload)
        l3_bytes = self._hosts()[-1 if case.peer else 0]["l3_bytes"]
        measured = tally.last.measured if tally else case
        result.warnings = [
            Notice(*it) for it in recording.warnings(measured, procedure.given, l3_bytes)
        ]
        self.fill(result, procedure)
        recording.conclude(result)
        result.case = case.replace(repeat=case.repeat or procedure.trials())
        return result

    def _hosts(self) -> list[Facts]:
        return self.launcher.hosts(self.plan.site.topology)

    def _procedure(self, case: Case, bands_of: Callable[[object], Bands]) -> Procedure:
        kind = Search if case.search else member(case.workload, "procedure", "Procedure", Procedure)
        site, given = self.plan.site, self.plan.input_of(case)
        return kind(site, case, given, bands_of(site.cast(case).probed), self._limits)

    def _try(self, batch: Batch, on_progress: OnProgress) -> list[Case]:
        """One more trial. Returns the cases that must wait for a batch of their own."""
        start = time.monotonic()

        def report() -> None:
            on_progress(batch.progress(time.monotonic() - start))

        trial = Trial(batch.procedures(), self.launcher, self._trials, report)
        try:
            trial.run()
        except CaseError as failure:
            crowded_out = isinstance(failure.error, OutOfMemoryError | ConfigurationError)
            if (
                failure.opening
                and crowded_out
                and (deferred := batch.cut_before(failure.case, self.plan.question_of))
            ):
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

    def _count(self, batch: Batch, trial: Trial, took_s: float | None) -> None:
        """`took_s` is None for a trial that was cut short."""
        batch.add(trial, self._trials, took_s)
        self._trials += 1
        results = {each.case: self._concluded(each) for each in batch.procedures() if each.trials()}
        for case, result in list(results.items()):
            if error := paths.unexpected(result, self.plan.site.given.many(catalogue.EXPECT_PATH)):
                batch.cases.remove(case)
                self._fail(case, error)
                self._results[case].path = results.pop(case).path
        settled = self._judge.settled(results, self._grain().clock_step_ns)
        reasons = batch.reasons_to_stop(results, settled) if took_s and results else {}
        for case, result in results.items():
            if not (stop := reasons.get(case)):
                text = "the run ended before all its trials were made."
                result.warnings.append(Notice("unfinished", text))
            result.stopped_by = stop
        self._results |= results

    def _fail(self, case: Case, error: LanebenchError) -> None:
        self._errors[case] = error
        failed = {"status": error.status, "message": str(error)}
        self._results[case] = msgspec.structs.replace(self._begun(case), **failed)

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


def _within(on_progress: OnProgress, start: float, span: float, share: float) -> None:
    on_progress(start + span * share)
