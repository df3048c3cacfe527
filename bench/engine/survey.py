"""A case of `links`: all ordered pairs in rounds, and then again those that stand out."""

from collections.abc import Callable, Collection

import msgspec

from lanebench.bench.engine.case import Case
from lanebench.bench.engine.plan.cluster import ClusterSite
from lanebench.bench.engine.plan.product import Plan
from lanebench.bench.engine.record.bands import Bands
from lanebench.bench.engine.record.trial_bands import trial_bands
from lanebench.bench.engine.record.types import ClusterPair, Notice, Result
from lanebench.bench.engine.run import pairs
from lanebench.bench.engine.run.launcher import Launcher
from lanebench.bench.engine.run.pairs import Pair
from lanebench.bench.engine.run.trial import Played
from lanebench.bench.engine.workload import Input
from lanebench.bench.workloads.links import suspects as links
from lanebench.bench.workloads.links.workload import legs
from lanebench.errors import LanebenchError

#: A slow link is measured this many times in all. A dead one costs a timeout, and gets two.
_MOST_LOOKS = 3


class Survey:
    def __init__(self, site: ClusterSite, case: Case, launcher: Launcher) -> None:
        self._site, self._case, self._launcher = site, case, launcher
        self._rounds = list(pairs.rounds(len(site.layout.offers)))
        self._slack_ns = links.SCHEDULER_NS * site.shares_cpus(case)
        self._trials: list[list[ClusterPair]] = []
        self._warnings: dict[str, str] = {}
        self._emulated = False

    def __len__(self) -> int:
        return len(self._trials)

    def add_trial(self, on_progress: Callable[[float], None]) -> None:
        """With fresh workers. Raises only what ends the job."""
        tournament, found = pairs.Tournament(self._launcher), dict[Pair, ClusterPair]()
        try:
            for number, some in enumerate(self._rounds):
                on_progress(number / len(self._rounds))
                found |= self._round(tournament, some)
            while again := self._doubted(list(found.values())):
                for some in self._rounds:
                    for pair, new in self._round(tournament, again.intersection(some)).items():
                        found[pair] = links.better_of(found[pair], new)
        finally:
            self._launcher.stop_workers()
        self._trials.append([found[pair] for pair in sorted(found)])

    def fill(self, result: Result) -> None:
        hosts = [offer.host for offer in self._site.layout.offers]
        links.conclude(result, self._trials, hosts, self._slack_ns)
        assert result.cluster
        result.emulated |= self._emulated
        result.warnings += [Notice(*each) for each in self._warnings.items()]
        for each in result.cluster.pairs:
            if each.ok and each.message:
                name = links.link_name(result.cluster, each.ranks)
                result.warnings.append(Notice("flaky_link", f"{name} failed once: {each.message}"))

    def _doubted(self, found: list[ClusterPair]) -> set[tuple[int, ...]]:
        """Those to measure again. A better look at one link can make another stand out."""
        seen_enough = {it.ranks for it in found if it.measured >= (_MOST_LOOKS if it.ok else 2)}
        return {tuple(it.ranks) for it in links.standing_out(found, self._slack_ns)} - seen_enough

    def _round(
        self, tournament: pairs.Tournament, some: Collection[tuple[int, ...]]
    ) -> dict[Pair, ClusterPair]:
        plans = {(first, second): self._plan(first, second) for first, second in some}
        outcomes = tournament.play(plans) if plans else {}
        for outcome in outcomes.values():
            if isinstance(outcome, LanebenchError):
                self._launcher.diagnose(outcome)
        if self._launcher.fatal:
            raise self._launcher.fatal
        return {pair: self._cell(pair, plans[pair], each) for pair, each in outcomes.items()}

    def _plan(self, first: int, second: int) -> Plan:
        nodes = self._site.layout.nodes
        site = self._site.between(nodes[first], nodes[second])
        cases = tuple(legs(site.joined(self._case)))
        return Plan(site, cases, {}, {case.workload: Input() for case in cases}, [])

    def _cell(self, pair: Pair, plan: Plan, outcome: list[Played] | LanebenchError) -> ClusterPair:
        layout = self._site.layout
        cell = ClusterPair(
            pair, plan.cases[0].transport, layout.same_host(*(layout.nodes[n] for n in pair))
        )
        if isinstance(outcome, LanebenchError):
            return msgspec.structs.replace(cell, status=outcome.status, message=str(outcome))
        for report in (report for each in outcome for report in each.reports):
            self._warnings |= dict(report.warnings)
            self._emulated |= report.emulated
        trips, stream = (next(trial_bands(each, Bands(), 0)).trial for each in outcome)
        cell.latency_ns, cell.round_trips = trips.latency_ns, trips.ops
        cell.bytes_per_s, cell.ops_per_s = stream.bytes_per_s, stream.ops_per_s
        return cell
