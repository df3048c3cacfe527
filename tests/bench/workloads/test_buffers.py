"""--buffers: every workload, by every route, between real processes."""

import importlib.util
import subprocess
import sys

import pytest
from device_support import DEVICES, gpu_count
from runner_support import need
from support import QUICK, flags, lanebench, measure, plan_of, saved

from lanebench.bench.workloads.shared.devices.plan import ROUTE
from lanebench.errors import UsageError

#: It is not a whole number of words, and it goes through pinned memory in several pieces.
LONG = 700_001
full = pytest.mark.full


@pytest.fixture
def trace(tmp_path):
    (path := tmp_path / "trace.csv").write_text("tokens\n" + "700\n0\n33\n" * 2)
    return {"trace": path, "bytes_per_token": 1000, "pool_size": "4MiB", "size_column": "tokens"}


def routes(**settings):
    plan, found = plan_of(**settings), {}
    for case in plan.cases:
        found.setdefault(case.transport, []).append(case not in plan.obstacles and case[ROUTE])
    return found


def test_each_lane_gets_the_routes_that_it_has():
    assert routes(buffers="cuda", size=64, transport="shm,tcp") == {
        "shm": ["host", "pinned", "device"],
        "tcp": ["host"],
    }
    offload = {"buffers": "cuda", "peer_buffers": "host", "size": 64, "transport": "shm"}
    assert routes(**offload) == routes(**offload, workload="put") == {"shm": ["host", "pinned"]}
    assert routes(workload="get", buffers="cuda", size=64, transport="shm,tcp") == {
        "shm": ["device"],
        "tcp": [False],
    }


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"buffers": "cpu", "route": "device", "transport": "tcp"}, "Use --route host"),
        ({"buffers": "cpu", "payload": "inplace"}, "--payload inplace"),
        ({"buffers": "cpu", "workload": "stream", "bidirectional": True}, "--bidirectional"),
    ],
)
def test_what_cannot_run_is_skipped_with_the_remedy(settings, message):
    plan = plan_of(**{"transport": "shm"} | settings)
    assert all(message in str(plan.obstacles[case]) for case in plan.cases)


def test_an_unknown_place_is_refused():
    with pytest.raises(UsageError, match="Use host, pinned, cpu, cuda or cuda:N"):
        plan_of(buffers="gpu")


def test_host_buffers_need_no_torch(tmp_path):
    (tmp_path / "torch.py").write_text("raise ImportError('it was imported')")
    settings = QUICK | {"buffers": "host,cpu", "transport": "uds", "size": 64}
    source = (
        "import os, sys, lanebench; os.environ['PYTHONPATH'] = sys.argv[1]\n"
        f"for it in lanebench.run(**{settings})['results']: print(it['loop'], it['status'])\n"
        "print('torch' in sys.modules)"
    )
    said = subprocess.check_output([sys.executable, "-c", source, tmp_path], text=True)
    assert said.split() == ["native", "ok", "python", "skipped", "False"]


@full
def test_an_absent_device_is_skipped_with_the_reason(tmp_path):
    need("torch")
    absent = "cuda:99" + ",pinned" * (not gpu_count())
    lanebench("run", *flags(**QUICK, buffers=absent, transport="uds", size=64, out=tmp_path))
    results = saved(tmp_path)["results"]
    assert [each["status"] for each in results] == ["skipped"] * len(absent.split(","))
    assert all("cannot use the device cuda" in each["message"] for each in results)


def assert_routes(results, expected):
    assert {each["path"] for each in results} == expected
    for each in results:
        assert each["ops_per_s"] > 0
        assert (each["stages_ns"]["device"] is None) == (each["route"] == "direct"), each["path"]


@pytest.mark.parametrize("device", DEVICES)
def test_every_workload_runs_from_device_to_device(device):
    need("torch")
    settings = {"transport": "shm", "size": f"5,{LONG}", "readers": 1}
    results = measure(buffers=device, workload="pingpong,stream,broadcast,get,put", **settings)
    assert len(results) == 2 * (3 * 3 + 2)
    assert_routes(results, {"shm+host", "shm+pinned", "shm+device"})
    long_trips = [it for it in results if (it["workload"], it["size_bytes"]) == ("pingpong", LONG)]
    assert all(each["server_stages_ns"]["device"] > 0 for each in long_trips)


@full
@pytest.mark.parametrize("device", DEVICES)
def test_several_clients_keep_several_payloads_under_way(device):
    need("torch")
    settings = {"transport": "shm", "size": f"0,{LONG}", "buffers": device}
    results = measure(workload="pingpong,stream,get,put", clients=2, depth=4, **settings)
    results += measure(workload="broadcast", readers=2, **settings)
    assert_routes(results, {"shm+host", "shm+pinned", "shm+device"})


@full
@pytest.mark.parametrize("device", DEVICES)
def test_one_end_can_stay_in_host_memory(device):
    need("torch")
    places = "host," + "pinned," * (device == "cuda") + device
    settings = {"transport": "shm", "size": LONG, "depth": 3, "workload": "pingpong,get,put"}
    results = measure(buffers=places, peer_buffers=places, **settings)
    mixed = [it for it in results if [it["buffers"], it["peer_buffers"]].count(device) == 1]
    assert_routes(mixed, {"shm+host", "shm+pinned", "shm+device"})


@full
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("engine", ["ucx", "nixl"])
def test_an_engine_is_handed_the_memory_itself(engine, device):
    need("torch")
    if engine == "nixl" and not any(importlib.util.find_spec(f"nixl_cu{n}") for n in (12, 13)):
        pytest.skip("NIXL is not installed")
    results = measure(buffers=device, workload="get,put", transport=engine, size=LONG, depth=2)
    assert [each["route"] for each in results] == ["direct"] * 2
    assert all(each["path"].endswith("+direct") for each in results)


@pytest.mark.parametrize("device", DEVICES)
def test_kvcache_compares_gathering_with_a_copy_for_each_fragment(device, trace, tmp_path):
    need("torch")
    settings = {"buffers": device, "peer_buffers": f"host,{device}", "fragment": "32KiB"}
    results = measure(**trace | settings, transport="shm,uds", out=tmp_path / "out")
    said = " ".join(lanebench("report", tmp_path / "out").stdout.split())
    assert len(results) == 25
    assert_routes(results, {"shm+host", "shm+pinned", "shm+device", "uds+host"})
    assert {(each["coalesce_bytes"] >> 10, each["gather"]) for each in results} == {
        (0, None),
        *((size, gather) for size in (256, 1024) for gather in ("yes", "no")),
    }
    assert "× the bytes of a copy for each fragment" in said


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("fragment_bytes", [100, 128])
@pytest.mark.parametrize("gathers", [False, True])
def test_fragments_land_in_their_pages_and_nowhere_else(device, fragment_bytes, gathers):
    need("torch")
    import numpy as np
    import torch

    from lanebench.bench.workloads.shared.devices.pages import Pages, Paging

    paging = Paging(fragment_bytes, 128) if gathers else None
    source = torch.randint(1, 256, (1300,), dtype=torch.uint8, device=device)
    target, between = torch.zeros_like(source), torch.zeros_like(source)
    near, far = np.array([7, 2, 9]) * 128, np.array([0, 8, 3]) * 128
    sizes, expected = np.array([fragment_bytes, fragment_bytes, 13]), torch.zeros_like(source)
    for origin, start, size in zip(near, far, sizes, strict=True):
        expected[start : start + size] = source[origin : origin + size]
    Pages(source, paging).pack(between, near, sizes)
    Pages(target, paging).unpack(between, far, sizes)
    assert torch.equal(target, expected)


BROKEN_COPY = """
import torch
copy = torch.Tensor.copy_
def all_but_the_middle(target, source, **options):
    middle = target.numel() // 2
    if target.dim() != 1 or middle < 100 or not options.get("non_blocking"):
        return copy(target, source, **options)
    before = int(target[middle])
    copy(target, source)[middle] = before
    return target
torch.Tensor.copy_ = all_but_the_middle
"""


@full
def test_a_byte_that_does_not_reach_the_far_device_fails_the_case(tmp_path, monkeypatch):
    need("torch")
    (tmp_path / "sitecustomize.py").write_text(BROKEN_COPY)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    settings = {"buffers": "cpu", "route": "device", "workload": "stream,get,put", "size": "4KiB"}
    lanebench("run", *flags(**QUICK | settings, transport="shm", out=tmp_path / "out"))
    assert [each["status"] for each in saved(tmp_path / "out")["results"]] == ["corrupt"] * 3


@pytest.mark.gpu
def test_a_model_trains_on_the_gpu():
    settings = {"workload": "mixed", "layer": "model", "rows": 1000, "transport": "shm"}
    assert all(each["ops_per_s"] > 0 for each in measure(accelerator="cuda", **settings))
