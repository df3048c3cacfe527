"""The procedure of `links`: all ordered pairs in rounds, and then again those that stand out."""

import functools
from collections.abc import Collection, Generator, Iterator, Sequence

import msgspec

from lanebench.bench.engine.passes import Manner, Pass
from lanebench.bench.engine.plan.cluster import ClusterSite
from lanebench.bench.engine.procedures import rounds as usual
from lanebench.bench.engine.record.bands import Bands
from lanebench.bench.engine.record.results import Grain
from lanebench.bench.engine.record.trial_bands import trial_bands
from lanebench.bench.engine.record.types import Notice, Result
from lanebench.bench.engine.run.protocol import EndReport
from lanebench.bench.engine.run.trial import Match, Played, Rounds, Step
from lanebench.bench.workloads.links import suspects
from lanebench.bench.workloads.links.pairs import ClusterPair, pairs_of
from lanebench.bench.workloads.links.workload import legs

#: A slow link is measured this many times in all. A dead one costs a timeout, and gets two looks.
_MOST_LOOKS = 3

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


class _Leg(usual.Procedure):
    def measure(self, played: Played) -> Rounds:
        """A pair plays one block, and none for the stages."""
        yield [Pass(Manner.HEADLINE, self.case.duration_s, self.case.count)]


class Procedure(usual.Procedure):
    site: ClusterSite

    @functools.cached_property
    def _trials(self) -> list[list[ClusterPair]]:
        return []

    @functools.cached_property
    def _reports(self) -> dict[object, EndReport]:
        """One for each set of warnings, from the ends of any pair."""
        return {}

    @property
    def _slack_ns(self) -> float:
        return suspects.SCHEDULER_NS * self.site.shares_cpus(self.case)

    def warm_up(self, played: Played) -> Rounds:
        """Each pair warms up in its own match."""
        yield from ()

    def measure(self, played: Played) -> Rounds:
        every, found = list(rounds(len(self.site.layout.offers))), dict[Pair, ClusterPair]()
        for some in every:
            found |= yield from self._round(some)
        while again := self._doubted(list(found.values())):
            for some in every:
                for pair, new in (yield from self._round(again.intersection(some))).items():
                    found[pair] = suspects.better_of(found[pair], new)
        played.outcome = [found[pair] for pair in sorted(found)]

    def add(self, played: Played, number: int) -> None:
        if played.outcome:
            self._trials.append(played.outcome)

    def trials(self) -> int:
        return len(self._trials)

    def fill(self, result: Result, grain: Grain) -> None:
        assert result.cluster
        hosts, reports = [each.host for each in self.site.layout.offers], self._reports.values()
        suspects.conclude(result, self._trials, hosts, self._slack_ns)
        result.emulated |= any(each.emulated for each in reports)
        warnings = {code: text for each in reports for code, text in each.warnings}
        result.warnings += [Notice(*each) for each in warnings.items()]
        for each in pairs_of(result.cluster):
            if each.ok and each.message:
                name = suspects.link_name(result.cluster, each.ranks)
                result.warnings.append(Notice("flaky_link", f"{name} failed once: {each.message}"))

    def _doubted(self, found: list[ClusterPair]) -> set[Pair]:
        """The pairs to measure again. A better look at one link can make another stand out."""
        seen_enough = {it.ranks for it in found if it.measured >= (_MOST_LOOKS if it.ok else 2)}
        odd = suspects.standing_out(found, self._slack_ns)
        return {(each.ranks[0], each.ranks[1]) for each in odd} - seen_enough

    def _round(
        self, some: Collection[Pair]
    ) -> Generator[Sequence[Step], None, dict[Pair, ClusterPair]]:
        matches = {pair: self._match(pair) for pair in some}
        if matches:
            yield [list(matches.values())]
        return {pair: self._cell(pair, match) for pair, match in matches.items()}

    def _match(self, pair: Pair) -> Match:
        site = self.site.between(*(self.site.layout.nodes[rank] for rank in pair))
        cases = legs(site.joined(self.case))
        return Match(pair, [_Leg(site, case, self.given, Bands()) for case in cases])

    def _cell(self, pair: Pair, match: Match) -> ClusterPair:
        layout, lane = self.site.layout, match.programmes[0].case.transport
        cell = ClusterPair(pair, lane, layout.same_host(*(layout.nodes[rank] for rank in pair)))
        if error := match.error:
            return msgspec.structs.replace(cell, status=error.status, message=str(error))
        for report in (report for each in match.played for report in each.reports):
            self._reports[report.emulated, tuple(dict(report.warnings))] = report
        trips, stream = (next(trial_bands(each, Bands(), 0)).trial for each in match.played)
        cell.latency_ns, cell.round_trips = trips.latency_ns, trips.ops
        cell.bytes_per_s, cell.ops_per_s = stream.bytes_per_s, stream.ops_per_s
        return cell
