import json
import os
import subprocess
import sys

import pytest
import sysfs_trees
from lab_support import output, require_lab
from support import ALLOWED, LANEBENCH, TOKEN, lanebench, saved, serving, two_cpus

from lanebench.bench.host.topology import PLACEMENTS
from lanebench.tools.lab import Topology, boot

QUICK = ("--repeat", "1", "-D", "5ms", "--warmup", "1ms", "--json")
#: The real command line, which gets Ctrl-C as soon as it has saved its first results.
INTERRUPTED = """if True:
    import signal
    from lanebench.bench.engine.record.writing import RecordFolder
    from lanebench.tools.cli import main

    def save_and_interrupt(folder, record):
        save(folder, record)
        if record.results:
            RecordFolder.save = save
            signal.raise_signal(signal.SIGINT)

    save, RecordFolder.save = RecordFolder.save, save_and_interrupt
    main()
"""


def test_a_dry_run_covers_every_class_of_another_machine(tmp_path):
    done = lanebench("sweep", "--dry-run", "--json", "--sysfs", sysfs_trees.two_sockets(tmp_path))
    found = {pair["placement"] for pair in json.loads(done.stdout)["pairs"]}
    assert found == set(PLACEMENTS) - {"unknown"}


def test_a_missing_node_is_refused():
    done = lanebench("sweep", "--memory", 999, "--dry-run")
    assert done.returncode == 2 and "node 999" in done.stderr


def test_spinning_on_one_cpu_is_skipped_and_resuming_repeats_nothing(tmp_path):
    done = lanebench("sweep", "--wait", "spin,block", *QUICK, "--out", tmp_path)
    record = json.loads(done.stdout)
    results = record["results"]
    assert done.returncode == 0
    for each in results:
        impossible = (each["placement"], each["wait"]) == ("same-cpu", "spin")
        assert each["status"] == ("skipped" if impossible else "ok")
    (tmp_path / "run.json").write_text(json.dumps(record | {"results": results[:-1]}))
    resumed = json.loads(lanebench("sweep", "--resume", tmp_path, "--json").stdout)["results"]
    assert resumed[:-1] == results[:-1] and resumed[-1]["status"] == "ok"


def test_after_ctrl_c_resuming_finishes_what_is_left(tmp_path):
    # Cases this long do not all fit in one batch, so some are saved before the others begin.
    case = ["--pairs", f"{ALLOWED[0]}:{ALLOWED[0]}", "-s", "8,16,32,64", *QUICK, "-D", "1s"]
    command = [sys.executable, "-c", INTERRUPTED, "sweep", *case, "--out", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 130 and "sweep --resume" in done.stderr, done.stderr
    before = saved(tmp_path)["results"]
    assert 0 < len(before) < 4
    assert lanebench("sweep", "--resume", "--out", tmp_path).returncode == 0
    after = saved(tmp_path)["results"]
    assert after[: len(before)] == before
    assert [each["size_bytes"] for each in after] == [8, 16, 32, 64]


@two_cpus
def test_all_pairs_give_a_heat_map_and_a_recommendation(tmp_path):
    two = ",".join(map(str, ALLOWED[:2]))
    flags = ("--pairs", "all", "--client-cpus", two, "--server-cpus", two, *QUICK[:-1])
    done = lanebench("sweep", *flags, "--out", tmp_path)
    results = json.loads((tmp_path / "run.json").read_text())["results"]
    assert sorted(each["cpus"] for each in results) == [
        [client, server] for client in ALLOWED[:2] for server in ALLOWED[:2]
    ]
    assert "4 pair(s)" in done.stderr and "--cpus" in done.stdout and "taskset" in done.stdout


def test_with_a_peer_it_chooses_cpus_at_both_ends(tmp_path):
    with serving("--once") as server:
        flags = ("--peer", server.address, "--transport", "tcp", "--wait", "block", *QUICK)
        environment = os.environ | {"LANEBENCH_TOKEN": TOKEN}
        done = lanebench("sweep", *flags, "--out", tmp_path, env=environment)
    results = json.loads(done.stdout)["results"]
    assert {(each["status"], each["placement"]) for each in results} == {("ok", "remote")}
    assert all("server" in each["placement_detail"] for each in results)


def test_a_job_file_can_hold_a_requirement(tmp_path):
    (tmp_path / "job.toml").write_text('transport = "null"\nsize = 64\nrequire = "p99<1ns"')
    done = lanebench("run", tmp_path / "job.toml", *QUICK, "--out", tmp_path)
    assert done.returncode == 3 and not json.loads(done.stdout)["requirements"][0]["met"]


@pytest.mark.parametrize(("limit", "status"), [("p99<1ns", 3), ("p99<1h", 0), ("p99<5", 2)])
def test_a_requirement_sets_the_exit_status(tmp_path, limit, status):
    case = ("--transport", "null", "-s", 64, *QUICK, "--out", tmp_path)
    assert lanebench("run", *case, "--require", limit).returncode == status


@pytest.mark.full
@pytest.mark.lab
def test_memory_lands_on_the_node_asked_for_in_a_two_socket_guest():
    require_lab()
    flags = ["--pairs", "1:5", "--memory", "client,server", "--workload", "lookup", "--layer", "ps"]
    flags += ["--rows", "2k", "--batch", "8", "--timeout", "120s", "--out", "/tmp/numa-sweep"]
    with boot(1, cpus=Topology(sockets=2, cores=2, threads=2)) as lab:
        text = output(lab.guests[0], [*LANEBENCH, "sweep", *flags, *QUICK], timeout_s=240)
    for result, node in zip(json.loads(text)["results"], "01", strict=True):
        assert result["placement"] == "cross-socket"
        assert result["memory_pages"] == {"table": {node: 1.0}, "ring": {node: 1.0}}
