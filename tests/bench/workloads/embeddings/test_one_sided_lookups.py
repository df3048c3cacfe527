"""`--access rpc,one-sided`."""

import made_records as made
import pytest
from runner_support import holding_of, script_of
from support import measure, plan_of

from lanebench.bench.engine.analysis import findings, matching
from lanebench.bench.engine.passes import Manner, Pass
from lanebench.native.bindings import ffi, lib

BOTH = {"access": "rpc,one-sided", "rows": 3000}


def test_both_ways_are_measured_against_one_store(tmp_path):
    results = measure(**BOTH, transport="shm", value_size=100, batch=37, depth=3, out=tmp_path)
    assert [each["access"] for each in results] == [None, "rpc", "one-sided"]
    for each in results[1:]:
        assert each["keys_per_s"] == pytest.approx(37 * each["ops_per_s"])
        assert each["retention"] == pytest.approx(each["keys_per_s"] / results[0]["keys_per_s"])
    assert results[2]["stages_ns"]["serve"] == 0
    assert results[2]["store_facts"]["table_bytes"] == 300_000


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"transport": "tcp"}, "tcp has no regions"),
        ({"store": "hash"}, "row of the hash store"),
        ({"pooling": 4}, "in no bags"),
    ],
)
def test_what_cannot_be_read_directly_is_skipped(given, cause):
    plan = plan_of(**BOTH | {"transport": "shm", "layer": "ps"} | given)
    ((case, error),) = plan.obstacles.items()
    assert (len(plan.cases), case.values["access"], error.status) == (2, "one-sided", "skipped")
    assert cause in str(error)


def test_a_row_that_was_not_read_again_is_noticed():
    (case,) = plan_of(access="one-sided", transport="shm", layer="ps", rows=1, batch=1).cases
    script, region = script_of(case), holding_of(case).region
    parts = {"script": script.pointer, "depth": 1}
    parts |= {"began_ns": ffi.new("uint64_t[1]"), "latency": ffi.new("struct histogram *")}
    script.begin(Pass(Manner.HEADLINE, None), client := ffi.new("struct client *", parts))
    script.near[:] = region.memory
    assert region.rights == lib.REGION_GET
    assert [lib.client_read(client, b"", 0) for _ in range(2)] == [lib.LB_OK, lib.LB_CORRUPT]


def lookup(time_ns, **keys):
    return made.result(time_ns, **made.LOOKUP | {"layer": "ps-network"} | keys)


def test_the_finding_says_where_each_wins():
    one_sided_ns = {1: 2000, 16: 4000, 512: 12000}
    results = [lookup(4000, transport="tcp", access="rpc", batch=1)]
    for batch, time_ns in one_sided_ns.items():
        case = {"transport": "rdma", "batch": batch, "size_bytes": 512 * batch}
        results += [lookup(4000, **case, access="rpc", verb="write")]
        results += [lookup(9000, **case, access="rpc", verb="read")]
        results += [lookup(time_ns, **case, access="one-sided")]
    (finding,) = findings.findings(made.record(results), ("access",))
    assert finding.text.endswith(
        "on rdma, one-sided beats rpc at 512 B × 1 keys (2 ×), and rpc beats one-sided at "
        "512 B × 512 keys (3 ×), and the two cannot be told apart at 512 B × 16 keys."
    )


def test_rpc_matches_a_record_from_before_the_flag():
    new = made.record([lookup(1, access="one-sided"), lookup(1, access="rpc")])
    pairs, _, only_new = matching.match([made.record([lookup(1)])], [new])
    assert (pairs[0][1], only_new) == (new.results[1:], [new.results[:1]])
