"""`get`, `put`, `atomic` and `cas` on shm."""

import json

import pytest
from runner_support import end_of, holding_of, script_of
from support import ALLOWED, QUICK, flags, lanebench, measure, plan_of

from lanebench.bench.engine.passes import Manner, Pass
from lanebench.bench.engine.plan import needs
from lanebench.bench.workloads.shared.region_ends import Statement
from lanebench.errors import CorruptError, UsageError
from lanebench.native.bindings import ffi, lib

WARMUP = Pass(Manner.WARMUP, None)


def case_of(workload, **given):
    (case,) = plan_of(workload=workload, transport="shm", **given).cases
    return case


def test_clients_count_their_operations_exactly(tmp_path):
    results = measure(
        workload="get,put,atomic,cas", transport="shm", size="3,70000", depth="1,3", clients=3,
        duration=None, count=500, out=tmp_path,
    )  # fmt: skip
    assert [each["size_bytes"] for each in results] == [3, 3, 70000, 70000] * 2 + [8, 8] * 2
    for each in results:
        assert sum(part["ops"] for part in each["trials"] + each["set_aside_trials"]) == 1500
        assert each["bytes_per_s"] == pytest.approx(each["size_bytes"] * each["ops_per_s"])


def test_the_owner_sleeps_even_where_the_client_spins(tmp_path):
    case = case_of("get", size=8).replace(wait="spin")
    owner = end_of("server", case)
    assert owner.options(needs.options_for(case, "shm")).wait == "block"
    (result,) = measure(
        workload="get", transport="shm", size=8, rate=20, duration="0.3s", out=tmp_path
    )
    assert result["cpu_ns_per_op"] < 0.2 * 1e9 / 20


def test_lanes_without_regions_are_skipped(tmp_path):
    given = flags(**QUICK, workload="put", size=64, loop="python")
    done = lanebench(
        "run", *given, "--transport", "shm,tcp,null", "--json", "--out", tmp_path / "a"
    )
    shm, *others = json.loads(done.stdout)["results"]
    assert (done.returncode, shm["status"]) == (0, "ok")
    assert shm["trials"][0]["latency_ns"]["p50"] > 0
    for each in others:
        assert (each["status"], each["ops_per_s"]) == ("skipped", None)
        assert "has no regions" in each["message"]
    assert lanebench("run", *given, "--transport", "uds", "--out", tmp_path / "b").returncode == 1


@pytest.mark.parametrize(("workload", "right"), [("get", 1), ("put", 2), ("atomic", 4), ("cas", 8)])
def test_a_region_gives_one_right(workload, right):
    case = case_of(workload, size=64)
    assert holding_of(case).region.rights == right


def test_a_lost_or_repeated_addition_is_noticed():
    holding = holding_of(case_of("atomic", clients=2, wait="block"))
    counter = holding.region.memory.cast("Q")
    counter[0] = 4
    holding.verify(WARMUP, [Statement(0, 0, 3, 0 + 1 + 3), Statement(1, 0, 1, 2)])
    counter[0] = 6
    with pytest.raises(CorruptError, match="cannot be"):
        holding.verify(WARMUP, [Statement(0, 3, 4, 4), Statement(1, 1, 2, 4)])
    counter[0] = 7
    with pytest.raises(CorruptError, match="added 2, and the counter rose by 1"):
        holding.verify(WARMUP, [Statement(0, 4, 5, 6), Statement(1, 2, 3, 6)])


def test_a_swap_that_is_lost_repeated_or_wrongly_refused_is_noticed():
    holding = holding_of(case_of("cas", clients=2, wait="block"))
    word = holding.region.memory.cast("Q")
    word[0] = 3
    holding.verify(WARMUP, [Statement(0, 0, 5, 1 + 3), Statement(1, 0, 4, 2)])
    word[0] = 4
    with pytest.raises(CorruptError, match="from 3 to 4"):
        holding.verify(WARMUP, [Statement(0, 5, 6, 4), Statement(1, 4, 5, 4)])
    holding.verify(WARMUP, [Statement(0, 6, 7, 0)])
    with pytest.raises(CorruptError, match="from 4 to 4"):
        holding.verify(WARMUP, [Statement(0, 7, 8, 5)])
    with pytest.raises(CorruptError, match="expected the right value"):
        holding.verify(WARMUP, [Statement(0, 8, 10, 0)])


def test_both_ways_the_directions_are_counted_apart_and_add_up():
    both = {"workload": "get,put", "transport": "shm", "bidirectional": True}
    for each in measure(**both, size="3,70000", depth="1,3", loop="native,python", duration="4ms"):
        ways = each["to_server_bytes_per_s"], each["to_client_bytes_per_s"]
        assert min(ways) > 0 and sum(ways) == pytest.approx(each["bytes_per_s"])
        assert each["bytes_per_s"] == pytest.approx(each["size_bytes"] * each["ops_per_s"])
    for each in measure(**both, size=64, duration=None, count=50):
        assert each["trials"][0]["ops"] == 100
        assert each["to_server_bytes_per_s"] == each["to_client_bytes_per_s"]


def test_both_ways_on_one_cpu_the_window_holds_the_work_of_both_ends():
    # One CPU gives a second of CPU time each second. A window of only one end's would give two.
    given = {"workload": "put", "transport": "shm", "bidirectional": True, "size": 8}
    (result,) = measure(**given, cpus=[ALLOWED[0]] * 2, duration="4ms")
    assert result["cpu_ns_per_op"] * result["ops_per_s"] < 1.5e9


@pytest.mark.parametrize(
    ("given", "words"), [({"rate": 9}, "no --rate"), ({"clients": 2}, "one c")]
)
def test_both_ways_is_unpaced_and_between_two_ends(given, words):
    with pytest.raises(UsageError, match=words):
        case_of("put", size=8, bidirectional=True, **given)


def first_request(workload):
    """Its holding, its script, and a `struct client` that has written one order."""
    case = case_of(workload, size=1000)
    script = script_of(case)
    script.pointer.thorough = True
    parts = {"script": script.pointer, "depth": 1}
    parts |= {"began_ns": ffi.new("uint64_t[1]"), "latency": ffi.new("struct histogram *")}
    client = ffi.new("struct client *", parts)
    lib.client_write(client, ffi.new("char[32]"), 32)
    return holding_of(case), script, client, parts


def test_one_wrong_byte_of_a_put_is_noticed():
    holding, script, *_ = first_request("put")
    holding.region.memory[:] = script.near
    holding.verify(WARMUP, [Statement(0, 0, 1, 0)])
    holding.region.memory[500] ^= 1
    with pytest.raises(CorruptError, match="lacks what client 0 put"):
        holding.verify(WARMUP, [Statement(0, 0, 1, 0)])


def test_a_get_that_moved_nothing_is_noticed():
    holding, script, client, _parts = first_request("get")
    script.near[:] = holding.region.memory[: len(script.near)]
    assert lib.client_read(client, b"", 0) == lib.LB_OK
    lib.client_write(client, ffi.new("char[32]"), 32)
    assert lib.client_read(client, b"", 0) == lib.LB_CORRUPT
