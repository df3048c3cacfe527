"""Facts about this host for the record, and what about it would distort a measurement."""

import os
import platform
import re
import socket
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from lanebench import __version__
from lanebench.bench import limits
from lanebench.bench.limits import read_text
from lanebench.bench.topology import Topology, format_cpu_list
from lanebench.native.core import lib
from lanebench.transports.rdma import health

_SLOW_CLOCK_NS = 100
_CLOCK_SOURCES = Path("/sys/devices/system/clocksource/clocksource0")
_HUGE_PAGES = Path("/sys/kernel/mm/transparent_hugepage/enabled")


@dataclass(frozen=True)
class Check:
    name: str
    fine: bool
    detail: str
    #: The command, or else the step, that mends it.
    mend: str = ""


def free_memory_bytes() -> int:
    return int(min(psutil.virtual_memory().available, limits.memory_headroom_bytes()))


def emulated() -> bool:
    """Whether this is a guest of the lab, where no figure says anything about hardware."""
    return health.in_lab()


def describe(topology: Topology) -> dict[str, Any]:
    cpuinfo = read_text(Path("/proc/cpuinfo"))
    model = re.search(r"^(?:model name|CPU part)\s*:\s*(.*)", cpuinfo, re.MULTILINE)
    huge_pages = re.search(r"\[(\w+)\]", read_text(_HUGE_PAGES))
    policies = Path("/sys/devices/system/cpu")
    governors = {read_text(policies / f"cpu{n}/cpufreq/scaling_governor") for n in topology.allowed}
    return {
        "name": socket.gethostname(),
        "cpu_model": model[1] if model else None,
        "machine": platform.machine(),
        "kernel": platform.release(),
        "virtual": " hypervisor" in cpuinfo,
        "emulated": emulated(),
        "memory_bytes": psutil.virtual_memory().total,
        "page_bytes": os.sysconf("SC_PAGESIZE"),
        "huge_pages": huge_pages[1] if huge_pages else None,
        "governors": sorted(governors - {""}),
        "cpu_quota": limits.cpu_quota(),
        "clock": {
            "name": "CLOCK_MONOTONIC",
            "source": read_text(_CLOCK_SOURCES / "current_clocksource") or None,
            "cost_ns": round(lib.clock_cost_ns(), 1),
        },
        "l3_bytes": topology.l3_bytes,
        "allowed_cpus": format_cpu_list(topology.allowed),
        "topology": topology.describe(),
        "python": platform.python_version(),
        "lanebench": __version__,
    }


def checks(facts: dict[str, Any]) -> Iterator[Check]:
    """Of the facts from `describe`."""
    clock = facts["clock"]
    yield Check(
        "clock",
        clock["cost_ns"] <= _SLOW_CLOCK_NS,
        f"a read of the clock ({clock['source']}) costs {clock['cost_ns']:.0f} ns",
        f"If it is available: echo tsc | sudo tee {_CLOCK_SOURCES}/current_clocksource",
    )
    governors = facts["governors"]
    yield Check(
        "governor",
        set(governors) <= {"performance"},
        f"the CPU frequency governor is {', '.join(governors) or 'not visible here'}",
        "sudo cpupower frequency-set -g performance",
    )
    quota = facts["cpu_quota"]
    yield Check(
        "cpu_quota",
        quota is None or quota >= 2,
        f"the CPU quota is {quota:g} CPUs" if quota else "there is no CPU quota",
        "Allow two whole CPUs or more (docker run --cpus=2).",
    )


def git_state() -> dict[str, Any]:
    """Of the working directory, which is the user's project; all null outside a repository."""
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "-uno"]
    try:
        status = subprocess.run(command, capture_output=True, timeout=5, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return {"branch": None, "commit": None, "dirty": None}
    lines = status.decode(errors="replace").splitlines()
    heads = dict(line[2:].split(" ", 1) for line in lines if line.startswith("# "))
    commit = heads.get("branch.oid")
    return {
        "branch": heads.get("branch.head"),
        "commit": None if commit == "(initial)" else commit,
        "dirty": len(lines) > len(heads),
    }
