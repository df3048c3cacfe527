"""The lab, with real guests."""

import contextlib
import io
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from lab_support import output, python, require_lab, shared_lab
from support import lanebench
from typer.testing import CliRunner

from lanebench.errors import (
    DeadlineError,
    LanebenchError,
    PeerLostError,
    UnavailableError,
    UsageError,
)
from lanebench.tools import cli
from lanebench.tools.lab import Topology, boot, provision

pytestmark = pytest.mark.lab


@pytest.fixture
def guest():
    return shared_lab().guests[0]


def test_streams_status_environment_and_folder(guest):
    done = guest.run("echo $WORD; pwd >&2; exit 7", env={"WORD": "a ü"}, cwd="/usr")
    assert (done.stdout, done.stderr, done.returncode) == ("a ü\n", "/usr\n", 7)


def test_a_missing_program_is_named(guest):
    done = guest.run(["no-such-program"])
    assert done.returncode == 127
    assert "no-such-program" in done.stderr


def test_large_binary_output_is_streamed_whole(guest):
    source = shared_lab().shared / "random"
    source.write_bytes(os.urandom(1 << 20))
    sink = io.BytesIO()
    assert guest.run(["cat", source], stdout=sink).returncode == 0
    assert sink.getvalue() == source.read_bytes()


def test_background_job_deadline_and_kill(guest):
    with guest.start("echo up; sleep 600") as job:
        job.wait_for("up")
        assert output(guest, "echo beside") == "beside\n"
        with pytest.raises(DeadlineError, match="did not end"):
            job.wait(0.05)
        job.kill(signal.SIGTERM)
        assert job.wait().returncode == -signal.SIGTERM
        with pytest.raises(LanebenchError, match="ended with status -15"):
            job.wait_for("never")


def test_a_daemon_does_not_hold_up_its_parent(guest):
    with guest.start("sleep 600 & echo left") as job:
        assert job.wait().stdout == "left\n"


def test_only_the_shared_folder_reaches_the_host(guest, tmp_path):
    lab, private = shared_lab(), f"/tmp/{tmp_path.name}-{os.getpid()}"
    output(
        guest, f"touch {private} /dev/shm/mark && rm /dev/shm/mark && hostname >{lab.shared}/who"
    )
    assert not Path(private).exists()
    assert (lab.shared / "who").read_text() == "lab0\n"
    assert output(lab.guests[1], f"hostname; cat {lab.shared}/who") == "lab1\nlab0\n"


def test_another_user_can_use_the_venv_and_the_shared_folder(guest):
    source = "import lanebench.units, os, sys; open(sys.argv[1], 'w').write(str(os.getuid()))"
    output(guest, python(source, shared_lab().shared / "uid"), user="nobody")
    assert (shared_lab().shared / "uid").read_text() == "65534"


def test_exec_starts_the_server_first_and_gives_the_commands_status(monkeypatch):
    lab, pingpong = shared_lab(), "ibv_rc_pingpong -g 1 -n 5 -s 65536 -m 4096 -e"
    monkeypatch.setattr("lanebench.tools.lab.boot", lambda **_: contextlib.nullcontext(lab))
    words = ["lab", "exec", "--server", pingpong, "--", "sh", "-c", f"{pingpong} lab1 && exit 9"]
    done = CliRunner().invoke(cli.make_app(["lab"]), words)
    assert done.exit_code == 9 and "5 iters" in done.stdout, done.output


@pytest.mark.full
def test_exec_carries_verbs_between_the_guests(tmp_path):
    require_lab()
    pingpong = "ibv_rc_pingpong -g 1 -n 5 -s 65536 -m 4096 -e"
    client = f"{pingpong} lab1 && echo kept >{tmp_path}/note; exit 9"
    options = ["--server", pingpong, "--share", tmp_path]
    done = lanebench("lab", "exec", *options, "--", "sh", "-c", client, timeout=280)
    assert done.returncode == 9
    assert "5 iters" in done.stdout, done.stderr
    assert (tmp_path / "note").read_text() == "kept\n"


@pytest.mark.full
@pytest.mark.timeout(900)
def test_siw_carries_iwarp_between_the_guests():
    require_lab()
    write = "ib_write_bw -F -R -d siw0 -n 20"
    options = ["--driver", "siw", "--server", write]
    done = lanebench("lab", "exec", *options, "--", *write.split(), "lab1", timeout=880)
    assert done.returncode == 0, done.stderr
    assert "Transport type : IW" in done.stdout and "65536      20" in done.stdout


@pytest.mark.full
def test_topology_and_a_guest_that_dies():
    require_lab()
    with boot(1, cpus=Topology(sockets=2, cores=2, threads=2)) as lab:
        (guest,) = lab.guests
        files = "node/node1/cpulist cpu/cpu5/topology/thread_siblings_list"
        files += " cpu/cpu5/topology/physical_package_id cpu/cpu5/cache/index3/shared_cpu_list"
        seen = output(guest, f"cat {files}", cwd="/sys/devices/system")
        assert seen.split() == ["4-7", "4-5", "1", "4-7"]
        with pytest.raises(PeerLostError, match="lab0 stopped"):
            guest.run("/run/lanebench/busybox poweroff -f")


def test_no_guest_outlives_a_killed_parent(tmp_path):
    require_lab()
    command = [
        sys.executable,
        "-m",
        "lanebench",
        "lab",
        "exec",
        "--share",
        tmp_path,
        "sleep",
        "600",
    ]
    deadline = time.monotonic() + 120
    with subprocess.Popen(command) as parent:
        try:
            while len(guests := _emulators(psutil.Process(parent.pid).children())) < 2:
                assert time.monotonic() < deadline
                time.sleep(0.05)
        finally:
            parent.kill()
    while _emulators(guests):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def _emulators(processes):
    alive = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.name().startswith("qemu") and process.status() != psutil.STATUS_ZOMBIE:
                alive.append(process)
    return alive


def test_setup_reports_its_cache():
    require_lab()
    assets = json.loads(lanebench("lab", "setup", "--json").stdout)
    assert Path(assets["kernel"]).is_file()
    assert list(Path(assets["pyverbs"]).glob("qp.*.so"))


def test_an_ordinary_user_is_told_what_to_install(monkeypatch):
    require_lab()
    monkeypatch.setattr(provision, "PACKAGES", ("kmod", "lanebench-absent"))
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    with pytest.raises(
        UnavailableError, match=r"sudo apt-get install .*-upgrade lanebench-absent$"
    ):
        provision.setup()


@pytest.mark.parametrize(
    ("option", "value"),
    [("--accel", "warp"), ("--driver", "mlx5"), ("--share", "/no/such/folder"), ("--share", "/")],
)
def test_bad_options_exit_2(option, value):
    done = lanebench("lab", "exec", option, value, "--", "true")
    assert done.returncode == 2
    assert value in done.stderr


@pytest.mark.parametrize("options", [{"guests": 3}, {"cpus": 0}, {"memory_bytes": 1024}])
def test_impossible_labs_are_refused(options):
    with pytest.raises(UsageError), boot(**options):
        pass
