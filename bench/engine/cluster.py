"""A run on a cluster's ranks. Its results also get each rank's figures, and a prediction."""

import functools
from dataclasses import replace

from lanebench.bench.engine.case import COLLECTIVE, COLOCATE, Case
from lanebench.bench.engine.driver import OnProgress, Run
from lanebench.bench.engine.plan import cluster as sites
from lanebench.bench.engine.plan.product import make_plan
from lanebench.bench.engine.record import ranks as figures
from lanebench.bench.engine.record.results import Tally
from lanebench.bench.engine.record.types import Result
from lanebench.bench.engine.run.ranks import Ranks
from lanebench.bench.engine.run.starters import starter
from lanebench.bench.engine.survey import Survey
from lanebench.bench.workloads.training import settings as training
from lanebench.bench.workloads.training.workload import MODEL_SIZE, PARTITION_SIZE
from lanebench.errors import LanebenchError
from lanebench.units import MIB

_PROBE_BYTES, _PROBE_S = 64 * MIB, 0.2


class ClusterRun(Run):
    def __init__(self, ranks: Ranks) -> None:
        self._site = sites.ClusterSite(ranks.given, ranks.layout)
        self._links: dict[Case, tuple[float, str] | None] = {}
        launch = starter().command(len(ranks.layout.offers))
        command = f"{launch} {ranks.given.command_line('cluster')}"
        super().__init__(make_plan(self._site), command, ranks)
        self.head.mpi = ranks.library

    def measure(self, on_progress: OnProgress = lambda share: None) -> None:
        given = self._site.given.one(sites.LINK_BANDWIDTH)
        for case in self.plan.cases:
            if given:
                self._links[case] = given, "given"
            elif case.get(PARTITION_SIZE) and case not in self.plan.obstacles:
                self._links[case] = self._probe_link(case)
        # A collective has no pair to probe, and is held to the fastest link that was found.
        fastest = max(filter(None, self._links.values()), default=None)
        self._links |= {case: fastest for case in self.plan.cases if case.get(COLLECTIVE)}
        surveys = [case for case in self._todo if case.workload == sites.LINKS]
        share = 1 / len(self._todo or [None])
        self._todo = [case for case in self._todo if case not in surveys]
        try:
            for done, case in enumerate(surveys):
                self._survey(case, functools.partial(_within, on_progress, done * share, share))
        except BaseException:
            self._save()
            raise
        done_share = len(surveys) * share
        super().measure(functools.partial(_within, on_progress, done_share, 1 - done_share))

    def failed(self) -> bool:
        return super().failed() or any(each.dead_links for each in self._results.values())

    def blank(self, case: Case) -> Result:
        result = super().blank(case)
        result.cluster = figures.describe(self._site, case)
        return result

    def conclude(self, case: Case, tally: Tally) -> Result:
        result = super().conclude(case, tally)
        figures.add_ranks(self._site, result, tally)
        figures.add_prediction(result, self._links.get(case))
        return result

    def _survey(self, case: Case, on_progress: OnProgress) -> None:
        survey, trials = Survey(self._site, case, self.launcher), case[Case.repeat]
        while len(survey) < trials and not self.launcher.fatal:
            try:
                survey.add_trial(
                    functools.partial(_within, on_progress, len(survey) / trials, 1 / trials)
                )
            except LanebenchError as error:
                self._fail(case, error)
                return
            survey.fill(result := self.blank(case))
            result.stopped_by = "repeat" if len(survey) == trials else None
            self._results[case] = result
            self._save()

    def _probe_link(self, case: Case) -> tuple[float, str] | None:
        """What one worker and one server reach with the rest idle, across hosts if possible."""
        layout = self._site.layout
        worker, server = min(
            ((worker, server) for worker in layout.workers for server in layout.servers),
            key=lambda pair: (
                layout.same_host(*pair),
                case[COLOCATE] and pair[0].index == pair[1].index,
            ),
        )
        site, model_bytes = self._site.between(worker, server), min(case[MODEL_SIZE], _PROBE_BYTES)
        alone = case.replace(repeat=1, duration_s=_PROBE_S, count=None, model_bytes=model_bytes)
        alone = alone.replace(**dict.fromkeys(each.key for each in training.SETTINGS))
        plan = replace(self.plan, site=site, cases=tuple(site.place(alone)), obstacles={})
        probe = Run(plan, "", self.launcher)
        probe.measure()
        rates = [result.bytes_per_s for result in probe.record().results if result.bytes_per_s]
        return (rates[0], "measured") if rates else None


def _within(on_progress: OnProgress, start: float, span: float, share: float) -> None:
    on_progress(start + span * share)
