"""Real runs. Where a test involves time, it asserts only what a loaded host cannot make false."""

import json
import os

import pytest
from support import ALLOWED, QUICK, ROOT, codes, measure, saved, two_cpus

import lanebench
from lanebench.bench.engine import driver
from lanebench.bench.engine.passes import Manner
from lanebench.bench.engine.run import trial
from lanebench.errors import OutOfMemoryError, PeerLostError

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
    return saved(out)["results"]


def test_a_result_has_every_key_that_a_released_one_had(every_kind):
    released = json.loads((ROOT / "tests/released/0.1.0/run/run.json").read_text())["results"][0]
    assert len(every_kind) == 24
    for result in every_kind:
        assert result.keys() >= released.keys() and result["ci95"].keys() >= released["ci95"].keys()
        assert result["trials"][0].keys() >= released["trials"][0].keys()
        assert result["cpu_ns_per_op"] > 0 and result["copy_floor_ns"] > 0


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


def test_what_is_unseen_is_null_with_a_reason(every_kind):
    for result in every_kind:
        unseen = {name for name, time_ns in result["stages_ns"].items() if time_ns is None}
        queue = ["queue"] * (result["workload"] == "stream")
        assert unseen == {"wire", "serve", "codec", "device", *queue}
        assert unseen <= result["stage_notes"].keys()
        assert bool(result["savings"]) == (result["transport"] != "tcp")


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
def test_an_injected_delay_lands_in_its_stage_and_in_no_other(stage, loop):
    # Stages are differences of medians of three, so only stalls of 50 ms in two trials could pass
    # for half of the delay.
    settings = {"size": 64, "count": 1, "duration": None, "repeat": 3, "inject": f"{stage}=100ms"}
    for result in measure(transport="shm,tcp", loop=loop, cpus=[ALLOWED[0]] * 2, **settings):
        assert [name for name, it in result["stages_ns"].items() if (it or 0) > 50e6] == [stage]
        assert result["latency_ns"]["mean"] >= 100e6


def test_the_payload_is_really_copied():
    # No CPU copies 64 MiB in a quarter of a millisecond, and a round trip copies it four times.
    (result,) = measure(transport="shm", size="64MiB", count=1, duration=None)
    assert result["latency_ns"]["p50"] > 1e6 and result["copy_floor_ns"] > 2.5e5


def test_waiting_behind_other_requests_is_queue():
    # With 16 in flight and 2 ms of work for each, a request waits for 15 others.
    settings = {"size": 8, "depth": 16, "count": 64, "duration": None, "inject": "sync=2ms"}
    (result,) = measure(transport="shm", **settings)
    assert result["stages_ns"]["queue"] > 20e6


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
    # Each block is probed twice, so even a loaded host lets some probe through.
    floors_ns = [each["floor_ns"] for each in results if each["floor_ns"]]
    assert floors_ns and all(1 < floor_ns < 1e8 for floor_ns in floors_ns)


@pytest.fixture
def played(monkeypatch):
    """The trials that ran, with every probe of the floor made steady."""
    real, trials = trial.Trial.run, []

    def run(this, *search):
        real(this, *search)
        trials.append(this.played)
        for block in (block for each in this.played for block in each.blocks):
            block.floors_ns[:] = [100] * len(block.floors_ns)

    monkeypatch.setattr(trial.Trial, "run", run)
    return trials


def test_cases_take_turns_in_the_same_fresh_processes(played, monkeypatch):
    real, order, processes = trial.Trial._play, [], set()

    def play(this, each, plan, number):
        order.append((each.case.transport, plan.manner))
        processes.update(it.child.pid for it in this._launcher._processes)
        real(this, each, plan, number)

    monkeypatch.setattr(trial.Trial, "_play", play)
    results = measure(transport=LANES, size=8, repeat=3, duration="200ms")
    assert len(processes) == 2 * 3
    lanes = [lane for lane, manner in order if manner is Manner.HEADLINE]
    assert len({tuple(lanes[n : n + 3]) for n in range(0, len(lanes), 3)}) > 1
    for result in results:
        rates = sorted(each["ops_per_s"] for each in result["trials"])
        low, high = result["ci95"]["ops_per_s"]
        assert low <= result["ops_per_s"] == rates[1] <= high and result["ci95"]["p99_ns"]
        assert [each["number"] for each in result["trials"]] == [0, 1, 2]
        assert all(each["window_s"] >= 0.2 for each in result["trials"])
        assert (result["stopped_by"], result["repeat"]) == ("repeat", 3)


def test_a_run_stops_when_it_knows_or_when_its_time_is_up(played, monkeypatch):
    unlimited = {"transport": "null", "size": 8, "repeat": None, "duration": "1ms"}
    monkeypatch.setattr(
        "lanebench.bench.engine.record.stats.interval", lambda _, it, *grain: (it, it * 1.02)
    )
    (result,) = measure(**unlimited, precision="2%", max_time="1h")
    assert (result["stopped_by"], result["repeat"], len(result["trials"])) == ("precision", 5, 5)
    (result,) = measure(**unlimited, precision="0.5%", max_time="1ms")
    assert (result["stopped_by"], len(result["trials"])) == ("max-time", 1)
    monkeypatch.setattr(driver, "USUAL_MAX_TIME_S", 0.001)
    (result,) = measure(**unlimited, precision="0.5%")
    assert (result["stopped_by"], len(result["trials"])) == ("max-time", 5)


def test_a_failed_lane_has_no_figures_and_stops_no_other(played, monkeypatch):
    real = trial.Trial._call

    def call(this, each, *rest):
        if each.case.transport == "uds" and played and each.blocks:
            raise PeerLostError("gone.")
        return real(this, each, *rest)

    monkeypatch.setattr(trial.Trial, "_call", call)
    settings = QUICK | {"transport": "uds,shm", "size": 8, "repeat": 3}
    failed, fine = lanebench.run(**settings)["results"]
    assert (failed["status"], failed["message"], failed["trials"]) == ("peer_lost", "gone.", [])
    assert failed["ops_per_s"] is None and set(failed["latency_ns"].values()) == {None}
    assert len(fine["trials"]) == 3


def test_a_case_that_has_no_room_beside_others_waits_for_its_own_batch(played, monkeypatch):
    real = trial.Trial._open

    def open_at_most_three(this, each):
        if each.key == 3:
            raise OutOfMemoryError("full.")
        real(this, each)

    monkeypatch.setattr(trial.Trial, "_open", open_at_most_three)
    measure(transport="shm,uds", size="8,16,32")
    assert [[each.case.size_bytes for each in it] for it in played] == [[8, 8], [16, 16], [32, 32]]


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
