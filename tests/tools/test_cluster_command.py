"""`lanebench cluster` under a real mpiexec."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import time

import psutil
import pytest
from cluster_support import QUICK, command, finish, measure
from lab_support import shared_lab
from support import lanebench, saved, until

from benchmarks import byteps
from lanebench.errors import UnavailableError


def lanes(result):
    return {(k["worker"], k["server"]): k["lane"] for k in result["cluster"]["links"]}


def test_every_workload_gives_figures_that_add_up(tmp_path):
    flags = "--workers 2 --servers 2 --workload pushpull,lookup,update --model-size 1MB --rows 999"
    flags += " --details"
    results, done = measure(4, f"{flags} --store dense,hash --link-bandwidth 1GB/s", tmp_path)
    assert len(results) == done.stdout.count("goodput ") == 5
    for result in results:
        cluster, trial = result["cluster"], result["trials"][0]
        assert (result["layer"], result["transport"], trial["ops"]) == ("ps-network", "shm", 6)
        op_bytes = result["model_bytes"] or 500 * 512
        assert result["bytes_per_s"] == pytest.approx(6 * op_bytes / trial["window_s"])
        servers = [each["bytes_per_s"] for each in cluster["ranks"] if each["role"] == "server"]
        assert sum(servers) == pytest.approx(result["bytes_per_s"])
        assert cluster["predicted_bytes_per_s"] == pytest.approx(2e9)
        assert cluster["measured_over_predicted"] == pytest.approx(result["bytes_per_s"] / 2e9)
        assert all(each["stages_ns"]["serve"] > 0 for each in cluster["ranks"][2:])


def test_no_shape_of_partitions_slots_and_stripes_deadlocks(tmp_path):
    flags = "--workers 2 --colocate --transport shm,tcp --connections 3 --slots 1 --depth 1,64"
    sizes = "--model-size 12,10000004 --partition-size 64KiB,6MiB"
    results, done = measure(2, f"{flags} {sizes} --link-bandwidth 1GB/s --json", tmp_path)
    assert len(results) == 16
    assert json.loads(done.stdout)["results"] == results
    assert {k["connections"] for k in results[-1]["cluster"]["links"]} == {3}


def test_a_batch_may_miss_most_servers(tmp_path):
    flags = "--workers 1 --servers 3 --workload update --batch 1,7 --rows 5 --depth 5"
    results, _ = measure(4, f"{flags} --no-ipc --transport tcp --connections 2", tmp_path)
    assert [result["transport"] for result in results] == ["tcp", "tcp"]


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        ("--workers 2 --servers 1", "mpiexec -n 3"),
        ("--workers 1 --servers 1 --model-size 7", "multiple of 4"),
        ("--workers 1 --servers 1 --interface nope0", "--interface"),
        ("--workers 1 --servers 1 --model-size 1024GiB", "Lower --model-size"),
    ],
)
def test_bad_usage_is_said_once(tmp_path, flags, remedy):
    done = finish(command(2, flags, tmp_path / "out"))
    assert (done.returncode, done.stderr.count("error:")) == (2, 1)
    assert remedy in done.stderr
    assert not (tmp_path / "out").exists()


def test_a_missing_mpi_names_the_remedy():
    done = lanebench("cluster", "--workers", 1, env=os.environ | {"MPI4PY_LIBMPI": "/absent.so"})
    assert done.returncode == 2
    assert "pip install" in done.stderr


def alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize(
    ("victim", "harm", "status"),
    [
        (0, signal.SIGKILL, "peer_lost"),
        (2, signal.SIGKILL, "peer_lost"),
        (0, signal.SIGSTOP, "timeout"),
        pytest.param(2, signal.SIGSTOP, "timeout", marks=pytest.mark.full),
    ],
)
def test_a_lost_rank_is_named_and_finished_cases_are_kept(tmp_path, victim, harm, status):
    flags = "--workers 2 --servers 1 --repeat 1 -n 2000 --model-size 64,300MiB --timeout 4s"
    words = command(3, f"{flags} --link-bandwidth 1GB/s", tmp_path)
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as job:
        try:
            until(lambda: (tmp_path / "summary.csv").exists())
            family = psutil.Process(job.pid).children(recursive=True)
            os.kill(saved(tmp_path)["hosts"][0]["ranks"][victim]["pid"], harm)
            _, errors = job.communicate(timeout=60)
        finally:
            job.kill()
    until(lambda: not any(map(alive, family)))
    assert job.returncode != 0
    kept, lost = saved(tmp_path)["results"]
    assert (kept["status"], lost["status"], lost["bytes_per_s"]) == ("ok", status, None)
    assert lost["message"].startswith(f"rank {victim} (")
    assert socket.gethostname() in lost["message"]
    assert f"error: rank {victim} (" in errors


def test_namespaces_are_hosts_of_their_own(tmp_path):
    flags = f"--workers 2 --colocate --model-size 256KiB --transport auto,shm {QUICK}".split()
    with contextlib.ExitStack() as held:
        try:
            a, b = held.enter_context(byteps.shaped_hosts(2, 10**8))
        except UnavailableError as error:
            pytest.skip(str(error))
        done = finish(byteps.launch_line([a, b, a, b], [*flags, "--out", str(tmp_path)]))
    assert done.returncode == 1, done.stderr
    found = saved(tmp_path)
    assert [host["address"] for host in found["hosts"]] == ["10.78.0.1", "10.78.0.2"]
    auto, shm = found["results"]
    assert lanes(auto) == {(0, 0): "shm", (0, 1): "tcp", (1, 0): "tcp", (1, 1): "shm"}
    assert (auto["status"], shm["status"]) == ("ok", "configuration")
    assert auto["cluster"]["link_source"] == "measured"


@pytest.mark.full
def test_sixteen_ranks_and_memory_by_peers(tmp_path):
    def worker_bytes(pairs):
        flags = f"--workers {pairs} --servers {pairs} --model-size 16MiB"
        (result,), _ = measure(2 * pairs, flags, tmp_path / str(pairs))
        assert len(lanes(result)) == pairs**2
        return max(each["rss_bytes"] for each in result["cluster"]["ranks"])

    # A link is a ring of two 1 MiB slots each way; the rest is room for MPI's own share.
    assert worker_bytes(8) - worker_bytes(2) < 6 * (8 << 20)


@pytest.mark.full
@pytest.mark.timeout(900)
@pytest.mark.lab
def test_rdma_between_guests_and_shm_within():
    lab = shared_lab()
    out = lab.shared / "cluster"
    flags = "--workers 2 --colocate --workload pushpull,lookup --model-size 256KiB --rows 1k"
    flags += f" --partition-size 32KiB --batch 50 {QUICK}"
    mpiexec, *rest = command(2, flags, out)
    hosts = ",".join(guest.address for guest in lab.guests)
    manual = [mpiexec, "-launcher", "manual", "-iface", "eth0", "-hosts", hosts, *rest]
    env = {"UCX_TLS": "tcp,self", "FI_PROVIDER": "tcp", "PYTHONUNBUFFERED": "1"}
    listing = lab.shared / "cluster-launch"
    with contextlib.ExitStack() as held, listing.open("wb", buffering=0) as file:
        job = held.enter_context(lab.guests[0].start(manual, env=env, stdout=file))
        deadline = time.monotonic() + 120
        while "HYDRA_LAUNCH_END" not in listing.read_text() and time.monotonic() < deadline:
            time.sleep(0.1)
        lines = [line for line in listing.read_text().splitlines() if "HYDRA_LAUNCH:" in line]
        for guest, line in zip(lab.guests, lines, strict=True):
            held.enter_context(guest.start(line.partition(":")[2], env=env))
        done = job.wait(600)
    assert done.returncode == 0, done.stderr
    pushpull, lookup = saved(out)["results"]
    for result in (pushpull, lookup):
        assert (result["status"], result["emulated"]) == ("ok", True)
        assert lanes(result) == {(0, 0): "shm", (0, 1): "rdma", (1, 0): "rdma", (1, 1): "shm"}
