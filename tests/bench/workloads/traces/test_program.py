"""A captured trace is played as its program. Times are bounded only from below, or by far."""

import numpy as np
import pytest
from support import TOKEN, codes, lanebench, measure, plan_of, saved, serving

from lanebench.bench.engine.record.reading import from_json
from lanebench.bench.inputs.traffic.csv_text import COLUMNS
from lanebench.bench.workloads.replay import answer, cues
from lanebench.bench.workloads.replay.result import PREDICTION, Prediction
from lanebench.bench.workloads.replay.workload import excerpts_of
from lanebench.errors import UsageError
from lanebench.native.bindings import ffi, lib

TCP = "tcp://127.0.0.1:6379"


def row(time_s, connection=1, server_s=30e-6, seen_at="wire", sizes=(100, 40), **more):
    cells = dict(
        zip(COLUMNS, (f"{time_s:.9f}", *sizes, f"{server_s:.9f}", connection), strict=False)
    )
    cells |= {"latency_s": f"{server_s:.9f}", "endpoint": TCP, "seen_at": seen_at} | more
    return ",".join(str(cells.get(name, "")) for name in COLUMNS)


def write(folder, rows, header=COLUMNS):
    (path := folder / "t.csv").write_text("\n".join([",".join(header), *rows, ""]))
    return str(path)


def excerpts(path, **given):
    plan = plan_of(trace=path, transport="tcp", **given)
    return excerpts_of(plan.cases[0], plan.input_of(plan.cases[0]))


def last_script(found):
    count = int(np.frombuffer(found.data, np.uint64, 1)[0])
    length = int(np.frombuffer(found.data, np.uint64, 1, 8 * count)[0])
    return np.frombuffer(found.data[-length * cues.CUE.itemsize :], cues.CUE)


@pytest.mark.parametrize(
    ("seen_at", "reply", "request_"),
    [
        ("wire", (1, 0), (0, 1)),
        ("server", (0, 0), (1, 1)),
        ("client", (1, 1), (0, 0)),
        ("both", (0, 0), (0, 0)),
    ],
)
def test_each_journey_is_taken_out_of_the_gap_that_held_it(tmp_path, seen_at, reply, request_):
    script = last_script(
        excerpts(write(tmp_path, [row(n * 1e-4, seen_at=seen_at) for n in (0, 1)]))
    )
    assert cues.CUE.itemsize == ffi.sizeof("struct cue")
    assert script["after"].tolist() == [lib.NO_CUE, 0, 1, 2]
    assert script["delay_ns"].tolist() == [0, 30_000, 70_000, 30_000]
    assert script[["forths", "backs"]].tolist() == [(0, 0), reply, request_, reply]


def test_a_pipelined_request_does_not_wait_for_the_reply_before_it(tmp_path):
    script = last_script(excerpts(write(tmp_path, [row(n * 1e-5) for n in range(3)])))
    assert script[["from_server", "after"]].tolist() == [
        *[(False, lib.NO_CUE), (False, 0), (False, 1)],
        *[(True, 0), (True, 1), (True, 2)],
    ]


def test_connections_that_follow_each_other_share_a_lane(tmp_path):
    rows = [row(n // 3 * 1e-3, connection=n) for n in range(30)]
    assert excerpts(write(tmp_path, rows)).lanes == 3
    crowd = excerpts(write(tmp_path, [row(0, connection=n) for n in range(300)]))
    assert (crowd.lanes, crowd.crowded) == (256, True)


def test_a_long_trace_is_sampled_all_over_and_played_whole_for_a_limit(tmp_path):
    path = write(tmp_path, [row(n * 1e-4, sizes=(1 + n, 40)) for n in range(20_000)])
    found = excerpts(path)
    assert 3900 < found.rows < 4100 and len(found.rounds) == 8
    assert last_script(found)["size"].max() > 18_000
    assert excerpts(path, require="p99<1s").rows == 20_000


def test_the_programs_own_transport_is_always_a_lane_and_every_lane_sleeps(tmp_path):
    def lanes(endpoint, **given):
        plan = plan_of(trace=write(tmp_path, [row(0, endpoint=endpoint)]), **given)
        return {(case.transport, case.wait) for case in plan.cases}

    assert lanes(TCP, transport="uds") == {("uds", "block"), ("tcp", "block")}
    assert lanes("unix:///s", transport="shm", wait="adaptive") == {
        ("shm", "adaptive"),
        ("uds", "block"),
    }


def test_pushes_alone_are_played_as_messages(tmp_path):
    rows = [row(n * 1e-3, sizes=(0, 500), server_time_s="", latency_s="") for n in range(9)]
    cases = plan_of(trace=write(tmp_path, rows), transport="uds").cases
    assert [(it.transport, it.wait, it.size_bytes) for it in cases] == [
        ("uds", "block", 500),
        ("tcp", "block", 500),
    ]


def test_every_kind_of_row_plays_on_every_lane(tmp_path):
    rows = [row(0, sizes=(0, 5), server_time_s="", latency_s="")]
    for n in range(1, 40):
        time_s, chunks = n * 2e-3, "1@0.001 300000@0.002 9@0.003"
        rows += [row(time_s, n % 2, 1e-3, sizes=(7, 300_010), chunks=chunks, latency_s=0.003)]
        rows += [row(time_s + 1e-5 * k, 2, 3e-3, sizes=(3, 2)) for k in range(1, 4)]
    rows += [row(0.1, 3, sizes=(9, 0), server_time_s="", latency_s="")]
    rows = [each.replace(",wire,", ",both,") for each in rows]  # so no journey is taken out
    results = measure(trace=write(tmp_path, rows), transport="shm,uds", repeat=1, duration="100ms")
    assert {each["transport"] for each in results} == {"shm", "uds", "tcp"}
    for result in results:
        prediction = result["prediction"]
        assert result["samples"] == 4 * 39 and "trace_cut" not in codes(result)
        assert result["latency_ns"]["p50"] > 1e6 and prediction["captured_ns"] >= 3e6
        assert prediction["is_own"] == (result["transport"] == "tcp")
        assert prediction["saving_ns"] == 0 or not prediction["is_own"]


def test_the_own_transport_takes_no_more_than_a_whole_request_did(tmp_path):
    """No socket is as quick as this trace says that its own was."""
    path = write(tmp_path, [row(n * 1e-4, server_s=1e-6, seen_at="both") for n in range(100)])
    for result in measure(trace=path, transport="shm", duration="10ms"):
        prediction = result["prediction"]
        assert prediction["captured_ns"] == pytest.approx(1000)
        assert prediction["transport_ns"] == pytest.approx(1000) or not prediction["is_own"]


def test_requests_that_were_in_service_together_are_so_again(tmp_path):
    """The trace is as 0.2.0 wrote them. One after another, most requests would take 5 s or more."""
    path = write(tmp_path, [f"0,100,200,0.25,{n}" for n in range(40)], COLUMNS[:5])
    (result,) = measure(trace=path, transport="tcp", repeat=1, duration="400ms")
    assert 0.24e9 < result["latency_ns"]["p50"] < 2.5e9 and result["prediction"] is None
    with pytest.raises(UsageError, match=r"40\.0 requests in service at once, and with --speed"):
        plan_of(trace=path, speed="2")
    assert plan_of(trace=path, speed="2", server_time_column="none").cases


def test_a_peer_plays_the_server_without_the_file(tmp_path, monkeypatch):
    monkeypatch.setenv("LANEBENCH_TOKEN", TOKEN)
    path = write(tmp_path, [row(n * 1e-4, n % 3) for n in range(300)])
    with serving() as server:
        (result,) = measure(trace=path, transport="tcp", peer=server.address, duration="30ms")
    assert result["samples"] >= 300 and result["prediction"]["is_own"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("program")
    path = write(folder, [row(n * 1e-4) for n in range(100)])
    flags = "--transport", "uds", "--repeat", "1", "--duration", "10ms", "--out", folder / "out"
    done = lanebench("run", "--trace", path, *flags)
    assert done.returncode == 0, done.stderr
    said = " ".join(done.stdout.split())
    assert "Your requests take" in said and "times the captured latency" in said
    assert "as fast" not in said
    return folder / "out"


@pytest.mark.parametrize(
    ("captured_ns", "saving_ns", "ci95", "said"),
    [
        (47e3, 5e3, (3e3, 7e3), "A Unix socket would save 5 µs (3 µs to 7 µs)."),
        (47e3, 5e3, (-1e3, 9e3), "No saving is certain yet"),
        (47e3, -1e3, None, "A Unix socket would cost 1 µs more. No saving is certain yet"),
        (6e6, 5e3, (3e3, 7e3), "more than 7 µs: the gain is too small to matter."),
        (47e3, -5e3, (-7e3, -3e3), "would save anything: the gain is too small to matter."),
    ],
)
def test_the_answer(folder, captured_ns, saving_ns, ci95, said):
    record = from_json(saved(folder))
    assert {"captured_ns", "saving_ns", "ci95"} <= saved(folder)["results"][0]["prediction"].keys()
    other, own = record.results
    PREDICTION.put(own, Prediction(captured_ns, 0, (0, 0), 14e3, True, TCP))
    PREDICTION.put(other, Prediction(captured_ns, saving_ns, ci95, 9e3, False, TCP))
    text = next(answer.lines(record)).text
    assert "of which the transport is 14 µs." in text and said in text
