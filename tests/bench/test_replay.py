import numpy as np
import pytest
from support import codes, measure

from lanebench.bench.workloads.replay import batch_edges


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
