import json

import pytest
from lab_support import require_lab
from support import lanebench

pytestmark = pytest.mark.lab


@pytest.mark.full
@pytest.mark.timeout(600)
def test_lab_run_brings_back_an_emulated_record(tmp_path):
    require_lab()
    done = lanebench("lab", "run", "-s", "4KiB", "-n", 20, cwd=tmp_path, timeout=580)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "emulated" in done.stdout and "rdma" in done.stdout
    (folder,) = (tmp_path / "results").iterdir()
    assert f"The record is in results/{folder.name}" in done.stderr
    record = json.loads((folder / "run.json").read_text())
    assert record["command"] == "lanebench lab run --size 4KiB --count 20"
    assert [host["name"] for host in record["hosts"]] == ["lab0", "lab1"]
    assert [
        (each["transport"], each["status"], each["placement"], each["emulated"])
        for each in record["results"]
    ] == [("tcp", "ok", "remote", True), ("rdma", "ok", "remote", True)]
    assert "rdma" in (folder / "summary.csv").read_text()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["--size", "big"], "--size"), (["--accel", "fast"], "accelerator"), (["job.toml"], "peer")],
)
def test_bad_usage_exits_2_and_leaves_no_record(tmp_path, arguments, cause):
    (tmp_path / "job.toml").write_text('peer = "localhost"\n')
    done = lanebench("lab", "run", *arguments, "--out", "record", cwd=tmp_path)
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
    assert not (tmp_path / "record").exists()


@pytest.mark.full
def test_what_the_guest_refuses_reaches_the_user(tmp_path):
    require_lab()
    done = lanebench("lab", "run", "--transport", "shm", "--out", tmp_path, timeout=280)
    assert (done.returncode, done.stdout) == (2, "")
    assert "error: shm cannot reach another host" in done.stderr
    assert list(tmp_path.iterdir()) == []
