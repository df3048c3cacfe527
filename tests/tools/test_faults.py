"""Whatever happens to a run, it ends, says why, keeps what it measured and leaves nothing."""

import itertools
import json
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support import (
    ALLOWED,
    LANEBENCH,
    QUICK,
    codes,
    flags,
    lanebench,
    require,
    saved,
    until,
    with_own_mounts,
)

from lanebench.errors import UnavailableError
from lanebench.transports.interface.transport import Options
from lanebench.transports.library import registry

TRANSPORTS = ("shm", "uds", "tcp", "null", "grpc", "brpc")
FAULTS = [
    *itertools.product(("client", "server", "driver"), ("SIGKILL", "SIGSTOP")),
    ("driver", "SIGINT"),
]
PHASES = ("open", "warmup", "headline", "describe")
MATRIX = [
    (transport, *fault, phase)
    for transport, fault, phase in itertools.product(TRANSPORTS, FAULTS, PHASES)
    if (transport, fault[0]) != ("null", "server")
]
#: What `make test` tries. It takes in each transport, each fault and each phase.
SAMPLE = {
    *MATRIX[::11],
    ("shm", "server", "SIGSTOP", "headline"),
    ("grpc", "server", "SIGKILL", "headline"),
}
SMALL = flags(**QUICK | {"transport": "shm,uds,tcp", "size": 8})


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("transport", "victim", "name", "phase"),
    [pytest.param(*row, marks=[pytest.mark.full] * (row not in SAMPLE)) for row in MATRIX],
)
def test_a_signal(tmp_path, transport, victim, name, phase):
    try:
        registry.load(transport).check(Options())
    except UnavailableError as error:
        pytest.skip(str(error))
    (scratch := tmp_path / "tmp").mkdir()
    segments = set(Path("/dev/shm").glob("lanebench-*"))
    timeout_s = 2 if name == "SIGSTOP" else 60
    settings = {
        "transport": transport,
        "rpc_mode": "unary" if phase in ("open", "headline") else "stream",
        "size": "8,9",
        "repeat": 2,
        "timeout": timeout_s,
        "out": tmp_path / "out",
    }
    script = Path(__file__).with_name("fault_driver.py")
    command = [sys.executable, script, victim, name, phase, "run", *flags(**QUICK | settings)]
    options = {
        "stderr": subprocess.PIPE,
        "text": True,
        "env": os.environ | {"TMPDIR": str(scratch)},
    }
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, **options) as driver:
        try:
            line = next(line for line in driver.stderr if line.startswith("workers"))
            until(lambda: all(map(gone, map(int, line.split()[1:]))), 45)
            driver.send_signal(signal.SIGCONT)
            assert "Traceback" not in driver.communicate(timeout=45)[1]
        finally:
            driver.kill()
    results = saved(tmp_path / "out")["results"]
    found = [(each["status"], len(each["trials"])) for each in results]
    if name == "SIGSTOP":
        assert (driver.returncode, found) == (1, [("ok", 2), ("timeout", 0)])
    elif victim == "driver":
        assert driver.returncode == (130 if name == "SIGINT" else -9)
        assert all(each["ops_per_s"] for each in results) and "unfinished" in codes(results[-1])
    else:
        # gRPC's memory gives each case a batch of its own, so there it is a new worker that dies.
        status = "startup" if (transport, phase) == ("grpc", "open") else "peer_lost"
        assert (driver.returncode, found) == (1, [("ok", 2), (status, 0)])
    assert not list(scratch.iterdir())
    # The segment of a test that runs beside this one has a name for a moment.
    until(lambda: set(Path("/dev/shm").glob("lanebench-*")) <= segments, 10)


def run(command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=200, **options)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def test_a_disk_that_fills_up_keeps_a_readable_record_and_prints_the_rest(tmp_path):
    script = f'mount -t tmpfs -o size=16k tmpfs {tmp_path}; "$@" || echo "exit $?"; '
    script += f"cat {tmp_path}/run.json; exit"
    done = run(with_own_mounts(script, *LANEBENCH, "run", *SMALL, "--json", "--out", tmp_path))
    printed, status, kept = done.stdout.split("\n", 2)
    assert (len(json.loads(printed)["results"]), status) == (3, "exit 1")
    assert len(json.loads(kept)["results"]) < 3
    assert "No space left" in done.stderr


def test_a_full_dev_shm_costs_only_that_lane(tmp_path):
    script = "mount -t tmpfs -o size=8k tmpfs /dev/shm"
    done = run(with_own_mounts(script, *LANEBENCH, "run", *SMALL, "--out", tmp_path))
    results = saved(tmp_path)["results"]
    assert (done.returncode, [result["status"] for result in results]) == (1, ["oom", "ok", "ok"])
    assert "20 KiB in /dev/shm, and 8 KiB are free" in results[0]["message"]


@pytest.mark.parametrize("limit", [6, 8, 10])
def test_a_low_descriptor_limit(tmp_path, limit):
    def lower():
        resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))

    done = run([*LANEBENCH, "run", *SMALL, "--out", tmp_path], preexec_fn=lower)
    assert done.returncode == 1
    assert all("ulimit -n" in result["message"] for result in saved(tmp_path)["results"])


def test_one_allowed_cpu(tmp_path):
    arguments = [each for each in SMALL if not each.startswith("--wait")]
    done = lanebench(
        "run",
        *arguments,
        "--out",
        tmp_path,
        preexec_fn=lambda: os.sched_setaffinity(0, ALLOWED[-1:]),
    )
    made = saved(tmp_path)
    assert done.returncode == 0 and "shared_cpu" in codes(made)
    for result in made["results"]:
        assert (result["cpus"], result["placement"], result["wait"]) == (
            ALLOWED[-1:] * 2,
            "same-cpu",
            "block",
        )


def test_a_user_other_than_root(tmp_path):
    if os.geteuid():
        pytest.skip("every test here already runs as one")
    # It may read, since Python itself can lie in root's home; it gets no other privilege.
    user = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    user += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    require(subprocess.run([*user, "true"]).returncode == 0, "needs setpriv")
    refused = run([*user, *LANEBENCH, "run", *SMALL, "--out", tmp_path])
    assert refused.returncode == 2 and "Permission denied" in refused.stderr
    tmp_path.chmod(0o777)
    assert run([*user, *LANEBENCH, "run", *SMALL, "--out", tmp_path]).returncode == 0
    assert (tmp_path / "run.json").stat().st_uid == 65534


def test_two_runs_at_once_get_a_record_each(tmp_path):
    quiet = {"cwd": tmp_path, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    runs = [subprocess.Popen([*LANEBENCH, "run", *SMALL], **quiet) for _ in range(2)]
    assert [each.wait(200) for each in runs] == [0, 0]
    assert [len(saved(out)["results"]) for out in tmp_path.glob("results/*")] == [3, 3]


def test_two_signals_at_once_are_one_interruption(tmp_path):
    command = [*LANEBENCH, "run", *SMALL, "--repeat", "1000", "--out", tmp_path]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as driver:
        until((tmp_path / "summary.csv").exists)
        for number in (signal.SIGSTOP, signal.SIGINT, signal.SIGTERM, signal.SIGCONT):
            driver.send_signal(number)
        errors = driver.communicate(timeout=60)[1].decode()
    assert driver.returncode == 130 and "Traceback" not in errors, errors
