"""A real run beside a real busy process. test_stages.py has the arithmetic."""

import os
import subprocess

import pytest
from support import codes, lanebench, saved

CPUS = sorted(os.sched_getaffinity(0))[:2]


@pytest.mark.skipif(len(CPUS) < 2, reason="spinning ends need a CPU each")
@pytest.mark.parametrize("end", [0, 1], ids=["client", "server"])
def test_a_busy_neighbours_time_is_booked_to_others(end, tmp_path):
    loop = ["timeout", "100", "taskset", "-c", str(CPUS[end]), "sh", "-c", "while :; do :; done"]
    flags = "--transport shm --size 64KiB --repeat 1 --duration 200ms --cpus {},{}".format(*CPUS)
    with subprocess.Popen(loop) as neighbour:
        try:
            done = lanebench("run", *flags.split(), "--out", tmp_path)
        finally:
            neighbour.terminate()
    (result,) = saved(tmp_path)["results"]
    assert "busy_cpu" in codes(result) and "busy_cpu" in result["trials"][0]["warnings"]
    assert 0 < result["others_ns"] < result["latency_ns"]["mean"]
    shown = " ".join(lanebench("report", tmp_path, "--format", "md").stdout.split())
    assert done.returncode == 0 and "| others |" in shown and "It is in no stage" in shown
