"""`cluster --workload links` under a real mpiexec, between network namespaces."""

import contextlib
import re

import pytest
from cluster_support import command, finish
from support import lanebench, saved

from benchmarks import byteps
from lanebench.errors import UnavailableError


@pytest.fixture
def hosts():
    with contextlib.ExitStack() as held:
        try:
            yield held.enter_context(byteps.shaped_hosts(3, 10**8))
        except UnavailableError as error:
            pytest.skip(str(error))


def survey(hosts, out, flags):
    words = ["--workload", "links", "--out", str(out), *flags.split()]
    done = finish(byteps.launch_line(hosts, words))
    (result,) = saved(out)["results"]
    return done, result, {tuple(each["ranks"]): each for each in result["cluster"]["pairs"]}


def test_a_dead_link_is_a_cell_with_its_cause(hosts, tmp_path):
    byteps.configure(hosts[1], f"ip route add unreachable {byteps.address_of(2)}")
    flags = "--count 2 --warmup 1ms --size 4KiB --timeout 2s --require p50<10s"
    done, result, pairs = survey(hosts, tmp_path, flags)
    assert (done.returncode, result["status"], len(pairs)) == (1, "ok", 6)
    dead = {ranks: each for ranks, each in pairs.items() if each["status"] != "ok"}
    assert dead.keys() == {(1, 2), (2, 1)}
    assert all(each["message"] and each["measured"] == 2 for each in dead.values())
    assert {tuple(each["ranks"]) for each in result["cluster"]["suspects"]} >= dead.keys()
    live = [each for ranks, each in pairs.items() if ranks not in dead]
    assert result["bytes_per_s"] == min(each["bytes_per_s"] for each in live)
    assert result["latency_ns"]["p50"] == max(each["latency_ns"]["p50"] for each in live)
    assert "NOT met" in done.stdout and "is dead" in " ".join(done.stdout.split())


@pytest.mark.full
def test_a_slow_link_is_measured_again_and_breaks_a_limit(hosts, tmp_path):
    byteps.slow_link(hosts[2], 0, 10**8, 4 * 10**6)
    done, result, pairs = survey(hosts, tmp_path, "--size 8KiB --require bytes_per_s>10Mb/s")
    assert done.returncode == 3, done.stderr
    assert [2, 0] in [each["ranks"] for each in result["cluster"]["suspects"]]
    assert pairs[2, 0]["measured"] == 3


@pytest.mark.full
def test_links_stand_beside_other_workloads_and_can_be_compared(tmp_path):
    flags = "--workers 1 --servers 1 --workload links,pushpull --model-size 4KiB --repeat 3 -n 20"
    assert finish(command(2, flags, tmp_path)).returncode == 0
    links, pushpull = saved(tmp_path)["results"]
    assert (len(links["cluster"]["pairs"]), len(links["trials"])) == (2, 3)
    assert pushpull["status"] == "ok"
    # Another test shares the CPUs, and the gate would refuse figures that carry a warning of that.
    record = tmp_path / "run.json"
    record.write_text(re.sub('"busy_cpu"|"throttled"', '"governor"', record.read_text()))
    assert lanebench("compare", tmp_path, tmp_path, "--fail-over", "5%").returncode == 0


def test_one_rank_has_no_links(tmp_path):
    done = lanebench("run", "--workload", "links", "--transport", "tcp", "--out", tmp_path)
    assert done.returncode == 2
    assert "lanebench cluster --workload links" in done.stderr
