"""A sweep: the cases of a run, repeated on pairs of CPUs, in an order that can be resumed."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from lanebench.bench.case import MODEL, Case
from lanebench.bench.placement import Cpus, require_allowed
from lanebench.bench.plan import MAX_CASES, Plan, SharedCpuError, make_plan
from lanebench.bench.recommend import finished
from lanebench.bench.settings import Values
from lanebench.bench.topology import PLACEMENTS, Pair, Topology, format_cpu_list, parse_cpu_list
from lanebench.errors import ConfigurationError, LanebenchError, UnavailableError, UsageError

Result = dict[str, Any]

#: Cases are interleaved in batches of about this long, which is all that an interruption costs.
BATCH_S = 12.0
_PER_CLASS = 2
# What a trial spends outside its passes, for the estimate only.
_START_S, _TORCH_START_S, _FILL_BYTES_PER_S, _COUNTED_OP_S = 0.15, 2.0, 2e9, 5e-6


@dataclass(frozen=True)
class Place:
    cpus: Pair
    placement: str
    #: What else sets the pair apart: its core types, or its distances from the two cards.
    detail: str | None = None


@dataclass(frozen=True)
class Site:
    """One end of a two-node sweep, from its `Topology.describe()`, which is all a peer sends."""

    allowed: Sequence[int]
    #: The allowed CPUs, by where they are: "near", "far", or "node 2" if the card's is unknown.
    zones: Mapping[str, Sequence[int]]
    whereabouts: Mapping[int, str]

    @classmethod
    def read(cls, described: Mapping[str, Any], device: str | None, only: Sequence[int]) -> "Site":
        allowed = parse_cpu_list(described["allowed"])
        _require_among(only, allowed)
        cards = described["rdma_nodes"]
        homes = {cards[device]} if device in cards else set(cards.values()) - {None}
        home = str(homes.pop()) if len(homes) == 1 else None
        nodes = {node: parse_cpu_list(cpus) for node, cpus in described["nodes"].items()}
        beside = set(nodes.get(home or "", ()))
        sockets = [set(parse_cpu_list(cpus)) for cpus in described["sockets"].values()]
        socket = next((each for each in sockets if each & beside), set())
        whereabouts: dict[int, str] = {}
        for node, cpus in nodes.items():
            other = "far" if socket.isdisjoint(cpus) or len(sockets) == 1 else "same socket"
            zone = "near" if node == home else other if beside else f"node {node}"
            whereabouts |= dict.fromkeys(cpus, zone)
        zones: dict[str, list[int]] = {}
        for cpu in only or allowed:
            zones.setdefault(whereabouts[cpu], []).append(cpu)
        return cls(only or allowed, zones, whereabouts)


class Sweep:
    """`pairs` is the text of --pairs. `peer` is the peer's described topology, if there is one."""

    def __init__(
        self, values: Values, pairs: str, topology: Topology, peer: Mapping[str, Any] | None = None
    ) -> None:
        self._topology, self._values = topology, _with_defaults(values)
        self._only = [self._values.pop(f"{end}_cpus", ()) for end in ("client", "server")]
        self._sites: list[Site] = []
        if peer:
            ends = zip((topology.describe(), peer), self._only, strict=True)
            self._sites = [Site.read(each, values.get("device"), only) for each, only in ends]
        self.places = [self._place(pair) for pair in self._pairs(read_pairs(pairs))]
        self._details: dict[Cpus, str | None] = {}

    def plan(self) -> Plan:
        """Each number of clients and of threads has its own CPUs, and so its own part."""
        values, parts = self._values, []
        counts = (values.get(name, (1,)) for name in ("clients", "server_threads"))
        for clients, threads in itertools.product(*counts):
            spread = {self._spread(place.cpus, clients, threads): place for place in self.places}
            self._details |= {cpus: place.detail for cpus, place in spread.items()}
            counted = {"clients": (clients,), "server_threads": (threads,)}
            these = values | {name: count for name, count in counted.items() if name in values}
            parts.append(make_plan(these, self._topology, list(spread)))
        plan = replace(
            parts[0],
            cases=tuple(dict.fromkeys(case for part in parts for case in part.cases)),
            obstacles={case: error for part in parts for case, error in part.obstacles.items()},
            warnings=[each for each in parts[0].warnings if each[0] != "shared_cpu"],
        )
        plan = _skipping(plan)
        plan.require_runnable()
        return plan

    def describe(self, case: Case) -> Result:
        """What a sweep adds to the case's result."""
        return {"placement_detail": self._details.get((case.client_cpus, case.server_cpus))}

    def _pairs(self, asked: str | list[Pair]) -> list[Pair]:
        topology = self._topology
        if self._sites:
            ends = [site.allowed for site in self._sites]
        else:
            require_allowed((*self._only[0], *self._only[1]), topology)
            ends = [only or topology.allowed for only in self._only]
        if isinstance(asked, list):
            for end, allowed in enumerate(ends):
                _require_among([pair[end] for pair in asked], allowed)
            return asked
        if asked == "all":
            if (count := len(ends[0]) * len(ends[1])) > MAX_CASES:
                raise UsageError(
                    f"--pairs all makes {count:,} pairs, and a plan holds {MAX_CASES:,} cases.",
                    "Narrow it with --client-cpus and --server-cpus, or use --pairs classes.",
                )
            return list(itertools.product(ends[0], ends[1]))
        if self._sites:
            # High numbers avoid CPU 0's chores. The ends differ, for a peer on this very host.
            clients = [cpus[-2:][0] for cpus in self._sites[0].zones.values()]
            servers = [cpus[-1] for cpus in self._sites[1].zones.values()]
            return list(itertools.product(clients, servers))
        if not any(self._only):
            return topology.representative_pairs(_PER_CLASS)
        classes: dict[tuple[int, str], list[Pair]] = {}
        for place in map(self._place, itertools.product(ends[0], ends[1])):
            key = (PLACEMENTS.index(place.placement), place.detail or "")
            classes.setdefault(key, []).append(place.cpus)
        ends_of = (pair for key in sorted(classes) for pair in (classes[key][0], classes[key][-1]))
        return list(dict.fromkeys(ends_of))

    def _place(self, pair: Pair) -> Place:
        if self._sites:
            zones = [site.whereabouts[cpu] for site, cpu in zip(self._sites, pair, strict=True)]
            return Place(pair, "remote", f"client {zones[0]}, server {zones[1]}")
        types = sorted({self._topology.cpu(cpu).core_type or "" for cpu in pair}, reverse=True)
        return Place(pair, self._topology.placement(*pair), " + ".join(types) or None)

    def _spread(self, pair: Pair, clients: int, threads: int) -> Cpus:
        """More CPUs for several clients or threads, but none that would change the pair's class."""
        counts, chosen = (clients, threads), ([pair[0]], [pair[1]])
        for turn in range(1, max(counts)):
            for end in (0, 1):
                if turn < counts[end]:
                    chosen[end].extend(self._another(pair, end, chosen))
        return tuple(chosen[0]), tuple(chosen[1])

    def _another(self, pair: Pair, end: int, chosen: Sequence[list[int]]) -> list[int]:
        if self._sites:
            site = self._sites[end]
            zone = site.zones[site.whereabouts[pair[end]]]
            return [cpu for cpu in reversed(zone) if cpu not in chosen[end]][:1]
        topology, taken, place = self._topology, [*chosen[0], *chosen[1]], self._place(pair)
        busy = {topology.cpu(cpu).core for cpu in taken}
        fitting = [
            topology.cpu(cpu)
            for cpu in self._only[end] or topology.allowed
            if cpu not in taken
            and topology.cpu(cpu).core_type == topology.cpu(pair[end]).core_type
            and all(topology.placement(cpu, other) == place.placement for other in chosen[1 - end])
        ]
        fitting.sort(
            key=lambda cpu: (
                cpu.core in busy,
                PLACEMENTS.index(topology.placement(cpu.number, pair[end])),
            )
        )
        return [cpu.number for cpu in fitting[:1]]


def read_pairs(text: str) -> str | list[Pair]:
    if (word := text.strip().lower()) in ("classes", "all"):
        return word
    matches = [re.fullmatch(r"\s*([0-9]{1,9}):([0-9]{1,9})\s*", part) for part in text.split(",")]
    if not all(matches):
        raise UsageError(
            f"--pairs: cannot read {text!r}.", "Use classes, all, or CLIENT:SERVER like 0:1,0:2."
        )
    return list(dict.fromkeys((int(match[1]), int(match[2])) for match in matches if match))


def estimate_s(case: Case) -> float:
    """Roughly how long all its trials take."""
    headline_s = case.duration_s or case.need("count") / (case.rate or 1 / _COUNTED_OP_S)
    start_s = _TORCH_START_S if case.layer == MODEL else _START_S * (1 + case.clients) / 2
    fill_s = (case.rows or 0) * (case.value_size_bytes or 0) / _FILL_BYTES_PER_S
    return float(case.repeat * (start_s + fill_s + case.warmup_s + 1.5 * headline_s))


def batches(cases: Iterable[Case]) -> Iterator[list[Case]]:
    """Pairs vary fastest in a plan, so the cases of a batch are mostly each other's rivals."""
    batch, batch_s = list[Case](), 0.0
    for case in cases:
        if batch and batch_s + estimate_s(case) > BATCH_S:
            yield batch
            batch, batch_s = [], 0.0
        batch.append(case)
        batch_s += estimate_s(case)
    if batch:
        yield batch


def kept_results(record: Mapping[str, Any], plan: Plan) -> dict[Case, Result]:
    """The finished results of an interrupted sweep. Cases that failed are tried again."""
    kept = {Case.from_json(result): result for result in record["results"] if finished(result)}
    if strays := kept.keys() - set(plan.cases):
        raise UsageError(
            f"{len(strays)} finished case(s) of the record are not among those asked for now.",
            "Leave out the flags to resume it as it was, or start anew with another --out.",
        )
    return kept


def _with_defaults(values: Values) -> Values:
    """One lane and one size, unless more are asked for: the placements multiply everything."""
    if "cpus" in values:
        pair = ":".join(map(str, values["cpus"]))
        raise UsageError("a sweep chooses the CPUs.", f"Leave out cpus, or use --pairs {pair}.")
    defaults: Values = {} if "peer" in values else {"transport": ("shm",)}
    implied = values.keys() & {"trace", "keys", "layer", "store"}
    if {"pingpong", "stream"} & set(values.get("workload", () if implied else ("pingpong",))):
        defaults["size"] = (64,)
    return defaults | values


def _require_among(cpus: Iterable[int], allowed: Sequence[int]) -> None:
    if strays := set(cpus) - set(allowed):
        raise UsageError(
            f"CPU {min(strays)} is outside the allowed set.",
            f"Choose from {format_cpu_list(allowed)}.",
        )


class _ImpossibleError(UnavailableError):
    """A combination that the sweep's product made, and that nobody asked for as such."""


class _SweepPlan(Plan):
    def excuses(self, case: Case, error: LanebenchError) -> bool:
        return isinstance(error, _ImpossibleError) or super().excuses(case, error)


def _skipping(plan: Plan) -> Plan:
    """A transport that can run nowhere still fails, unless a shared CPU is all that stops it."""
    running = {case.transport for case in plan.cases if case not in plan.obstacles}

    def skipped(case: Case, error: LanebenchError) -> bool:
        impossible = isinstance(error, ConfigurationError) and case.transport in running
        return impossible or isinstance(error, SharedCpuError)

    obstacles = {
        case: _ImpossibleError(str(error)) if skipped(case, error) else error
        for case, error in plan.obstacles.items()
    }
    return _SweepPlan(**vars(replace(plan, obstacles=obstacles)))
