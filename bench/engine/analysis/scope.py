"""Results of one layer, workload and manner, named by no more than what tells them apart."""

import functools
from collections.abc import Callable, Iterable, Sequence

from lanebench.bench.engine.analysis import names, ranking
from lanebench.bench.engine.analysis.wording import terms_of
from lanebench.bench.engine.case import Case
from lanebench.bench.engine.record.figures import OPS, Figure
from lanebench.bench.engine.record.types import ClusterFacts, Result
from lanebench.bench.engine.workload import load

_MOST_NAMED = 4


class Scope:
    """`kin` holds its results, and those of the same work that are judged by another figure."""

    def __init__(
        self, results: Sequence[Result], step_ns: float = 0, kin: Sequence[Result] = ()
    ) -> None:
        self.results, self.first, self.step_ns = results, results[0], step_ns
        self.measured = ranking.measured(results)
        self.layer = self.first.case.layer
        said = (*names.SCOPE_KEYS, *names.size_keys(), *terms_of(self.first).unsaid)
        cases = [key for key in ranking.contest_keys() if key not in said]
        #: Every setting that could tell its results apart, beside their size.
        self.keys = [*ranking.lane_keys(results), *cases]
        differing = names.telling(results, self.keys)
        # Without a transport, the store is the lane.
        self.case_keys = [
            k for k in differing if k in cases and (self.layer.has_lane or k != "store")
        ]
        self.lane_keys = [key for key in differing if key not in cases]
        #: In a sweep, what says more of a pair than its CPUs do.
        self.place_keys = ["placement", "placement_detail"] * ("cpus" in self.case_keys)
        told = names.telling(kin, [*cases, Case.variant.key])
        parting = [key for key in told if key in cases and key not in differing]
        #: What parts all of its results from their kin, such as "4 clients".
        self.conditions = names.words(self.first, parting)
        self.sized = len(set(map(names.workload_size, results))) > 1

    def lane(self, result: Result) -> str:
        return names.lane_name(result, self.lane_keys)

    def case(self, result: Result) -> str:
        """Empty if there is only one."""
        size = [names.workload_size(result)] * self.sized
        keys = [key for key in self.case_keys if result.case.has_lane or key != "store"]
        return " ".join([*size, *names.words(result, keys)])

    def at(self, result: Result) -> str:
        return (case := self.case(result)) and f" at {case}"

    def name(self, result: Result) -> str:
        return self.lane(result) + self.at(result)

    def lanes(self, results: Iterable[Result]) -> dict[str, list[Result]]:
        found: dict[str, list[Result]] = {}
        for result in results:
            found.setdefault(self.lane(result), []).append(result)
        return found

    def work(self, with_size: bool = False) -> str:
        """What was measured, in plain words, so that a conclusion cannot be quoted for another."""
        first, workload = self.first, load(self.first.case.workload)
        plain = terms_of(first).size_head == "size" and not first.cluster
        said = workload.title or first.case.workload
        said += f" of {names.workload_size(first)}" * (with_size and plain and not self.sized)
        said += f" {self.layer.where}" * bool(workload.layers[1:])
        said += f" ({', '.join(self.conditions)})" * bool(self.conditions)
        return said + names.manner(first)


def scopes(results: Iterable[Result], step_ns: float = 0) -> list[Scope]:
    """Of those that have figures. Latencies and rates are kept apart."""
    kin: dict[object, list[Result]] = {}
    groups: dict[tuple[object, Figure], list[Result]] = {}
    for result in results:
        if result.ok:
            work = ranking.settings(result, names.SCOPE_KEYS)
            kin.setdefault(work, []).append(result)
            groups.setdefault((work, result.headline), []).append(result)
    return [Scope(group, step_ns, kin[work]) for (work, _), group in groups.items()]


class Roster:
    """Names for some among results of any scopes."""

    def __init__(self, results: Sequence[Result]) -> None:
        self._results = [result for result in results if result.ok]

    @functools.cached_property
    def _scopes(self) -> list[Scope]:
        return scopes(self._results)

    def name(self, result: Result) -> str:
        """It also says what was measured, if the results are of several kinds."""
        homes = (scope for scope in self._scopes if id(result) in map(id, scope.results))
        home = next(homes, Scope([result]))
        kinds = ranking.grouped((scope.first for scope in self._scopes), names.SCOPE_KEYS)
        where = home.work() if kinds[1:] else ", ".join(home.conditions)
        return home.name(result) + f" ({where})" * bool(where)

    def which(self, some: Sequence[Result]) -> str:
        """By whole lanes, workloads or sizes where it can. Empty for all, and for none."""
        chosen = set(map(id, some))
        others = [each for each in self._results if id(each) not in chosen]
        if not (some and others):
            return ""
        wholes: dict[Callable[[Result], str], str] = {
            names.lane_name: "",
            lambda result: result.case.workload: "",
            names.workload_size: "every lane at ",
        }
        for name, lead in wholes.items():
            if not (own := dict.fromkeys(map(name, some))).keys() & set(map(name, others)):
                return lead + names.listed(list(own))
        parted = set(map(names.lane_name, others))
        lanes = [lane for lane in dict.fromkeys(map(names.lane_name, some)) if lane not in parted]
        rest = [each for each in some if names.lane_name(each) in parted]
        # `listed` counts those beyond the first few, so they need no name.
        said = [*map(self.name, rest[:_MOST_NAMED]), *[""] * len(rest[_MOST_NAMED:])]
        whole = f", and every case of {names.listed(lanes)}" * bool(lanes)
        return names.listed(said, _MOST_NAMED) + whole


def leading(result: Result) -> Figure:
    """Its headline, in the unit that a user thinks in."""
    return (result.headline is OPS and terms_of(result).rate) or result.headline


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def span(ends: Iterable[str]) -> str:
    return " to ".join(dict.fromkeys(ends))


def servers_of(cluster: ClusterFacts) -> str:
    return counted(cluster.servers, "co-located server" if cluster.colocate else "server")
