"""Which CPUs share a core, a cache, a memory node or a socket, read from sysfs."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations, islice
from pathlib import Path
from typing import Any, Self

from lanebench.errors import UsageError
from lanebench.units import parse_size

PLACEMENTS = ("same-cpu", "smt", "shared-l3", "same-numa", "same-socket", "cross-socket")
MAX_CPU = 65535
_SYS = Path("/sys")
_RANGE = re.compile(r"([0-9]{1,9})(?:\s*-\s*([0-9]{1,9}))?")
_DEFAULT_ORDER = ("shared-l3", "same-numa", "same-socket", "cross-socket", "smt")
# Favoured cores of one design differ by a few percent; a smaller design, by much more.
_EFFICIENCY_SHARE = 0.8

Pair = tuple[int, int]


def parse_cpu_list(text: str) -> tuple[int, ...]:
    """The CPUs of a list such as 0-3,8, in the order given and without repeats."""
    cpus: dict[int, None] = {}
    for part in text.split(","):
        match = _RANGE.fullmatch(part.strip())
        if not match:
            raise UsageError(f"cannot read {text!r} as a list of CPUs.", "Write it like 0-3,8.")
        first, last = int(match[1]), int(match[2] or match[1])
        if first > last:
            raise UsageError(f"the CPU range {match[0]} runs backwards.", f"Write {last}-{first}.")
        if last > MAX_CPU:
            raise UsageError(f"CPU {last} is above {MAX_CPU}.", "Take the numbers from `lscpu -e`.")
        cpus.update(dict.fromkeys(range(first, last + 1)))
    return tuple(cpus)


def format_cpu_list(cpus: Iterable[int]) -> str:
    """The inverse of parse_cpu_list, sorted, as taskset takes it."""
    runs: list[list[int]] = []
    for cpu in sorted(set(cpus)):
        if runs and runs[-1][1] == cpu - 1:
            runs[-1][1] = cpu
        else:
            runs.append([cpu, cpu])
    return ",".join(f"{first}-{last}" if first < last else str(first) for first, last in runs)


@dataclass(frozen=True)
class Cpu:
    """One logical CPU. A core and an L3 domain are named after their lowest CPU."""

    number: int
    core: int
    l3: int | None
    l3_bytes: int | None
    node: int
    socket: int
    core_type: str | None  # "performance" or "efficiency" on a hybrid processor


@dataclass(frozen=True)
class Topology:
    """A host's online CPUs, and those of them that a run may use."""

    cpus: Mapping[int, Cpu]
    allowed: tuple[int, ...]
    offline: tuple[int, ...]
    isolated: tuple[int, ...]
    rdma_nodes: Mapping[str, int | None]  # the NUMA node of each RDMA device

    @classmethod
    def read(cls, sysfs: Path = _SYS, allowed: Iterable[int] | None = None) -> Self:
        """Without `allowed`: this process's affinity for /sys, and every online CPU elsewhere."""
        root = sysfs / "devices/system/cpu"
        present = _numbered(root, "cpu")
        online = _cpu_list(root / "online") or [
            cpu for cpu in present if _text(root / f"cpu{cpu}/online") != "0"
        ]
        if os.path.realpath(sysfs) == str(_SYS):
            # A sandbox may hide sysfs or show an invented one; the scheduler knows better.
            affinity = os.sched_getaffinity(0)
            online = sorted(affinity.union(online))
            allowed = affinity if allowed is None else allowed
        if not online:
            raise UsageError(
                f"{root} lists no online CPU.",
                "Give --sysfs a copy of /sys, which holds devices/system/cpu.",
            )
        usable = set(online) if allowed is None else set(online).intersection(allowed)
        if not usable:
            raise UsageError(
                "none of the allowed CPUs is online.", f"Choose from {format_cpu_list(online)}."
            )
        nodes = {
            cpu: node
            for node in _numbered(root.parent / "node", "node")
            for cpu in _cpu_list(root.parent / f"node/node{node}/cpulist")
        }
        types = _core_types(sysfs, online)
        return cls(
            cpus={cpu: _read_cpu(root, cpu, nodes.get(cpu), types.get(cpu)) for cpu in online},
            allowed=tuple(sorted(usable)),
            offline=tuple(sorted(set(present) - set(online))),
            isolated=_cpu_list(root / "isolated"),
            rdma_nodes={
                name: _number(sysfs / "class/infiniband" / name / "device/numa_node")
                for name in _names(sysfs / "class/infiniband")
            },
        )

    def cpu(self, number: int) -> Cpu:
        if number not in self.cpus:
            raise UsageError(
                f"CPU {number} {'is offline' if number in self.offline else 'does not exist'}.",
                f"Choose from {format_cpu_list(self.allowed)}.",
            )
        return self.cpus[number]

    def node_of(self, cpu: int) -> int:
        return self.cpu(cpu).node

    @property
    def l3_bytes(self) -> int | None:
        """The largest single L3 cache that an allowed CPU has."""
        return max(self.cpus[cpu].l3_bytes or 0 for cpu in self.allowed) or None

    def placement(self, a: int, b: int) -> str:
        """The closest thing that two CPUs are known to share."""
        one, other = self.cpu(a), self.cpu(b)
        if a == b:
            return "same-cpu"
        if one.core == other.core:
            return "smt"
        if one.socket != other.socket:
            return "cross-socket"
        # Sub-NUMA clustering shows one L3 across nodes, though each node uses its own slices.
        if one.node != other.node:
            return "same-socket"
        return "shared-l3" if one.l3 is not None and one.l3 == other.l3 else "same-numa"

    def default_pair(self) -> Pair:
        """Two cores as close as can be, and fast ones, so that the default shows the best case."""

        def rank(pair: Pair) -> tuple[int, int]:
            return _DEFAULT_ORDER.index(self.placement(*pair)), self._slow(pair)

        return min(self._candidates(), key=rank, default=(self.allowed[0], self.allowed[0]))

    def representative_pairs(self, per_class: int = 2) -> list[Pair]:
        """A few pairs for each placement and mix of core types, closest placement first."""
        classes: dict[tuple[int, int], list[Pair]] = defaultdict(list)
        for pair in [*((cpu, cpu) for cpu in self._preferred()), *self._candidates()]:
            classes[PLACEMENTS.index(self.placement(*pair)), self._slow(pair)].append(pair)
        return [pair for key in sorted(classes) for pair in _spread(classes[key], per_class)]

    def describe(self) -> dict[str, Any]:
        """What the record keeps of this host, as plain JSON values."""
        cpus = self.cpus.values()

        def groups(field: str) -> dict[str, str]:
            members = defaultdict(list)
            for cpu in cpus:
                if getattr(cpu, field) is not None:
                    members[str(getattr(cpu, field))].append(cpu.number)
            return {name: format_cpu_list(numbers) for name, numbers in members.items()}

        threads = Counter(cpu.core for cpu in cpus)
        return {
            "online": format_cpu_list(self.cpus),
            "allowed": format_cpu_list(self.allowed),
            "offline": format_cpu_list(self.offline),
            "isolated": format_cpu_list(self.isolated),
            "cores": len(threads),
            "threads_per_core": max(threads.values()),
            "sockets": groups("socket"),
            "nodes": groups("node"),
            "l3_domains": list(groups("l3").values()),
            "l3_bytes": self.l3_bytes,
            "core_types": groups("core_type"),
            "rdma_nodes": dict(self.rdma_nodes),
        }

    def _slow(self, pair: Pair) -> int:
        return sum(self.cpus[cpu].core_type == "efficiency" for cpu in pair)

    def _preferred(self) -> list[int]:
        """The allowed CPUs, quietest first: CPU 0's core takes most of the kernel's chores."""
        busy = self.cpus[0].core if 0 in self.cpus else None
        isolated = set(self.isolated)
        return sorted(self.allowed, key=lambda n: (n not in isolated, self.cpus[n].core == busy))

    def _candidates(self) -> Iterator[Pair]:
        """Pairs that cover every class without being quadratic in a large host's CPUs."""
        domains: dict[object, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        for number in self._preferred():
            cpu = self.cpus[number]
            domains[cpu.socket, cpu.node, cpu.l3, cpu.core_type][cpu.core].append(number)
        few = [
            number
            for cores in domains.values()
            for threads in islice(cores.values(), 4)
            for number in threads[:2]
        ]
        return ((min(pair), max(pair)) for pair in combinations(few, 2))


def _spread(pairs: list[Pair], count: int) -> list[Pair]:
    """Evenly spaced picks, which land in different corners of the machine."""
    count = min(count, len(pairs))
    return [pairs[index * len(pairs) // count] for index in range(count)]


def _read_cpu(root: Path, number: int, node: int | None, core_type: str | None) -> Cpu:
    folder = root / f"cpu{number}"
    siblings = _cpu_list(folder / "topology/core_cpus_list") or _cpu_list(
        folder / "topology/thread_siblings_list"
    )
    l3 = l3_bytes = None
    for index in _numbered(folder / "cache", "index"):
        cache = folder / f"cache/index{index}"
        if _text(cache / "level") == "3":
            l3 = min(_cpu_list(cache / "shared_cpu_list"), default=None)
            size = _text(cache / "size")
            l3_bytes = parse_size(size) if re.fullmatch(r"[0-9]{1,12}[KMG]?", size) else None
    return Cpu(
        number=number,
        core=min(siblings, default=number),
        l3=l3,
        l3_bytes=l3_bytes,
        node=min(_numbered(folder, "node"), default=0) if node is None else node,
        socket=_number(folder / "topology/physical_package_id") or 0,
        core_type=core_type,
    )


def _core_types(sysfs: Path, online: Iterable[int]) -> dict[int, str]:
    """Intel lists its small cores; Arm and others give each CPU a capacity."""
    slow = set(_cpu_list(sysfs / "devices/cpu_atom/cpus"))
    slow.update(_cpu_list(sysfs / "devices/cpu_lowpower/cpus"))
    if not slow:
        root = sysfs / "devices/system/cpu"
        capacity = {cpu: _number(root / f"cpu{cpu}/cpu_capacity") or 0 for cpu in online}
        limit = _EFFICIENCY_SHARE * max(capacity.values())
        slow = {cpu for cpu, value in capacity.items() if 0 < value < limit}
    return {cpu: "efficiency" if cpu in slow else "performance" for cpu in online} if slow else {}


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip("\0 \n")
    except OSError:
        return ""


def _number(path: Path) -> int | None:
    """None where the file is missing or holds the kernel's -1 for unknown."""
    text = _text(path)
    return int(text) if re.fullmatch(r"[0-9]{1,18}", text) else None


def _cpu_list(path: Path) -> tuple[int, ...]:
    text = _text(path)
    try:
        return parse_cpu_list(text) if text not in ("", "(null)") else ()
    except UsageError:
        raise UsageError(
            f"{path} holds {text[:40]!r}, not a list of CPUs.", "Copy the sysfs tree again."
        ) from None


def _names(folder: Path) -> list[str]:
    try:
        return sorted(entry.name for entry in folder.iterdir())
    except OSError:
        return []


def _numbered(folder: Path, prefix: str) -> list[int]:
    matches = (re.fullmatch(prefix + r"([0-9]+)", name) for name in _names(folder))
    return sorted(int(match[1]) for match in matches if match)
