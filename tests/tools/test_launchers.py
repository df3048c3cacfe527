"""`lanebench cluster` under Open MPI and under Slurm."""

import os
import signal
import subprocess

import launchers
import psutil
import pytest
from support import LANEBENCH, lanebench, saved, two_cpus, until

SMALL = "--model-size 64KiB --count 3"
#: The first case ends at once, and the second outlasts the test.
ENDLESS = "--model-size 64,300MiB --count 2000"


@pytest.fixture(scope="module")
def there():
    with launchers.own_host() as words:
        yield words


@pytest.fixture(scope="module")
def slurm():
    with launchers.slurm() as words:
        yield words


def command(launch, work, out, ranks=2):
    flags = f"--workers {ranks} --colocate {work} --repeat 1 --timeout 60s --link-bandwidth 1GB/s"
    return [*launch, "-n", str(ranks), *LANEBENCH, "cluster", *flags.split(), "--out", str(out)]


def finish(words):
    done = subprocess.run(words, capture_output=True, text=True, timeout=120)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def disturbed(launch, out, disturb):
    """The cases' statuses, the exit status and stderr. `disturb` gets the running launcher."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command(launch, ENDLESS, out), **pipes) as job:
        (launcher,) = until(psutil.Process(job.pid).children)
        try:
            until(lambda: (out / "summary.csv").exists())
            disturb(launcher)
            _, errors = job.communicate(timeout=60)
        finally:
            if job.poll() is None:
                launcher.kill()
    until(lambda: not ranks_of(out))
    assert job.returncode and "Traceback" not in errors, errors
    record = saved(out)
    assert not record["complete"]
    return [each["status"] for each in record["results"]], job.returncode, errors


def ranks_of(out):
    """And their witness."""
    found = psutil.process_iter(["cmdline"], ad_value=[])
    lines = {each: each.info["cmdline"] or [] for each in found}
    return [each for each, line in lines.items() if line[:3] == LANEBENCH and str(out) in line]


def shared_cpu(out):
    return [each["message"] for each in saved(out)["warnings"] if each["code"] == "shared_cpu"]


def test_ranks_that_were_not_introduced_blame_the_launcher_once():
    def rank(number):
        env = os.environ | {"SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": str(number)}
        return lanebench("cluster", "--workers", 1, "--colocate", env=env)

    first, second = rank(0), rank(1)
    assert (first.returncode, second.returncode) == (2, 2)
    assert "--mpi=pmi2" in first.stderr and "error:" not in second.stderr


@pytest.mark.full
@two_cpus
def test_open_mpi_gives_plain_text_and_its_binding_is_named(there, tmp_path):
    mpiexec = [*there, "TERM=xterm", *launchers.open_mpi()]
    done = finish(command(mpiexec, SMALL, tmp_path / "bound", ranks=1))
    assert done.returncode == 0, done.stderr
    assert "\x1b" not in done.stdout + done.stderr
    assert str(tmp_path / "bound" / "run.json") in done.stderr
    assert saved(tmp_path / "bound")["mpi"].startswith("Open MPI")
    if (psutil.cpu_count(logical=False) or 0) > 1:
        (warning,) = shared_cpu(tmp_path / "bound")
        assert "--bind-to none" in warning
    done = finish(command([*mpiexec, "--bind-to", "none"], SMALL, tmp_path / "free", ranks=1))
    assert done.returncode == 0 and not shared_cpu(tmp_path / "free")


@pytest.mark.full
def test_open_mpi_tells_ctrl_c_from_a_dead_rank(there, tmp_path):
    mpiexec = [*there, *launchers.open_mpi(), "--oversubscribe"]
    statuses, *_ = disturbed(mpiexec, tmp_path / "a", lambda it: it.send_signal(signal.SIGINT))
    assert statuses == ["ok"]
    statuses, *_ = disturbed(mpiexec, tmp_path / "b", lambda it: it.children()[-1].kill())
    assert statuses == ["ok", "peer_lost"]


@pytest.mark.full
def test_slurm_needs_to_be_told_which_mpi(slurm, tmp_path):
    done = finish(command([*slurm, "srun"], SMALL, tmp_path))
    assert (done.returncode, done.stderr.count("--mpi=pmi2")) == (2, 1)
    done = finish(command([*slurm, "srun", "--mpi=pmi2"], SMALL, tmp_path))
    assert done.returncode == 0 and "B/s" in done.stdout, done.stderr
    assert saved(tmp_path)["command"].startswith("srun --mpi=pmi2 -n 2 lanebench cluster")


@pytest.mark.full
def test_slurm_starts_open_mpi_through_pmix(slurm, tmp_path):
    *with_library, _, _ = launchers.open_mpi()
    done = finish(command([*slurm, *with_library, "srun", "--mpi=pmix"], SMALL, tmp_path))
    if "can not load PMIx library" in done.stderr:
        pytest.skip("Slurm's pmix plug-in needs libpmix-dev")
    assert done.returncode == 0, done.stderr
    assert saved(tmp_path)["mpi"].startswith("Open MPI")


@pytest.mark.full
def test_slurm_tells_ctrl_c_and_scancel_from_a_dead_rank(slurm, tmp_path):
    srun = [*slurm, "srun", "--mpi=pmi2", "--disable-status"]
    found = disturbed(srun, tmp_path / "a", lambda it: it.send_signal(signal.SIGINT))
    assert found[:2] == (["ok"], 130)

    def cancel(launcher):
        subprocess.run([*slurm, "scancel", "--signal=TERM", "--user=root"], check=True)

    assert disturbed(srun, tmp_path / "b", cancel)[0] == ["ok"]

    def kill_a_rank(launcher):
        ranks = ranks_of(tmp_path / "c")
        next(it for it in ranks if it.environ()["SLURM_PROCID"] == "1").kill()

    statuses, _, errors = disturbed(srun, tmp_path / "c", kill_a_rank)
    assert statuses == ["ok", "peer_lost"] and "error: rank 1 (" in errors
