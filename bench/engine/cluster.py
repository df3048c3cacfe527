"""A run on a cluster's ranks. Its results also get each rank's figures, and the link's rate."""

from dataclasses import replace

from lanebench.bench.engine.case import COLOCATE, Case
from lanebench.bench.engine.driver import OnProgress, Run
from lanebench.bench.engine.plan import cluster as sites
from lanebench.bench.engine.plan.product import make_plan
from lanebench.bench.engine.procedures.rounds import Procedure
from lanebench.bench.engine.record import ranks as figures
from lanebench.bench.engine.record.types import Result
from lanebench.bench.engine.run.ranks import Ranks
from lanebench.bench.engine.run.starters import starter
from lanebench.bench.engine.workload import Seating, load, spec_of

_PROBE_S = 0.2


class ClusterRun(Run):
    def __init__(self, ranks: Ranks) -> None:
        self._site = sites.ClusterSite(ranks.given, ranks.layout)
        #: For each case, one link's bytes a second, and whether that was given or measured.
        self._links: dict[Case, tuple[float, str] | None] = {}
        launch = starter().command(len(ranks.layout.offers))
        command = f"{launch} {ranks.given.command_line('cluster')}"
        super().__init__(make_plan(self._site), command, ranks)
        self.head.mpi = ranks.library

    def measure(self, on_progress: OnProgress = lambda share: None) -> None:
        given = self._site.given.one(sites.LINK_BANDWIDTH)
        for case in (each for each in self.plan.cases if each not in self.plan.obstacles):
            if given:
                self._links[case] = given, "given"
            elif probe := spec_of(case).link_probe:
                self._links[case] = self._probe_link(probe)
        # Workers among themselves have no pair to probe, and are held to the fastest link found.
        fastest = max(filter(None, self._links.values()), default=None)
        for case in self.plan.cases:
            if load(case.workload).seating is Seating.AMONG_WORKERS:
                self._links[case] = fastest
        super().measure(on_progress)

    def blank(self, case: Case) -> Result:
        result = super().blank(case)
        result.cluster = figures.describe(self._site, case)
        return result

    def fill(self, result: Result, procedure: Procedure) -> None:
        super().fill(result, procedure)
        if procedure.tally and (cluster := result.cluster):
            figures.add_ranks(self._site, result, procedure.tally)
            link = self._links.get(procedure.case)
            cluster.link_bytes_per_s, cluster.link_source = link or (None, None)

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
        site = self._site.between(worker, server)
        alone = case.replace(repeat=1, duration_s=_PROBE_S, count=None)
        plan = replace(self.plan, site=site, cases=tuple(site.place(alone)), obstacles={})
        probe = Run(plan, "", self.launcher)
        probe.measure()
        rates = [result.bytes_per_s for result in probe.record().results if result.bytes_per_s]
        return (rates[0], "measured") if rates else None
