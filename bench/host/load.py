"""Who else ran on a CPU between two moments.

/proc/stat tells how long each CPU was busy. What the run's own processes do not account for was
taken by others, and only then are those looked for.
"""

import functools
import os
import re
import time
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from typing_extensions import Self

from lanebench.bench.host.sysfs import read_text
from lanebench.units import printable

UNSEEN = "something unseen (another container, or short-lived processes)"
_WORKER = "lanebench.bench.engine.worker"
#: These kernel threads carry the run's own packets.
_CARRIERS = re.compile(r"(ksoftirqd|kworker|irq|napi)/")
#: For the workers of a cluster: the process ids of all the ranks that they can see.
_RANKS = "LANEBENCH_RANKS"
_TICK_S = 1 / os.sysconf("SC_CLK_TCK")
_REAL_SHARE = 0.1
_MOST_NAMED = 3


def pid_space() -> str:
    """The same for processes to which a process id means the same."""
    boot = read_text(Path("/proc/sys/kernel/random/boot_id")) or os.uname().nodename
    return f"{boot}/{Path('/proc/self/ns/pid').stat().st_ino}"


def name_ranks(pids: Iterable[int]) -> None:
    """To the workers that this process starts, these and their children are part of the run."""
    os.environ[_RANKS] = " ".join(map(str, pids))


def ranks() -> set[int]:
    """Empty, but in a cluster."""
    return set(map(int, os.environ.get(_RANKS, "").split()))


def thread_waited_ns(thread: Path = Path("/proc/thread-self")) -> int:
    """How long a thread has waited for a CPU while ready to run; 0 if the kernel does not say."""
    return sum(map(int, read_text(thread / "schedstat").split()[1:2]))


def process_waited_ns() -> int:
    """The same, summed over the threads that this process has now."""
    with suppress(OSError):
        return sum(map(thread_waited_ns, Path("/proc/self/task").iterdir()))
    return 0


class Times(NamedTuple):
    """Of one CPU, since boot."""

    tasks_s: float
    rest_s: float  # idle, in interrupts, or stolen
    stolen_s: float


@dataclass(frozen=True)
class Load:
    proc: Path
    at_s: float
    cpus: Mapping[int, Times]
    processes_s: Mapping[int, float]
    #: The time of the siblings that have ended, which the kernel books to their parents.
    reaped_s: float

    @classmethod
    def read(cls, proc: Path = Path("/proc")) -> Self:
        processes_s = {}
        with suppress(FileNotFoundError):
            for pid in map(int, filter(str.isdecimal, os.listdir(proc))):  # noqa: PTH208
                with suppress(OSError):
                    # clock_getcpuclockid(3): far cheaper and finer than a file for each process.
                    processes_s[pid] = time.clock_gettime(~pid << 3 | 2)
        cpus = {}
        for cpu, row in re.findall(r"^cpu(\d+) (.*)", read_text(proc / "stat"), re.MULTILINE):
            times_s = [int(ticks) * _TICK_S for ticks in row.split()]
            cpus[int(cpu)] = Times(sum(times_s[:3]), sum(times_s[3:8]), sum(times_s[7:8]))
        parents = filter(None, (_Task.read(proc / str(pid)) for pid in {os.getppid(), *ranks()}))
        return cls(proc, time.monotonic(), cpus, processes_s, sum(it.reaped_s for it in parents))


class _Task(NamedTuple):
    name: str
    state: str
    parent: int
    used_s: float
    reaped_s: float
    last_cpu: int

    @classmethod
    def read(cls, folder: Path) -> "_Task | None":
        head, _, tail = read_text(folder / "stat").rpartition(")")
        if len(fields := tail.split()) < 37:
            return None
        user, system, reaped_user, reaped_system = (int(n) * _TICK_S for n in fields[11:15])
        times_s = (user + system, reaped_user + reaped_system)
        return cls(head.partition("(")[2], fields[0], int(fields[1]), *times_s, int(fields[36]))


class _Process(NamedTuple):
    label: str
    used_s: float
    ours: bool
    #: Where its working threads are.
    cpus: frozenset[int]


class Interval:
    def __init__(self, before: Load, after: Load) -> None:
        self._before, self._after = before, after
        self._elapsed_s = after.at_s - before.at_s
        self._times = {
            cpu: Times(*(new - old for new, old in zip(times, before.cpus[cpu], strict=True)))
            for cpu, times in after.cpus.items()
            if cpu in before.cpus
        }

    def stolen_s(self, cpus: Collection[int]) -> float:
        return sum(times.stolen_s for cpu, times in self._times.items() if cpu in cpus)

    def intruders(self, cpus: Collection[int]) -> list[str]:
        """Those that took a real share of one of these CPUs, and are not of this run."""
        least_s = max(_REAL_SHARE * self._elapsed_s, _TICK_S * len(cpus))
        own_s = self._used_s(os.getpid())
        if self._busy_s(cpus) - own_s < least_s:
            return []
        own_s += self._after.reaped_s - self._before.reaped_s
        here = [each for each in self._processes if not each.cpus.isdisjoint(cpus)]
        taken_s = self._busy_s(cpus) - own_s - sum(each.used_s for each in here if each.ours)
        names = [each.label for each in here if not each.ours and each.used_s >= least_s]
        if names and taken_s >= least_s:
            return names[:_MOST_NAMED]
        # One of ours may have run here and moved since, so the whole machine must agree. And with
        # no culprit to confirm them, the rounded counters have to show more.
        own_s += sum(each.used_s for each in self._processes if each.ours)
        return [UNSEEN] if min(taken_s, self._busy_s(self._times) - own_s) >= 2 * least_s else []

    def _busy_s(self, cpus: Collection[int]) -> float:
        """The lower of two estimates: one is sampled, and the other counts waking up as work."""
        found = (self._times[cpu] for cpu in cpus if cpu in self._times)
        return sum(min(times.tasks_s, self._elapsed_s - times.rest_s) for times in found)

    def _used_s(self, pid: int) -> float:
        return self._after.processes_s.get(pid, 0) - self._before.processes_s.get(pid, 0)

    @functools.cached_property
    def _processes(self) -> list[_Process]:
        """The others that did any work to speak of, busiest first."""
        least_s = _REAL_SHARE * self._elapsed_s / 100
        pids = (pid for pid in self._after.processes_s if self._used_s(pid) > least_s)
        found = (self._inspect(pid) for pid in pids if pid != os.getpid())
        return sorted(filter(None, found), key=lambda each: -each.used_s)

    def _inspect(self, pid: int) -> _Process | None:
        folder = self._after.proc / str(pid)
        if not (main := _Task.read(folder)):
            return None
        command, parent = read_text(folder / "cmdline"), os.getppid()
        # A process that is ending has lost its command line, and a kernel thread has none.
        sibling = main.parent == parent and (_WORKER in command or not command)
        carrier = not command and bool(_CARRIERS.match(main.name))
        ours = pid == parent or sibling or carrier or not ranks().isdisjoint((pid, main.parent))
        threads = [main]
        with suppress(OSError):
            threads = list(filter(None, map(_Task.read, (folder / "task").iterdir()))) or threads
        busiest = max(threads, key=lambda each: each.used_s)
        cpus = {each.last_cpu for each in threads if ours or each is busiest or each.state == "R"}
        label = f"{printable(main.name)} (pid {pid})"
        return _Process(label, self._used_s(pid), ours, frozenset(cpus))
