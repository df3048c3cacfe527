"""Real runs. Where a test involves time, it asserts only what a loaded host cannot make false."""

import json
import os
from dataclasses import replace

import pytest
from support import ALLOWED, QUICK, codes, measure, two_cpus

import lanebench
from lanebench.bench import driver, record
from lanebench.bench.case import Case
from lanebench.errors import PeerLostError

LANES = "shm,uds,tcp"


@pytest.fixture(scope="module")
def every_kind(tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    measure(
        transport="shm,tcp,null",
        workload="pingpong,stream",
        size="0,70000",
        loop="native,python",
        out=out,
    )
    return record.load(out)["results"]


def test_a_result_has_every_setting_and_the_fixed_keys(every_kind):
    fixed = {
        "cpus",
        "placement",
        "status",
        "message",
        "warnings",
        "emulated",
        "latency_ns",
        "trials",
    }
    fixed |= {"ops_per_s", "bytes_per_s", "keys_per_s", "cpu_ns_per_op", "floor_ns", "retention"}
    assert len(every_kind) == 24
    for result in every_kind:
        assert result.keys() >= fixed | Case().to_json().keys()
        assert result["cpu_ns_per_op"] > 0 and result["wait"] == "block"


def test_a_rate_is_the_count_over_the_window(every_kind):
    for result in every_kind:
        (trial,) = result["trials"]
        assert result["ops_per_s"] == pytest.approx(trial["ops"] / trial["window_s"])
        assert result["bytes_per_s"] == pytest.approx(result["ops_per_s"] * result["size_bytes"])


def test_every_round_trip_is_in_the_histogram_and_a_stream_has_no_latency(every_kind):
    for result in every_kind:
        latency = result["latency_ns"]
        if result["workload"] == "stream":
            assert set(latency.values()) == {None}
        else:
            assert latency["mean"] == pytest.approx(1e9 / result["ops_per_s"])
            assert 0 < latency["p50"] <= latency["p99"] <= latency["p999"] <= latency["max"]


def test_stages_sum_to_the_stamped_mean_and_what_is_unseen_is_null_with_a_reason(every_kind):
    for result in every_kind:
        stages = result["stages_ns"]
        assert sum(filter(None, stages.values())) == pytest.approx(result["stamped_mean_ns"])
        assert min(stages["slot"], stages["sync"], stages["copy"]) > 0
        for name in ("wire", "serve", "codec"):
            assert stages[name] is None and result["stage_notes"][name]
        assert result["server_stages_ns"]["copy"] > 0


@pytest.mark.parametrize("loop", ["native", "python"])
@pytest.mark.parametrize("workload", ["pingpong", "stream"])
def test_a_count_is_exact_at_any_depth_and_in_place(workload, loop):
    settings = {"size": "5,1MiB", "depth": 7, "slots": 2, "payload": "copy,inplace", "count": 21}
    for result in measure(
        transport="shm,uds", workload=workload, loop=loop, duration=None, **settings
    ):
        assert result["trials"][0]["ops"] == 21
        assert (result["latency_ns"]["p99"] is None) == (workload == "stream")
        assert ("inplace" in codes(result)) == (result["payload"] == "inplace")


@pytest.mark.parametrize("loop", ["native", "python"])
@pytest.mark.parametrize("stage", ["slot", "sync", "copy"])
def test_an_injected_delay_lands_in_its_stage(stage, loop):
    settings = {"size": 64, "count": 4, "duration": None, "inject": f"{stage}=5ms"}
    for result in measure(transport=LANES, loop=loop, **settings):
        assert result["stages_ns"][stage] >= 5e6
        assert result["latency_ns"]["mean"] >= 5e6


def test_the_payload_is_really_copied():
    # No CPU copies 64 MiB in a quarter of a millisecond, and a round trip copies it four times.
    (result,) = measure(transport="shm", size="64MiB", count=1, duration=None)
    assert result["latency_ns"]["p50"] > 1e6 and result["stages_ns"]["copy"] > 1e6


def test_a_small_ring_with_a_slow_reader_shows_as_slot():
    # The reader's store takes far longer over a batch than the client takes to write it in place.
    settings = {
        "store": "rocksdb",
        "rows": 5000,
        "batch": 5000,
        "payload": "inplace",
        "layer": "ps",
    }
    (result,) = measure(
        workload="update", transport="shm", slots=1, depth=64, count=30, duration=None, **settings
    )
    assert result["stages_ns"]["slot"] > 0.5 * result["server_stages_ns"]["serve"]


@pytest.mark.parametrize("loop", ["native", "python"])
def test_a_paced_request_is_timed_from_when_it_was_due(loop):
    # All 20 are due within 20 µs, and each takes 2 ms, so the last has waited for 40.
    settings = {"size": 8, "rate": "1M", "count": 20, "duration": None, "inject": "sync=2ms"}
    (result,) = measure(transport="shm", loop=loop, **settings)
    assert result["latency_ns"]["max"] >= 39e6
    assert "rate_not_reached" in codes(result)


@pytest.mark.parametrize("loop", ["native", "python"])
def test_rate_and_think_time_hold_the_client_back(loop):
    common = {"transport": "shm,tcp,null", "loop": loop, "size": 8, "count": 11, "duration": None}
    for result in measure(workload="pingpong,stream", rate=500, **common):
        assert result["trials"][0]["window_s"] >= 0.022 and result["latency_ns"]["p50"] > 0
        assert "few_samples" in codes(result)
    for result in measure(think_time="2ms", **common):
        assert result["trials"][0]["window_s"] >= 0.02


@pytest.mark.parametrize("loop", ["native", "python"])
def test_many_clients_and_threads(loop):
    settings = {"clients": 3, "server_threads": "1,2", "count": 50, "duration": None, "size": 100}
    for result in measure(transport="shm,tcp", workload="pingpong,stream", loop=loop, **settings):
        assert result["trials"][0]["ops"] == 150


@two_cpus
def test_the_pin_is_read_back_and_every_wait_works():
    pair = [ALLOWED[-1], ALLOWED[0]]
    results = measure(transport=LANES, size=8, cpus=pair, wait="spin,adaptive")
    assert [result["cpus"] for result in results] == [pair] * 6
    assert all(len(result["trials"][0]["floors_ns"]) == 2 for result in results)


@pytest.fixture
def floors(monkeypatch):
    """Real trials, whose floors are the next pair in this list. It also keeps their order."""
    real, planned, order = driver.run_trial, [], []

    def run_trial(case, *rest):
        order.append(case.transport)
        return replace(real(case, *rest), floors_ns=planned.pop(0) if planned else [100, 100])

    monkeypatch.setattr(driver, "run_trial", run_trial)
    return planned, order


def test_trials_are_interleaved_and_give_an_interval(floors):
    results = measure(transport="shm,uds", size=8, repeat=3)
    assert floors[1] == ["shm", "uds"] * 3
    for result in results:
        low, high = result["ci95"]["ops_per_s"]
        assert (
            low
            <= result["ops_per_s"]
            == sorted(t["ops_per_s"] for t in result["trials"])[1]
            <= high
        )
        assert not codes(result) & {"floor_moved", "floors_differ"}


def test_a_trial_whose_floor_moved_is_run_again_but_not_for_ever(floors):
    floors[0].extend([[100, 700], [700, 100], [700, 700]])
    (result,) = measure(transport="shm", size=8, repeat=2)
    assert [trial["floors_ns"] for trial in result["set_aside_trials"]] == [[100, 700]]
    assert [trial["floor_moved"] for trial in result["trials"]] == [True, False]
    assert codes(result) >= {"floor_moved", "floors_differ"}


def test_a_failed_lane_has_no_figures_and_stops_no_other(monkeypatch):
    real, tried = driver.run_trial, []

    def run_trial(case, *rest):
        tried.append(case.transport)
        if tried.count("uds") == 2 and case.transport == "uds":
            raise PeerLostError("gone.")
        return replace(real(case, *rest), floors_ns=[None, None])

    monkeypatch.setattr(driver, "run_trial", run_trial)
    failed, fine = lanebench.run(**QUICK | {"transport": "uds,shm", "size": 8, "repeat": 3})[
        "results"
    ]
    assert (failed["status"], failed["message"], failed["trials"]) == ("peer_lost", "gone.", [])
    assert failed["ops_per_s"] is None and set(failed["latency_ns"].values()) == {None}
    assert (tried.count("uds"), len(fine["trials"])) == (2, 3)


def test_the_function_writes_nothing_unless_asked_and_returns_strict_json(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    descriptors = len(os.listdir("/proc/self/fd"))  # noqa: PTH208
    made = lanebench.run(transport=["shm"], size=["4KiB"], goal="why", **QUICK)
    assert json.loads(json.dumps(made, allow_nan=False)) == made
    assert (made["schema"], made["goal"], made["complete"]) == (1, "why", True)
    assert not list(tmp_path.iterdir())
    assert len(os.listdir("/proc/self/fd")) <= descriptors  # noqa: PTH208
    with pytest.raises(ValueError, match="Did you mean transport"):
        lanebench.run(transprot="shm")


@pytest.mark.full
def test_a_billion_verified_messages_in_flat_memory():
    common = {"transport": "shm", "workload": "stream", "size": 64, "duration": None, "wait": None}
    (short,), (long,) = measure(count="1M", **common), measure(count="1G", **common)
    assert long["trials"][0]["ops"] == 10**9
    for end in ("client", "server"):
        assert long["peak_rss_bytes"][end] < short["peak_rss_bytes"][end] + 2**20 < 200 * 2**20
