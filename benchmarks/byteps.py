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
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from benchmarks.harness import Bench, Target
from lanebench.errors import LanebenchError, UnavailableError, require_extra
from lanebench.units import format_bandwidth

LINK_BITS_PER_S = 100_000_000
_WORKERS = 2
# Small partitions keep the queues short, and so keep acknowledgements from waiting behind data.
_WORK = "--model-size 4MiB --partition-size 16KiB --count 2 --repeat 3"
_LIMIT_S = 120
#: MPI takes the namespaces for one host, and would pass the links by through shared memory.
MPI_BY_LINKS = {
    **{"MPIR_CVAR_NOLOCAL": "1", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "eth0"},
    **{"UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "eth0"},
    **{"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "tcp,self"},
}


def run(bench: Bench) -> None:
    require_extra("mpi4py", "mpi", "the BytePS comparison")
    with shaped_hosts(2 * _WORKERS, LINK_BITS_PER_S) as hosts:
        flags = f"--workers {_WORKERS} {_WORK} --link-bandwidth {LINK_BITS_PER_S}bit/s --servers"
        one, two = (measure(hosts[: _WORKERS + n], f"{flags} {n}")[0]["cluster"] for n in (1, 2))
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
def shaped_hosts(
    count: int, bits_per_s: int, slow: Mapping[int, int] = {}
) -> Iterator[list[list[str]]]:
    """For each host, the words that run a command there. `slow` gives some hosts other rates."""
    with contextlib.ExitStack() as held:
        switch, *hosts = (held.enter_context(_namespace()) for _ in range(count + 1))
        configure(_enter(switch), "ip link add switch up type bridge")
        for number, host in enumerate(hosts):
            port, rate = f"port{number}", slow.get(number, bits_per_s)
            shape = f"root tbf rate {rate}bit burst 32kb latency 100ms"
            configure(
                _enter(switch),
                f"ip link add {port} type veth peer name eth0 netns {host}",
                f"ip link set {port} master switch up",
                f"tc qdisc add dev {port} {shape}",
            )
            configure(
                _enter(host),
                f"ip address add {address_of(number)}/24 dev eth0",
                "ip link set lo up",
                "ip link set eth0 up",
                f"tc qdisc add dev eth0 {shape}",
            )
        yield [_enter(host) for host in hosts]


def address_of(host: int) -> str:
    return f"10.78.0.{host + 1}"


def slow_link(sender: Sequence[str], receiver: int, usual_bits_per_s: int, bits_per_s: int) -> None:
    """Hold back what one host sends to one other."""
    rates = (usual_bits_per_s, bits_per_s)
    classes = enumerate((f"htb rate {rate}bit burst 32kb cburst 32kb" for rate in rates), 1)
    configure(
        sender,
        "tc qdisc replace dev eth0 root handle 1: htb default 1",
        *(f"tc class add dev eth0 parent 1: classid 1:{n} {shape}" for n, shape in classes),
        f"tc filter add dev eth0 parent 1: u32 match ip dst {address_of(receiver)} flowid 1:2",
    )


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


def configure(host: Sequence[str], *lines: str) -> None:
    command = [*host, "sh", "-ec", "\n".join(lines)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=_LIMIT_S)
    if done.returncode:
        raise UnavailableError(
            f"cannot build the network: {done.stderr.strip()}",
            "It needs bridge, veth, tbf and htb.",
        )


def measure(hosts: Sequence[Sequence[str]], flags: str) -> Any:
    """The results of a cluster with a rank on each host."""
    with tempfile.TemporaryDirectory() as folder:
        command = launch_line(hosts, [*flags.split(), "--json", "--out", folder])
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=_LIMIT_S, env=os.environ | MPI_BY_LINKS
        )
    if done.returncode:
        raise LanebenchError(f"the cluster failed:\n{done.stderr.strip()}")
    return json.loads(done.stdout)["results"]
