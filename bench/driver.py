"""Runs a plan: trials of all its cases in turn, round after round, into one record."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from lanebench import __version__
from lanebench.bench import host, numa, results, workloads
from lanebench.bench.case import Case
from lanebench.bench.peer import Peer
from lanebench.bench.plan import Plan
from lanebench.bench.record import SCHEMA
from lanebench.bench.record_file import RecordFolder
from lanebench.bench.requirements import Requirement
from lanebench.bench.results import Result, Trial
from lanebench.bench.retention import add_retention
from lanebench.bench.trial import run_trial
from lanebench.errors import LanebenchError, explain

#: Called before each trial, with the trials done, the trials planned, and the next case.
OnProgress = Callable[[int, int, Case], None]

#: Saving waits until this many times its own cost has passed, so a large record cannot eat a run.
_SAVE_SPACING = 10


@dataclass
class _Lane:
    case: Case
    error: LanebenchError | None
    trials: list[Trial] = field(default_factory=list)
    #: Trials during which the floor moved, and that were run again.
    set_aside: list[Trial] = field(default_factory=list)
    result: Result | None = None
    #: Whether the result is that of an earlier run.
    kept: bool = False

    def owed(self) -> int:
        return 0 if self.error or self.kept else self.case.repeat - len(self.trials)


class Run:
    """`kept` holds results from an earlier run of the plan, whose cases are not measured again.

    `describe` gives further keys for a case's result. `peer` is a connection already open.
    """

    def __init__(
        self,
        plan: Plan,
        command: str,
        kept: Mapping[Case, Result] | None = None,
        describe: Callable[[Case], Result] = lambda case: {},
        peer: Peer | None = None,
    ) -> None:
        numa.check(plan.cases)
        self.plan, self.command, self._describe = plan, command, describe
        self.requirements: Sequence[Requirement] = ()
        #: Further keys for the record.
        self.notes: dict[str, Any] = {}
        self.folder: RecordFolder | None = None
        self.save_error: OSError | None = None
        self._lanes = [_Lane(case, plan.obstacles.get(case)) for case in plan.cases]
        for lane in self._lanes:
            if kept and lane.case in kept:
                lane.result, lane.kept = kept[lane.case], True
        self._hosts = [{"role": "local", **host.describe(plan.topology)}]
        self._git = host.git_state()
        self._started = datetime.now(UTC).isoformat(timespec="seconds")
        self._peer = peer
        if peer:
            self._hosts.append({"role": "peer", **peer.facts})
        self._unreachable: LanebenchError | None = None
        self._save_at = 0.0
        for lane in self._lanes:
            if lane.error and not lane.kept:
                self._conclude(lane)

    def measure(
        self,
        on_progress: OnProgress = lambda done, total, case: None,
        batches: Sequence[Sequence[Case]] = (),
    ) -> None:
        """However this ends, the folder has what was measured.

        Each of `batches` is finished before the next begins. By default, the plan is one batch.
        """
        done, total = 0, sum(lane.owed() for lane in self._lanes)
        lanes = {lane.case: lane for lane in self._lanes}
        if self._peer and time.monotonic() - self._peer.heard_at > self._peer.silence_s / 2:
            self._peer.close()  # planning took so long that the peer may have given up
        try:
            for batch in batches or [self.plan.cases]:
                while waiting := [lanes[case] for case in batch if lanes[case].owed()]:
                    for lane in waiting:
                        on_progress(done, total, lane.case)
                        done += lane.owed()
                        self._try(lane)
                        done -= lane.owed()
                        if time.monotonic() >= self._save_at:
                            self._save()
        finally:
            if self._peer:
                self._peer.close()
            self._save()

    def record(self) -> dict[str, Any]:
        found = [lane.result for lane in self._lanes if lane.result]
        add_retention(found)
        warnings = list(self.plan.warnings)
        for facts in self._hosts:
            doubts = [check for check in host.checks(facts) if not check.fine]
            warnings += [(c.name, f"on {facts['name']}, {c.detail}. {c.mend}") for c in doubts]
        if any(result["emulated"] for result in found):
            text = (
                "results are emulated: they show that the lanes work, and nothing about hardware."
            )
            warnings.append(("emulated", text))
        return {
            "schema": SCHEMA,
            "lanebench": __version__,
            "goal": self.plan.goal,
            "command": self.command,
            "started": self._started,
            "complete": not any(lane.owed() for lane in self._lanes),
            "planned_cases": len(self._lanes),
            "out": str(self.folder.path) if self.folder else None,
            "git": self._git,
            "hosts": self._hosts,
            "warnings": results.as_warnings(warnings),
            "requirements": [each.judge(found) for each in self.requirements],
            **self.notes,
            "results": found,
        }

    def failed(self) -> bool:
        """Whether a lane that was asked for did not run."""
        return any(
            lane.error and not self.plan.excuses(lane.case, lane.error) for lane in self._lanes
        )

    def _try(self, lane: _Lane) -> None:
        case = lane.case
        try:
            given = self.plan.inputs[case.workload]
            trial = results.reduce(case, run_trial(case, given, self._reach(case), self.plan.token))
        except (LanebenchError, OSError, MemoryError) as error:
            lane.error = explain(error)
        else:
            again = trial.floor_moved and len(lane.set_aside) < (case.repeat + 1) // 2
            (lane.set_aside if again else lane.trials).append(trial)
        self._conclude(lane)

    def _reach(self, case: Case) -> Peer | None:
        if self._peer and not self._peer.open:
            self._peer = None
        if case.peer and not self._peer:
            if self._unreachable:
                raise self._unreachable
            try:
                self._peer = Peer(case.peer, self.plan.token, case.timeout_s)
            except LanebenchError as error:
                self._unreachable = error
                raise
            self._hosts[1:] = [{"role": "peer", **self._peer.facts}]
        return self._peer

    def _conclude(self, lane: _Lane) -> None:
        case, topology = lane.case, self.plan.topology
        placement = (
            "remote" if case.peer else topology.placement(case.client_cpus[0], case.server_cpus[0])
        )
        given = self.plan.inputs[case.workload]
        emulated = any(facts["emulated"] for facts in self._hosts)
        base = results.blank(case, placement, emulated) | dict(given.facts) | self._describe(case)
        if lane.error:
            lane.result = results.failed(base, lane.error)
            return
        facts = self._hosts[-1 if case.peer else 0]
        warnings = workloads.load(case.workload).warnings(case, given, facts["l3_bytes"])
        if lane.owed():
            warnings = [*warnings, ("unfinished", "the run ended before all its trials were made.")]
        # Until its second try is over, a trial that was set aside is better than none.
        trials, set_aside = (lane.trials, lane.set_aside) if lane.trials else (lane.set_aside, [])
        lane.result = results.combine(base, trials, set_aside, warnings)

    def _save(self) -> None:
        if not self.folder:
            return
        start = time.monotonic()
        try:
            self.folder.save(self.record())
            self.save_error = None
        except OSError as error:
            self.save_error = error
        cost_s = time.monotonic() - start
        self._save_at = start + (_SAVE_SPACING * cost_s if len(self._lanes) > 100 else 0)
