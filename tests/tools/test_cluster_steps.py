"""All-reduce and the training step, under a real mpiexec."""

import importlib.util

import pytest
from cluster_support import QUICK, command, finish, measure
from device_support import gpu_count
from support import lanebench, require, saved


def test_mpi_all_reduce_stands_beside_pushpull_on_some_of_the_ranks(tmp_path):
    flags = "--workers 3 --servers 1 --workload pushpull,allreduce --model-size 40004"
    results, done = measure(4, f"{flags} --link-bandwidth 1GB/s --require busbw>1", tmp_path)
    assert [(each["workload"], each["transport"]) for each in results] == [
        ("pushpull", "shm"),
        ("allreduce", "mpi"),
    ]
    for result, load in zip(results, (3, 4 / 3), strict=True):
        cluster = result["cluster"]
        assert result["trials"][0]["ops"] == 9
        assert cluster["algbw_bytes_per_s"] == pytest.approx(40004 / cluster["step_s"])
        assert cluster["busbw_bytes_per_s"] == pytest.approx(cluster["algbw_bytes_per_s"] * 4 / 3)
        assert cluster["predicted_step_s"] == pytest.approx(load * 40004 / 1e9)
    assert "all-reduce over mpi" in " ".join(done.stdout.split())
    assert lanebench("report", tmp_path, "--output", tmp_path / "a.md").returncode == 0


@pytest.mark.full
def test_gloo_runs_and_nccl_without_a_gpu_is_skipped(tmp_path):
    require(importlib.util.find_spec("torch"), "needs torch")
    flags = f"--workload allreduce --collective nccl,gloo,mpi --model-size 4,64KiB {QUICK}"
    finish(command(2, flags, tmp_path))
    found = {(each["transport"], each["status"]) for each in saved(tmp_path)["results"]}
    assert found - {("nccl", "skipped"), ("nccl", "ok")} == {("gloo", "ok"), ("mpi", "ok")}


@pytest.mark.gpu
def test_nccl_sums_on_two_gpus(tmp_path):
    if gpu_count() < 2:
        pytest.skip("NCCL needs a GPU for each of two workers")
    measure(2, "--workload allreduce --collective nccl --model-size 4,64KiB", tmp_path)


@pytest.mark.full
def test_no_shape_of_layers_stripes_and_schedules_deadlocks(tmp_path):
    flags = "--workers 3 --colocate --transport shm,tcp --connections 3 --slots 1 --depth 1,8"
    model = "--layer-sizes 4,300004,8,5x20KiB --forward-time 20us --schedule fifo,priority"
    results, _ = measure(3, f"{flags} {model} --partition-size 4KiB", tmp_path)
    assert len(results) == 8
    for cluster in (each["cluster"] for each in results):
        assert cluster["step_s"] == pytest.approx(cluster["compute_s"] + cluster["unhidden_s"])
        assert cluster["predicted_step_s"] > cluster["compute_s"] == pytest.approx(480e-6)
