"""BytePS's rule: two workers with one server get half the rate of two workers with two.

Each rank has a network namespace, joined to a bridge by a veth that `tc tbf` shapes both ways. The
namespaces have no names and belong to their processes, so they vanish however the run ends.
"""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from lanebench.errors import LanebenchError, UnavailableError, require_extra
from lanebench.tools.peers.harness import Bench, Target
from lanebench.units import format_bandwidth

LINK_BITS_PER_S = 100_000_000
_WORKERS = 2
# Small partitions keep the queues short, and so keep acknowledgements from waiting behind data.
_WORK = "--model-size 4MiB --partition-size 16KiB --count 2 --repeat 3"
_LIMIT_S = 120


def run(bench: Bench) -> None:
    require_extra("mpi4py", "mpi", "the BytePS comparison")
    with shaped_hosts(2 * _WORKERS, LINK_BITS_PER_S) as hosts:
        one, two = (_measure(hosts, servers) for servers in (1, 2))
    for cluster in (one, two):
        rates = (cluster["goodput_bytes_per_s"], cluster["predicted_bytes_per_s"])
        bench.report(
            f"{_WORKERS} workers, {cluster['servers']} server(s) / the estimate",
            cluster["measured_over_predicted"],
            Target(0.8, 1.2),
            " against ".join(map(format_bandwidth, rates)),
        )
    ratio = one["goodput_bytes_per_s"] / two["goodput_bytes_per_s"]
    bench.report("one server / two servers", ratio, Target(0.4, 0.6))


def find_mpiexec() -> str | None:
    """This environment's own comes first, as its mpi4py will load the library that goes with it."""
    folders = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    return shutil.which("mpiexec", path=folders)


def launch_line(hosts: Sequence[Sequence[str]], flags: Sequence[str]) -> list[str]:
    """The command that starts a rank on each of these hosts."""
    if not (mpiexec := find_mpiexec()):
        raise UnavailableError("there is no mpiexec.", "Run: pip install mpich")
    rank = [sys.executable, "-m", "lanebench", "cluster", *flags]
    return [mpiexec, *[word for host in hosts for word in (":", "-n", "1", *host, *rank)][1:]]


@contextlib.contextmanager
def shaped_hosts(count: int, bits_per_s: int) -> Iterator[list[list[str]]]:
    """For each host, the words that run a command there."""
    shape = f"root tbf rate {bits_per_s}bit burst 32kb latency 100ms"
    with contextlib.ExitStack() as held:
        switch, *hosts = (held.enter_context(_namespace()) for _ in range(count + 1))
        _configure(switch, "ip link add switch up type bridge")
        for number, host in enumerate(hosts, 1):
            port = f"port{number}"
            _configure(
                switch,
                f"ip link add {port} type veth peer name eth0 netns {host}",
                f"ip link set {port} master switch up",
                f"tc qdisc add dev {port} {shape}",
            )
            _configure(
                host,
                f"ip address add 10.78.0.{number}/24 dev eth0",
                "ip link set lo up",
                "ip link set eth0 up",
                f"tc qdisc add dev eth0 {shape}",
            )
        yield [_enter(host) for host in hosts]


def _enter(pid: int) -> list[str]:
    return ["nsenter", f"--net=/proc/{pid}/ns/net"]


@contextlib.contextmanager
def _namespace() -> Iterator[int]:
    """A process that holds a new namespace until its standard input closes."""
    if missing := [tool for tool in ("unshare", "nsenter", "ip", "tc") if not shutil.which(tool)]:
        raise UnavailableError(f"there is no {missing[0]}.", "Install iproute2 and util-linux.")
    command, pipe = ["unshare", "--net", "sh", "-c", "echo; exec cat"], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as holder:
        if not (holder.stdout and holder.stdout.readline()):
            raise UnavailableError("cannot make a network namespace.", "Run it as root.")
        yield holder.pid


def _configure(pid: int, *lines: str) -> None:
    command = [*_enter(pid), "sh", "-ec", "\n".join(lines)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=_LIMIT_S)
    if done.returncode:
        raise UnavailableError(
            f"cannot build the network: {done.stderr.strip()}", "It needs bridge, veth and sch_tbf."
        )


def _measure(hosts: Sequence[Sequence[str]], servers: int) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        flags = f"--workers {_WORKERS} --servers {servers} --transport tcp {_WORK} --json".split()
        flags += ["--link-bandwidth", f"{LINK_BITS_PER_S}bit/s", "--out", folder]
        command = launch_line(hosts[: _WORKERS + servers], flags)
        done = subprocess.run(command, capture_output=True, text=True, timeout=_LIMIT_S)
    if done.returncode:
        raise LanebenchError(f"the cluster failed:\n{done.stderr.strip()}")
    return json.loads(done.stdout)["results"][0]["cluster"]
