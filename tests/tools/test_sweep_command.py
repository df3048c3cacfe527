import json

import pytest
import sysfs_trees
from lab_support import output, require_lab
from support import LANEBENCH, lanebench

from lanebench.bench.topology import PLACEMENTS
from lanebench.tools.lab import Topology, boot

QUICK = ("--repeat", "1", "-D", "5ms", "--warmup", "1ms", "--json")


def test_a_dry_run_covers_every_class_of_another_machine(tmp_path):
    done = lanebench("sweep", "--dry-run", "--json", "--sysfs", sysfs_trees.two_sockets(tmp_path))
    assert {pair["placement"] for pair in json.loads(done.stdout)["pairs"]} == set(PLACEMENTS)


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


@pytest.mark.parametrize(("limit", "status"), [("p99<1ns", 3), ("p99<1h", 0), ("p99<5", 2)])
def test_a_requirement_sets_the_exit_status(tmp_path, limit, status):
    case = ("--transport", "null", "-s", 64, *QUICK, "--out", tmp_path)
    assert lanebench("run", *case, "--require", limit).returncode == status


@pytest.mark.full
def test_memory_lands_on_the_node_asked_for_in_a_two_socket_guest():
    require_lab()
    flags = ["--pairs", "1:5", "--memory", "client,server", "--workload", "lookup", "--layer", "ps"]
    flags += ["--rows", "2k", "--batch", "8", "--timeout", "120s", "--out", "/tmp/numa-sweep"]
    with boot(1, cpus=Topology(sockets=2, cores=2, threads=2)) as lab:
        text = output(lab.guests[0], [*LANEBENCH, "sweep", *flags, *QUICK], timeout_s=240)
    for result, node in zip(json.loads(text)["results"], "01", strict=True):
        assert result["placement"] == "cross-socket"
        assert result["memory_pages"] == {"table": {node: 1.0}, "ring": {node: 1.0}}
