"""A pingpong that is a service: replies of their own, server time, and Poisson arrivals."""

import itertools
import statistics

import pytest
from runner_support import end_of, script_of
from support import TOKEN, measure, plan_of, serving

from lanebench.bench.engine.passes import Manner, Pass
from lanebench.bench.engine.run.histogram import Recorder
from lanebench.bench.workloads.shared.service import SERVER_TIME
from lanebench.errors import UsageError
from lanebench.native.bindings import ffi, lib

SERVICE = {"size": "2KiB", "reply_size": "200KiB", "server_time": "50us"}
COUNTED = {"duration": None, "count": 20}


def check_service(results):
    for each in results:
        assert each["stages_ns"]["serve"] == 50_000 and "serve" not in each["stage_notes"]
        assert each["server_stages_ns"]["serve"] >= 50_000
        assert each["percentiles_ns"][0][1] > 49_500
        assert each["bytes_per_s"] == pytest.approx(each["ops_per_s"] * 200 * 1024)


def test_every_lane_and_loop_does_the_work_and_sends_the_reply():
    ways = {"loop": "native,python", "payload": "copy,inplace", "transport": "shm,tcp,null"}
    check_service(measure(**SERVICE, **COUNTED, **ways, rate="5k", arrivals="poisson"))


def test_a_service_runs_between_nodes(monkeypatch):
    monkeypatch.setenv("LANEBENCH_TOKEN", TOKEN)
    with serving() as server:
        check_service(measure(**SERVICE, **COUNTED, transport="tcp", peer=server.address))


@pytest.mark.full
@pytest.mark.parametrize("transport", ["grpc", "brpc"])
def test_the_rpc_lanes_serve_too(transport):
    if error := plan_of(transport=f"shm,{transport}").obstacles:
        pytest.skip(str(*set(map(str, error.values()))))
    check_service(measure(**SERVICE, **COUNTED, transport=transport))
    check_service(measure(**SERVICE, **COUNTED, transport=transport, rate="2k"))


def test_either_direction_may_be_empty_odd_or_the_larger():
    sizes = {"size": "0,13,70001", "reply_size": "0,1,70001", "depth": 3}
    assert len(measure(transport="shm,uds", **sizes, duration=None, count=5)) == 18


def test_one_wrong_byte_in_a_request_or_in_its_reply_is_caught():
    (case,) = plan_of(transport="shm", size=100, reply_size=300).cases
    script, service = script_of(case), end_of("server", case).service
    began, latency = ffi.new("uint64_t[1]"), Recorder()
    client = ffi.new("struct client *", {"script": script.pointer, "began_ns": began, "depth": 1})
    server = ffi.new("struct server *", {"service": service.pointer})
    script.begin(Pass(Manner.WARMUP, None), client)
    client.latency, script.pointer.thorough, service.pointer.thorough = latency.pointer, True, True
    request, reply = ffi.new("char[100]"), ffi.new("char[300]")

    def flipped(message):
        changed = bytearray(ffi.buffer(message))
        changed[50] ^= 1
        return ffi.from_buffer(changed)

    lib.client_write(client, request, 100)
    assert lib.server_accept(server, ffi.new("struct session *"), flipped(request), 100)
    session = ffi.new("struct session *")
    assert not lib.server_accept(server, session, request, 100) and session.reply_size == 300
    assert not lib.server_answer(server, session, reply)
    assert lib.client_read(client, flipped(reply), 300) and lib.client_read(client, request, 100)
    assert not lib.client_read(client, reply, 300)


def test_waiting_behind_other_requests_is_queue():
    """Twenty requests come due at once, and the average one waits for nine and a half."""
    (result,) = measure(transport="shm", size=8, server_time="1ms", rate="1M", **COUNTED)
    assert result["stages_ns"]["serve"] == 1e6
    assert result["latency_ns"]["mean"] > 10.4e6 and result["stages_ns"]["queue"] > 2e6


def test_exponential_server_times_have_their_mean_and_their_tail():
    (result,) = measure(transport="null", size=8, server_time="exp:20us", duration=None, count=4000)
    assert result["stages_ns"]["serve"] == pytest.approx(20_000, rel=0.08)
    assert result["stages_ns"]["serve"] != 20_000 and result["latency_ns"]["p99"] > 75_000


def arrivals_ns(dice, count=20_000, gap_ns=1000):
    script, began = ffi.new("struct echo_script *"), ffi.new("uint64_t[1]")
    lib.echo_script_init(script, 8, 8)
    paced = {"gap_ns": gap_ns, "poisson": True, "dice": dice, "depth": 1, "began_ns": began}
    client = ffi.new("struct client *", paced | {"script": ffi.addressof(script, "script")})
    lib.client_begin(client, 1 << 62, count * gap_ns)
    client.stop_ns, due_ns = 1 << 62, []
    while lib.client_next(client) != lib.NEXT_OVER:
        due_ns.append(client.due_ns - client.start_ns)
        client.sent = client.done = client.sent + 1
    return due_ns


def test_poisson_arrivals_have_exponential_gaps_and_offer_the_rate_exactly():
    due_ns = arrivals_ns(1)
    gaps_ns = [after - before for before, after in itertools.pairwise(due_ns)]
    assert len(due_ns) == 20_000 and due_ns[-1] < 20_000 * 1000 and min(gaps_ns) >= 0
    assert statistics.fmean(gaps_ns) == pytest.approx(1000, rel=0.002)
    assert statistics.stdev(gaps_ns) == pytest.approx(1000, rel=0.04)
    assert statistics.median(gaps_ns) == pytest.approx(693, rel=0.04)
    assert abs(statistics.correlation(gaps_ns[1:], gaps_ns[:-1])) < 0.03
    assert arrivals_ns(1) == due_ns != arrivals_ns(2)


@pytest.mark.parametrize(
    ("settings", "depth", "slots"),
    [
        ({"rate": "5k", **SERVICE}, 256, 15),
        ({"rate": "5k", "arrivals": "poisson"}, 256, 256),
        ({"rate": "50", "server_time": "10ms"}, 8, 8),
        ({"rate": "5k", "depth": 1, **SERVICE}, 1, 2),
        ({"rate": "5k"}, 1, 2),
        (SERVICE, 1, 2),
    ],
)
def test_a_paced_service_is_an_open_loop_unless_a_depth_is_given(settings, depth, slots):
    cases = plan_of(**{"size": 64, "transport": "shm,tcp"} | settings).cases
    assert {(case.depth, case.slots) for case in cases} == {(depth, slots)}


def test_a_server_time_has_one_spelling():
    assert SERVER_TIME.read("0.05ms,50µs,EXP: 1500us,0,250ns,2s") == (
        *("50us", "exp:1.5ms", "0us", "0.25us", "2000ms"),
    )


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"server_time": "50"}, "Write 50us"),
        ({"server_time": "normal:50us"}, "exp:50us"),
        ({"server_time": "exp:"}, "as a time"),
        ({"server_time": "2h"}, "out of range"),
        ({"server_time": "exp:1s"}, "Raise --timeout"),
        ({"reply_size": "1GiB"}, "out of range"),
        ({"arrivals": "poison"}, "poisson"),
    ],
)
def test_bad_settings_are_refused_with_a_remedy(settings, words):
    with pytest.raises(UsageError, match=words):
        plan_of(transport="shm", **settings)


@pytest.mark.parametrize(
    "settings", [{"arrivals": "poisson"}, {"workload": "stream", "reply_size": 8}]
)
def test_a_flag_that_does_nothing_is_warned_of(settings):
    assert [code for code, _ in plan_of(transport="shm", **settings).warnings] == ["unused_setting"]
