import numpy as np
import pytest
from support import QUICK, codes, flags, lanebench, measure, plan_of, saved

from lanebench.bench.engine.case import Case
from lanebench.bench.workloads.replay.batches import batch_edges
from lanebench.bench.workloads.shared.traces.schedule import Schedule
from lanebench.errors import UsageError

CAPTURED = "time_s,size_bytes,reply_bytes,server_time_s,connection\n"
#: One play of a trace of four messages.
ONCE = {"count": 4, "duration": None}


@pytest.mark.parametrize(
    ("threshold", "edges"), [(0, [0, 1, 2, 3, 4]), (10, [0, 2, 3, 4]), (999, [0, 4])]
)
def test_a_batch_leaves_when_it_is_full(threshold, edges):
    assert batch_edges(np.array([0, 4, 10, 50, 50], np.uint64), threshold).tolist() == edges


@pytest.mark.parametrize("loop", ["native", "python"])
def test_coalescing_delays_a_message_until_its_batch_leaves(tmp_path, loop):
    trace = tmp_path / "trace.csv"
    trace.write_text("size,time_ms\n100,0\n0,10\n70000,20\n3,50\n")
    results = measure(
        trace=trace, transport="shm,tcp", coalesce="off,1MiB", loop=loop, count=4, duration=None
    )
    for result in results:
        (trial,) = result["trials"]
        assert (trial["ops"], result["trace_file"]["messages"]) == (4, 4)
        assert trial["bytes_per_s"] * trial["window_s"] == pytest.approx(70103)
        if result["coalesce_bytes"]:
            assert result["latency_ns"]["max"] >= 50e6 and result["latency_ns"]["mean"] >= 30e6


def test_a_trace_without_times_repeats_and_a_long_one_says_that_it_is_cut(tmp_path):
    (tmp_path / "sizes").write_text("8\n9\n")
    (result,) = measure(trace=tmp_path / "sizes", transport="shm", count=10, duration=None)
    assert result["trials"][0]["ops"] == 10
    (tmp_path / "long.csv").write_text("size,time_s\n8,0\n8,500\n")
    (result,) = measure(trace=tmp_path / "long.csv", transport="shm")
    assert "trace_cut" in codes(result)


def test_every_lane_plays_the_whole_trace_however_short_the_duration(tmp_path):
    (tmp_path / "sizes").write_text("8\n" * 999 + "100000\n")
    for result in measure(trace=tmp_path / "sizes", transport="shm,tcp", duration="1us"):
        assert result["trials"][0]["ops"] == 1000
        assert result["bytes_per_s"] / result["ops_per_s"] == pytest.approx(107.992)


def test_a_long_sparse_trace_is_measured_on_all_of_its_messages(tmp_path):
    (tmp_path / "t.csv").write_text("time_s,size\n" + "".join(f"{n * 30},8\n" for n in range(150)))
    (result,) = measure(trace=tmp_path / "t.csv", transport="uds", duration="1ms")
    assert result["samples"] == 150 and "few_samples" not in codes(result)


def test_speed_scales_the_times(tmp_path):
    (tmp_path / "t.csv").write_text("time_s,size\n0,8\n100,8\n")
    results = measure(
        trace=tmp_path / "t.csv", transport="uds", coalesce="1KiB", speed="10000,1", duration="1ms"
    )
    # The first message waits for the second, by the trace's clock.
    waits_s = {each["speed"]: each["latency_ns"]["max"] / 1e9 for each in results}
    assert 0.01 <= waits_s[10000] < 60 and waits_s[1] >= 100


@pytest.mark.parametrize(
    ("speed", "gap_us", "size", "repeat", "timed", "pause_ns"),
    [
        (None, 100, 8, 30_000, 20_001, 0),
        (2, 100, 8, 30_000, 30_000, 0),
        (None, 10**6, 8, 30_000, 2001, 10**6),
        (None, 0, 3_996_000, 250, 2000, 0),
        (None, 0, 10**8, 100, 100, 0),
    ],
)
def test_how_much_is_played(speed, gap_us, size, repeat, timed, pause_ns):
    times_ns = np.arange(30_000, dtype=np.uint64) * np.uint64(gap_us * 1000)
    schedule = Schedule.unpack(Schedule.pack(np.full_like(times_ns, size), times_ns, least=100))
    timing = schedule.timed(case := Case({"speed": speed}))
    assert schedule.repeat(case) == repeat
    assert (len(timing.times_ns), timing.longest_pause_ns) == (timed, pause_ns)
    assert bool(schedule.warnings(case, "messages")) == (timed < 30_000)


@pytest.mark.parametrize("loop", ["native", "python"])
def test_replies_and_server_times_come_from_the_trace(tmp_path, loop):
    rows = "size,reply_bytes,server_time_us\n0,200000,300\n70000,0,0\n24,24,900\n5,9,0\n"
    (tmp_path / "t.csv").write_text(rows)
    results = measure(
        trace=tmp_path / "t.csv", transport="shm,tcp", coalesce="off,1MiB", loop=loop, **ONCE
    )
    for result in results:
        (trial,) = result["trials"]
        assert trial["bytes_per_s"] * trial["window_s"] == pytest.approx(200_033)
        assert result["trace_file"]["reply_bytes"] == 200_033
        assert result["stages_ns"]["serve"] == pytest.approx(300_000)
        assert trial["window_s"] >= 0.0012


def test_a_captured_program_waits_for_each_reply_unless_it_is_given_a_speed(tmp_path):
    rows = "0,45,5,0.002,1\n" * 49 + "0.000001,45,5,0.002,1\n"
    (path := tmp_path / "t.csv").write_text(CAPTURED + rows)
    (closed,), (paced,) = (measure(trace=path, transport="uds", speed=it) for it in (None, 1))
    assert (closed["depth"], closed["send_lag_ns"], closed["stages_ns"]["queue"]) == (1, 0, 0)
    assert closed["latency_ns"]["p50"] >= 1.9e6 and paced["latency_ns"]["p50"] >= 45e6


@pytest.mark.full
def test_rate_max_finds_how_much_faster_a_trace_could_be_played(tmp_path):
    rows = "".join(f"{n}.0,45,5,0.0002,1\n" for n in range(100))
    (path := tmp_path / "t.csv").write_text(CAPTURED + rows)
    (result,) = measure(trace=path, transport="uds", rate="max", require="p99<10s")
    assert result["capacity"]["knob"] == "speed"
    assert result["capacity"]["unit_per_s"] == pytest.approx(100 / 99)
    # The server's time allows no more than 5,000 a second, and a busy host may hold none.
    assert (result["capacity_per_s"] or 0) < 5500 and result["samples"] % 100 == 0


def test_flags_stand_in_for_the_columns_that_a_trace_lacks(tmp_path):
    (path := tmp_path / "t.csv").write_text("size\n8\n8\n8\n8\n")
    (result,) = measure(trace=path, transport="uds", reply_size="1KiB", server_time="80us", **ONCE)
    assert result["bytes_per_s"] / result["ops_per_s"] == pytest.approx(1024)
    assert result["stages_ns"]["serve"] == pytest.approx(80_000)


@pytest.mark.parametrize(
    ("text", "given", "said"),
    [
        ("size\n8\n", {"speed": 2}, "no times"),
        ("size\n8\n", {"rate": "max", "require": "p99<1s"}, "span no time"),
        ("time_s,size\n0,8\n1,8\n", {"rate": "max", "speed": 2}, "Leave one out"),
        ("size,reply_size\n8,1GiB\n", {}, "1 GiB, and the limit is 256 MiB"),
        ("prompt_tokens\n4000\n", {"bytes_per_unit": "128KiB"}, "Lower --bytes-per-unit"),
        ("size,server_time_s\n8,12\n", {}, "Raise --timeout"),
        ("size,reply_size\n8,8\n", {"reply_size": 9}, "--reply-column none"),
        ("time,size\n0,8\n", {"time_unit": 100}, "names no unit"),
    ],
)
def test_what_cannot_be_played_is_refused_in_the_plan(tmp_path, text, given, said):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(UsageError, match=said):
        plan_of(trace=tmp_path / "t.csv", **given)


def _late_burst(folder, quiet):
    """Small messages a millisecond apart, and then one that keeps the server for 0.3 s."""
    rows = [f"{n / 1000},64,0" for n in range(quiet)] + [f"{quiet / 1000},64,0.3"]
    (path := folder / "late.csv").write_text("\n".join(["time_s,size_bytes,server_time_s", *rows]))
    return path


def test_a_limit_is_judged_on_the_whole_trace(tmp_path):
    given = QUICK | {
        "trace": _late_burst(tmp_path, 2100),
        "transport": "uds",
        "out": tmp_path / "a",
    }
    done = lanebench("run", *flags(**given, require="max<290ms"))
    (result,) = saved(tmp_path / "a")["results"]
    assert done.returncode == 3 and result["samples"] == 2101 and result["latency_ns"]["max"] >= 3e8
    assert "whole trace" in result["stage_notes"]["copy"] and "trace_cut" not in codes(result)


def test_a_trace_that_is_too_long_to_judge_is_refused_with_the_time_and_the_ways_out(tmp_path):
    given = {"trace": _late_burst(tmp_path, 100_000), "transport": "uds", "require": "p99<1ms"}
    with pytest.raises(ValueError, match=r"(?s)about 101 s a trial.*--speed.*--count"):
        plan_of(**given)
    for way_out in ({"count": 1000}, {"speed": 10}, {"repeat": 1}, {"max_time": "10min"}):
        assert plan_of(**given | way_out).cases
