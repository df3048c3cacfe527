import csv
import json

import pytest
from runner_support import end_of, holding_of
from support import QUICK, codes, flags, lanebench, measure, plan_of, saved, serving

from lanebench.bench.engine.passes import Manner, Pass
from lanebench.bench.workloads.kvcache.pools import Pool, private_pages
from lanebench.bench.workloads.shared.region_ends import Statement
from lanebench.errors import CorruptError, UsageError
from lanebench.native.bindings import ffi, lib

#: The time, tokens and blocks of each. The third has nothing new.
REQUESTS = [(0, 1030, [0, 1, 2]), (1, 600, [0, 3]), (1, 1024, [0, 1]), (4, 513, [0, 4])]
NEW_TOKENS = [1030, 88, 0, 1]
SMALL = {"workload": "kvcache", "pool_size": "1MiB", "count": 4, "duration": None}


@pytest.fixture
def trace(tmp_path):
    rows = (
        {"timestamp": time, "input_length": tokens, "output_length": 9, "hash_ids": ids}
        for time, tokens, ids in REQUESTS
    )
    (path := tmp_path / "t.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def check(result, token_bytes):
    (trial,), size = result["trials"], result["size_bytes"]
    assert result["kvcache"] == {
        "requests": 4,
        "tokens": 3167,
        "moved_tokens": 1119,
        "moved_bytes": 1119 * token_bytes,
        "transfers": sum(-(-tokens * token_bytes // size) for tokens in NEW_TOKENS),
    }
    assert trial["bytes_per_s"] * trial["window_s"] == pytest.approx(1119 * token_bytes)
    assert (trial["ops"], result["samples"]) == (4, 4)


@pytest.mark.parametrize("loop", ["native", "python"])
def test_a_request_larger_than_the_pool_arrives_in_odd_fragments(trace, loop):
    given = {"transport": "shm,tcp", "bytes_per_token": 2051, "fragment": 3001, "loop": loop}
    results = measure(trace=trace, coalesce="off,100KiB", **SMALL | given)
    assert [each["access"] for each in results] == ["one-sided", "rpc"] * 2
    for result in results:
        check(result, 2051)
        assert result["size_bytes"] in (3001, 35 * 3001)


def test_the_kernel_gathers_more_fragments_than_one_call_or_its_buffer_takes(trace):
    given = {"bytes_per_token": "16KiB", "fragment": 1000, "coalesce": "12MB", "pool_size": "24MB"}
    for result in measure(trace=trace, transport="uds,shm", access="rpc", **SMALL | given):
        check(result, 16384)


@pytest.mark.full
def test_two_clients_share_the_servers_pool(trace):
    given = {"bytes_per_token": 64, "fragment": "4KiB", "clients": 2, "transport": "shm,uds"}
    for result in measure(trace=trace, **SMALL | given):
        assert result["trials"][0]["ops"] == 8


def test_the_command_says_what_joining_gains_and_what_it_assumes(trace, tmp_path):
    given = {"bytes_per_token": 512, "fragment": "1KiB", "coalesce": "off,64KiB"}
    settings = QUICK | SMALL | given | {"trace": trace, "transport": "shm,uds"}
    done = lanebench("run", *flags(**settings), "--details", "--out", out := tmp_path / "run")
    text = " ".join(done.stdout.split())
    for lane in ("shm one-sided", "uds rpc"):
        assert f"{lane} with 1 KiB fragments joined to 64 KiB carries" in text
    assert "× the bytes a second" in text and "assumes no eviction" in text
    assert (
        "fits_in_cache" in codes(saved(out)["results"][0]) or not saved(out)["hosts"][0]["l3_bytes"]
    )
    with (out / "summary.csv").open() as file:
        assert {row["kvcache_moved_tokens"] for row in csv.DictReader(file)} == {"1119"}
    assert lanebench("report", out, "--output", tmp_path / "page.html").returncode == 0
    assert len(json.loads(lanebench("compare", out, out, "--json").stdout)["comparisons"]) == 4


@pytest.mark.full
def test_a_peer_and_the_rpc_lanes_need_no_trace(trace, monkeypatch):
    monkeypatch.setenv("LANEBENCH_TOKEN", "s3cret-token")
    given = SMALL | {"trace": trace, "bytes_per_token": 512, "coalesce": "128KiB"}
    with serving() as server:
        check(*measure(transport="tcp", peer=server.address, **given), 512)
    pytest.importorskip("grpc")
    check(*measure(transport="grpc", **given), 512)


def one_case(trace, **given):
    plan = plan_of(trace=trace, **SMALL | {"fragment": 256, "coalesce": 1024} | given)
    return plan.cases[0]


def test_fragments_land_scattered_and_a_wrong_one_is_noticed(trace):
    case = one_case(trace, transport="uds")
    service, pages = end_of("server", case).service, private_pages("client", 2**20)
    pool = Pool(case, private_pages("server", 2**20)).fields
    first = lib.mix(pool["salt"]) % pool["pages"]
    places = [(first + n * pool["step"]) % pool["pages"] * 256 for n in range(4)]
    message = b"".join(pages[place : place + 256] for place in places)

    def accepted(message):
        server = ffi.new("struct server *", {"service": service.pointer})
        session = ffi.new("struct session *")
        return not lib.server_accept(server, session, ffi.from_buffer(message), len(message))

    assert not lib.kv_has_landed(pool, 0, 1024)
    assert accepted(message) and lib.kv_has_landed(pool, 0, 1024)
    assert not accepted(message[256:512] + message[:256] + message[512:])
    service.pointer.thorough = True
    assert not accepted(message[:400] + bytes([message[400] ^ 1]) + message[401:])


def test_the_owner_notices_a_put_that_never_came(trace):
    case = one_case(trace, transport="shm")
    with pytest.raises(CorruptError, match="lacks fragments"):
        holding_of(case).verify(Pass(Manner.HEADLINE, None), [Statement(0, 0, 1, 1024)])


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"coalesce": "1MiB"}, "raise --pool-size"),
        ({"pool_size": "1024GiB"}, "Lower --pool-size"),
        ({"trace": None}, "--trace"),
    ],
)
def test_what_cannot_fit_is_refused_in_the_plan(trace, given, said):
    with pytest.raises(UsageError, match=said):
        plan_of(**SMALL | {"trace": trace, "transport": "shm"} | given)
