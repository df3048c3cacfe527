import contextlib
import csv
import json
import os
import pty
import subprocess
from pathlib import Path

import pytest
from support import LANEBENCH, QUICK, flags, lanebench, saved

SMALL = flags(**QUICK)


def test_a_run_prints_a_table_and_writes_a_record(tmp_path):
    done = lanebench("run", *SMALL, "-s", "8,64KiB", "--goal", "=1+1", "--details", cwd=tmp_path)
    assert done.returncode == 0 and "\x1b" not in done.stdout + done.stderr
    assert max(map(len, done.stdout.splitlines())) <= 100
    assert all(
        word in done.stdout.lower() for word in ("64 kib", "shm", "tcp", "slot", "sync", "copy")
    )
    (folder,) = tmp_path.glob("results/*")
    assert sorted(file.name for file in folder.iterdir()) == ["run.json", "summary.csv"]
    made = saved(folder)
    assert made["command"].startswith("lanebench run") and made["git"].keys() == {
        "branch",
        "commit",
        "dirty",
    }
    rows = list(csv.DictReader((folder / "summary.csv").read_text().splitlines()))
    for row, result in zip(rows, made["results"], strict=True):
        assert (row["transport"], row["status"]) == (result["transport"], result["status"])
        assert row["latency_p50_ns"] == str(result["latency_ns"]["p50"] or "")
        assert max((result.get("peak_rss_bytes") or {"": 0}).values()) < 200 * 2**20


def test_json_is_the_record_alone_and_a_record_is_never_overwritten(tmp_path):
    arguments = ["run", *SMALL, "--transport", "LOCAL_SHM", "-s", 8, "--json", "--out", tmp_path]
    printed = json.loads(lanebench(*arguments).stdout)
    assert printed == saved(tmp_path)
    again = lanebench(*arguments)
    assert again.returncode == 2 and "already holds a record" in again.stderr
    assert printed == saved(tmp_path)


def test_a_job_file_takes_the_flags_names_and_flags_win(tmp_path):
    job = tmp_path / "job.toml"
    job.write_text(
        'transport = ["shm", "uds"]\nsize = "4KiB"\nThink-Time = "1us"\ncount = 5\nrepeat = 9\n'
    )
    made = json.loads(lanebench("run", job, *SMALL, "--json", cwd=tmp_path).stdout)
    found = [
        [each[key] for key in ("transport", "size_bytes", "think_time_s", "repeat", "count")]
        for each in made["results"]
    ]
    assert found == [["shm", 4096, 1e-6, 1, None], ["uds", 4096, 1e-6, 1, None]]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--transport", "shm,smh"], ["'smh'", "Did you mean shm"]),
        (["--cpus", "0,4000"], ["CPU 4000", "Choose from"]),
        (["--cpus", "1"], ["'1'", "CLIENT,SERVER"]),
        (["--size", "4XB"], ["'4XB'", "4KiB"]),
        (["--size", "1GiB"], ["1GiB", "256 MiB"]),
        (["--size", "256MiB", "--slots", "60000", "--transport", "shm"], ["/dev/shm", "--slots"]),
        (["--depth", "0"], ["--depth", "1 to 65536"]),
        (["--workload", "replay"], ["--trace"]),
        (["--size", "1,024"], ["1,024", "Write 1024"]),
        (["--precision", "5"], ["--precision", "5%"]),
        (["--keys", "absent.csv"], ["absent.csv"]),
        (["--workload", "stream", "--layer", "ps"], ["stream", "ps-network"]),
        (["job.toml"], ["job.toml", "'sise'", "Did you mean size"]),
        (["absent.toml"], ["absent.toml"]),
        (["--out", "job.toml/out"], ["job.toml/out", "--out"]),
    ],
)
def test_bad_input_exits_2_with_one_message(tmp_path, arguments, words):
    (tmp_path / "job.toml").write_text("sise = 8\n")
    done = lanebench("run", *arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("error:")) == (2, "", 1)
    assert all(word in done.stderr for word in words), done.stderr
    assert [file.name for file in tmp_path.iterdir()] == ["job.toml"]


def test_a_lane_that_is_absent_fails_the_run_only_if_it_was_named(tmp_path):
    if list(Path("/sys/class/infiniband").glob("*")):
        pytest.skip("this host has an RDMA device")
    for named, status in ([], 0), (["--transport", "shm,rdma"], 1):
        done = lanebench("run", *SMALL, "-s", 8, "--json", *named, cwd=tmp_path)
        last = json.loads(done.stdout)["results"][-1]
        assert (done.returncode, last["transport"], last["status"]) == (status, "rdma", "skipped")


@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_gets_colour_and_a_progress_bar_unless_no_color_is_set(tmp_path, no_color):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "NO_COLOR": no_color, "COLUMNS": "100"}
    command = [*LANEBENCH, "run", *SMALL, "-s", "8"]
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment, cwd=tmp_path):
        os.close(theirs)
        screen = b""
        with contextlib.suppress(OSError):
            while piece := os.read(ours, 4096):
                screen += piece
    os.close(ours)
    assert b"shm" in screen
    assert (b"\x1b[" in screen, b"% measured" in screen) == (not no_color,) * 2


def test_doctor_gives_a_remedy_for_all_that_is_amiss():
    sections = json.loads(lanebench("doctor", "--json").stdout)["checks"]
    fine = {check["name"] for check in sections["transports"] if check["fine"]}
    assert fine >= {"shm", "uds", "tcp", "null"}
    amiss = [check for checks in sections.values() for check in checks if not check["fine"]]
    text = lanebench("doctor").stdout
    assert all(check["mend"] for check in amiss)
    # Whether another process is busy can change between the two calls.
    lasting = [check for check in amiss if check["name"] != "busy_cpu"]
    assert all(check["mend"].splitlines()[0] in text for check in lasting)
