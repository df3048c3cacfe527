"""A sweep: the cases of a run, repeated on pairs of CPUs."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lanebench.bench.engine.case import Case
from lanebench.bench.engine.plan import catalogue
from lanebench.bench.engine.plan.cast import Cast
from lanebench.bench.engine.plan.given import Given
from lanebench.bench.engine.plan.product import MAX_CASES, SharedCpuError
from lanebench.bench.engine.plan.site import Site
from lanebench.bench.engine.workload import Warnings
from lanebench.bench.host.cpus import require_allowed
from lanebench.bench.host.topology import (
    PLACEMENTS,
    Pair,
    format_cpu_list,
    parse_cpu_list,
)
from lanebench.errors import ConfigurationError, LanebenchError, UnavailableError, UsageError
from lanebench.settings import Kind, Role, Setting

_PER_CLASS = 2
_Cpus = tuple[tuple[int, ...], tuple[int, ...]]


def _read_pairs(text: str) -> str | tuple[Pair, ...]:
    if (word := text.lower()) in ("classes", "all"):
        return word
    matches = [re.fullmatch(r"\s*([0-9]{1,9}):([0-9]{1,9})\s*", part) for part in text.split(",")]
    if not all(matches):
        raise UsageError(
            f"cannot read {text!r}.", "Use classes, all, or CLIENT:SERVER like 0:1,0:2."
        )
    return tuple(dict.fromkeys((int(match[1]), int(match[2])) for match in matches if match))


PAIRS = Setting(
    "pairs", Kind[str | tuple[Pair, ...]]("WHICH", str, _read_pairs),
    "classes, all, or CLIENT:SERVER like 0:1,0:2.", "classes", role=Role.RUN, many=False,
)  # fmt: skip


class _ImpossibleError(UnavailableError):
    """A combination that the sweep's product made, and that nobody asked for as such."""


@dataclass(frozen=True)
class Place:
    cpus: Pair
    placement: str
    #: What else sets the pair apart: its core types, or its distances from the two cards.
    detail: str | None = None


@dataclass(frozen=True)
class _Host:
    """One end of a two-node sweep, from its `Topology.describe()`, which is all a peer sends."""

    allowed: Sequence[int]
    #: Those that can be named.
    usable: Sequence[int]
    #: The allowed CPUs, by where they are: "near", "far", or "node 2" if the card's is unknown.
    zones: Mapping[str, Sequence[int]]
    whereabouts: Mapping[int, str]

    @classmethod
    def read(cls, described: Mapping[str, Any], device: str | None, only: Sequence[int]) -> "_Host":
        allowed = parse_cpu_list(described["allowed"])
        usable = parse_cpu_list(described.get("usable") or described["allowed"])
        _require_among(only, usable)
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
        return cls(only or allowed, only or usable, zones, whereabouts)


class Sweep(Site):
    """`peer` is the peer's described topology, if there is one."""

    # All that an interruption costs.
    batch_s = 12.0

    def __init__(self, given: Given, sysfs: Path, peer: Mapping[str, Any] | None = None) -> None:
        if cpus := given.one(catalogue.CPUS):
            remedy = f"Leave out cpus, or use --pairs {cpus[0][0]}:{cpus[1][0]}."
            raise UsageError("a sweep chooses the CPUs.", remedy)
        super().__init__(given, sysfs)
        self._only = [given.one(end) or () for end in (Case.client_cpus, Case.server_cpus)]
        self._ends: list[_Host] = []
        if peer:
            devices = (self.wishes(server).device for server in (False, True))
            ends = zip((self.topology.describe(), peer), devices, self._only, strict=True)
            self._ends = [_Host.read(*each) for each in ends]
        self.pairs = [self._place(pair) for pair in self._pairs(given.many(PAIRS)[0])]
        self.places = len(self.pairs)
        self._spreads: dict[tuple[int, int], list[_Cpus]] = {}
        self._details = {place.cpus: place.detail for place in self.pairs}

    def defaults(self) -> Mapping[Setting[Any], str]:
        """One lane and one size, unless more are asked for: the placements multiply everything."""
        return {
            **(super().defaults() if self.peer else {Case.transport: "shm"}),
            Case.size_bytes: "64",
        }

    def place(self, case: Case) -> Iterable[Case]:
        if (counts := (case.clients, case.server_threads)) not in self._spreads:
            self._spreads[counts] = [self._spread(place.cpus, *counts) for place in self.pairs]
        for clients, servers in self._spreads[counts]:
            yield case.replace(client_cpus=clients, server_cpus=servers)

    def cast(self, case: Case) -> Cast:
        """Ends that share a copy keep half of it in the sender's cache, which would hide the very
        distance that a sweep looks for."""
        return replace(super().cast(case), shares_copies=False)

    def placement(self, case: Case) -> tuple[str | None, str | None]:
        detail = self._details.get((case.client_cpus[0], case.server_cpus[0]))
        return super().placement(case)[0], detail

    def reconsider(
        self, cases: Iterable[Case], obstacles: dict[Case, LanebenchError]
    ) -> dict[Case, LanebenchError]:
        """A transport that can run nowhere still fails, unless only a shared CPU stops it."""
        running = {case.transport for case in cases if case not in obstacles}

        def skipped(case: Case, error: LanebenchError) -> bool:
            impossible = isinstance(error, ConfigurationError) and case.transport in running
            return impossible or isinstance(error, SharedCpuError)

        return {
            case: _ImpossibleError(str(error)) if skipped(case, error) else error
            for case, error in obstacles.items()
        }

    def excuses(self, case: Case, error: LanebenchError) -> bool:
        return isinstance(error, _ImpossibleError) or super().excuses(case, error)

    def warnings(self, cases: Iterable[Case]) -> Warnings:
        return []  # sharing a CPU is one of the placements

    def _pairs(self, asked: str | tuple[Pair, ...]) -> Sequence[Pair]:
        topology = self.topology
        if self._ends:
            ends, usable = [end.allowed for end in self._ends], [end.usable for end in self._ends]
        else:
            require_allowed((*self._only[0], *self._only[1]), topology)
            ends = [only or topology.allowed for only in self._only]
            usable = [only or topology.usable for only in self._only]
        if isinstance(asked, tuple):
            for end, cpus in enumerate(usable):
                _require_among([pair[end] for pair in asked], cpus)
            return asked
        if asked == "all":
            if (count := len(ends[0]) * len(ends[1])) > MAX_CASES:
                raise UsageError(
                    f"--pairs all makes {count:,} pairs, and a plan holds {MAX_CASES:,} cases.",
                    "Narrow it with --client-cpus and --server-cpus, or use --pairs classes.",
                )
            return list(itertools.product(ends[0], ends[1]))
        if self._ends:
            # High numbers avoid CPU 0's chores. The ends differ, for a peer on this very host.
            clients = [cpus[-2:][0] for cpus in self._ends[0].zones.values()]
            servers = [cpus[-1] for cpus in self._ends[1].zones.values()]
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
        if self._ends:
            zones = [end.whereabouts[cpu] for end, cpu in zip(self._ends, pair, strict=True)]
            return Place(pair, "remote", f"client {zones[0]}, server {zones[1]}")
        types = sorted({self.topology.cpu(cpu).core_type or "" for cpu in pair}, reverse=True)
        return Place(pair, self.topology.placement(*pair), " + ".join(types) or None)

    def _spread(self, pair: Pair, clients: int, threads: int) -> _Cpus:
        """More CPUs for several clients or threads, but none that would change the pair's class."""
        counts, chosen = (clients, threads), ([pair[0]], [pair[1]])
        for turn in range(1, max(counts)):
            for end in (0, 1):
                if turn < counts[end]:
                    chosen[end].extend(self._another(pair, end, chosen))
        return tuple(chosen[0]), tuple(chosen[1])

    def _another(self, pair: Pair, end: int, chosen: Sequence[list[int]]) -> list[int]:
        if self._ends:
            zone = self._ends[end].zones[self._ends[end].whereabouts[pair[end]]]
            return [cpu for cpu in reversed(zone) if cpu not in chosen[end]][:1]
        topology, taken, place = self.topology, [*chosen[0], *chosen[1]], self._place(pair)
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


def _require_among(cpus: Iterable[int], allowed: Sequence[int]) -> None:
    if strays := set(cpus) - set(allowed):
        raise UsageError(
            f"CPU {min(strays)} is outside the allowed set.",
            f"Choose from {format_cpu_list(allowed)}.",
        )
