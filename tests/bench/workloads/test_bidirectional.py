"""Streams that run both ways at once."""

import csv

import pytest
from rpc_support import require_lane
from support import QUICK, flags, lanebench, measure

from lanebench.native.bindings import ffi, lib

BOTH = {"workload": "stream", "bidirectional": True}


def parts(result):
    return result["trials"] + result["set_aside_trials"]


def test_each_direction_has_its_rate_on_every_lane_and_loop(tmp_path):
    results = measure(
        **BOTH, transport="shm,uds,tcp,null", size="8,3MiB", loop="native,python",
        duration="4ms", out=tmp_path,
    )  # fmt: skip
    assert len(results) == 16
    for each in results:
        ways = each["to_server_bytes_per_s"], each["to_client_bytes_per_s"]
        assert min(ways) > 0 and sum(ways) == pytest.approx(each["bytes_per_s"])
        assert each["bytes_per_s"] == pytest.approx(each["size_bytes"] * each["ops_per_s"])


def test_a_count_is_sent_each_way_by_each_client(tmp_path):
    results = measure(
        **BOTH, transport="shm,tcp", size="0,5000", loop="native,python", payload="copy,inplace",
        clients=3, server_threads=2, slots=2, duration=None, count=50, out=tmp_path,
    )  # fmt: skip
    for each in results:
        assert sum(part["ops"] for part in parts(each)) == 3 * 2 * 50
        assert each["to_server_bytes_per_s"] == each["to_client_bytes_per_s"]


def test_over_grpc(tmp_path):
    require_lane("grpc")
    given = {"rpc_mode": "stream,unary", "size": 1000, "slots": 8, "duration": "4ms"}
    results = measure(**BOTH, **given, transport="grpc", out=tmp_path)
    assert [each["to_client_bytes_per_s"] > 0 for each in results] == [True, True]


@pytest.mark.full
def test_over_brpc(tmp_path):
    require_lane("brpc")
    results = measure(**BOTH, transport="brpc", size="8,1MiB", loop="native,python", out=tmp_path)
    assert all(each["to_client_bytes_per_s"] > 0 for each in results)


def test_the_flag_chooses_the_stream_and_the_views_show_both_rates(tmp_path):
    given = [*flags(**QUICK, transport="uds", size=64, out=tmp_path), "--bidirectional"]
    done = lanebench("run", *given, "--require", "to_client_bytes_per_s>1B/s", "--details")
    assert done.returncode == 0, done.stderr
    assert all(words in done.stdout for words in ("both ways", "to server", "to client"))
    with (tmp_path / "summary.csv").open() as file:
        (row,) = csv.DictReader(file)
    assert float(row["to_server_bytes_per_s"]) > 0
    paced = lanebench("run", *given, "--rate", 100)
    assert paced.returncode == 2 and "no --rate" in paced.stderr


def test_an_end_does_not_take_its_own_message_or_a_repeat_for_the_next():
    leader, follower = ends = ffi.new("struct duplex[]", [{"size": 32, "leads": n} for n in (1, 0)])
    lib.duplex_write(ends, ffi.NULL, message := ffi.new("char[32]"), 32)
    assert lib.duplex_read(ffi.addressof(leader), message, 32) == lib.LB_CORRUPT
    assert lib.duplex_read(ffi.addressof(follower), message, 32) == lib.LB_OK
    assert lib.duplex_read(ffi.addressof(follower), message, 32) == lib.LB_CORRUPT
