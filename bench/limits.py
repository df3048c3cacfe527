"""What cgroups and the hypervisor take from this process."""

import math
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

_ROOT = Path("/")


def read_text(path: Path) -> str:
    try:
        return path.read_text().strip()
    except (OSError, UnicodeError):
        return ""


def _groups(controller: str, root: Path) -> Iterator[Path]:
    """This process's cgroups, of either version, and their parents: a limit can be on any."""
    for line in read_text(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            for level in (group, *group.parents):
                yield root / "sys/fs/cgroup" / controllers / level


def _field(text: str, name: str) -> int:
    found = re.search(rf"^{name} (\d+)", text, re.MULTILINE)
    return int(found[1]) if found else 0


def cpu_quota(root: Path = _ROOT) -> float | None:
    """In CPUs."""
    quotas = []
    for group in _groups("cpu", root):
        old = [read_text(group / f"cpu.cfs_{name}_us") for name in ("quota", "period")]
        quota, period = read_text(group / "cpu.max").split() or old
        if quota.isdigit() and period.isdigit():
            quotas.append(int(quota) / int(period))
    return min(quotas, default=None)


def memory_headroom_bytes(root: Path = _ROOT) -> float:
    headroom = math.inf
    for group in _groups("memory", root):
        limit = read_text(group / "memory.max") or read_text(group / "memory.limit_in_bytes")
        if limit.isdigit():
            # Cached files give way, so only what cannot be reclaimed counts as used.
            stat = read_text(group / "memory.stat")
            used = _field(stat, "(?:anon|total_rss)") + _field(stat, "(?:total_)?shmem")
            headroom = min(headroom, max(int(limit) - used, 0))
    return headroom


@dataclass(frozen=True)
class Disturbance:
    """Counters of time taken from us, which would pass for the transport's latency."""

    throttled_periods: int
    stolen_ms: float

    @classmethod
    def read(cls, cpus: Iterable[int], root: Path = _ROOT) -> Self:
        names = {f"cpu{cpu}" for cpu in cpus}
        rows = [line.split() for line in read_text(root / "proc/stat").splitlines()]
        ticks = sum(int(row[8]) for row in rows if len(row) > 8 and row[0] in names)
        stats = [read_text(group / "cpu.stat") for group in _groups("cpu", root)]
        throttled = sum(_field(stat, "nr_throttled") for stat in stats)
        return cls(throttled, ticks * 1000 / os.sysconf("SC_CLK_TCK"))

    def warnings_since(self, before: Self) -> list[tuple[str, str]]:
        warnings = []
        if self.throttled_periods > before.throttled_periods:
            text = "the CPU quota throttled a trial, which shows as latency. Raise the quota."
            warnings.append(("throttled", text))
        if self.stolen_ms > before.stolen_ms:
            text = "the hypervisor took CPU time during a trial, which shows in the tail."
            warnings.append(("steal_time", text))
        return warnings
