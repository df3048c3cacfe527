"""Kills or stops one end of a run while its bytes are moving. The tests use this too."""

import json
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import psutil

_LIMIT_S = 90


class Aftermath(NamedTuple):
    status: str
    message: str
    exit_status: int
    #: The workers that still run, and the files that they left in their folder or in /dev/shm.
    left: list[str]


def strike(folder: Path, transport: str, workload: str, victim: str, number: int) -> Aftermath:
    """`victim` is "client" or "server", and `folder` is an empty one to run in."""
    timeout_s = 5 if number == signal.SIGSTOP else 60
    flags = f"--transport {transport} --workload {workload} --size 1MiB --wait block --repeat 1"
    flags += f" --warmup 200s --timeout {timeout_s} --out out"
    command = [sys.executable, "-m", "lanebench", "run", *flags.split()]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, cwd=folder, stdout=quiet, stderr=quiet) as driver:
        try:
            _await(lambda: len(_connected_ends(driver.pid)) == 2)
            ends = _connected_ends(driver.pid)
            # Once the client has worked this long since it connected, the warm-up is under way.
            start_s = sum(ends["client"].cpu_times()[:2])
            _await(lambda: sum(ends["client"].cpu_times()[:2]) > start_s + 1)
            ends[victim].send_signal(number)
            driver.wait(_LIMIT_S)
        finally:
            driver.kill()
    _await(lambda: not any(map(_runs, ends.values())))
    left = [f"the {role}" for role, end in ends.items() if _runs(end)]
    left += [file.name for file in folder.iterdir() if file.name != "out"]
    left += [file.name for end in ends.values() for file in Path("/dev/shm").glob(f"{end.pid}:*")]
    (result,) = json.loads((folder / "out/run.json").read_text())["results"]
    return Aftermath(result["status"], result["message"], driver.returncode, left)


def _await(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _LIMIT_S
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)


def _connected_ends(driver: int) -> dict[str, psutil.Process]:
    try:
        workers = [it for it in psutil.Process(driver).children() if it.net_connections("tcp")]
        return {each.cmdline()[-1]: each for each in workers}
    except psutil.NoSuchProcess:  # a compiler, say
        return {}


def _runs(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
