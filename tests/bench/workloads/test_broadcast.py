"""`broadcast`, with real readers."""

import os

import pytest
from support import QUICK, TOKEN, flags, lanebench, measure, plan_of, saved, serving

from lanebench.bench.engine.passes import Manner, Pass
from lanebench.bench.workloads.broadcast.ends import _Payloads
from lanebench.errors import CorruptError


def test_every_reader_gets_every_message_on_every_lane():
    results = measure(readers=3, transport="shm,uds,tcp", size="0,70000", duration=None, count=40)
    assert len(results) == 6
    for each in results:
        assert (each["workload"], each["readers"], each["samples"]) == ("broadcast", 3, 40)
        arrivals = each["broadcast"]
        assert arrivals["readers"] == len(arrivals["arrival_ns"]) == 3
        assert (
            0 < arrivals["arrival_ns"][arrivals["slowest_reader"]] <= each["latency_ns"]["mean"] + 1
        )
        assert 0 < each["writer_cpu_ns"] < each["cpu_ns_per_op"]
        assert None not in [each["stages_ns"][name] for name in ("slot", "sync", "copy")]
        assert each["ci95"].keys() >= {"p50_ns", "writer_cpu_ns"}


def test_a_slow_reader_is_named_and_sets_the_latency(tmp_path):
    given = QUICK | {"transport": "shm", "size": 64, "readers": 3, "slow_reader": "150ms"}
    done = lanebench("run", *flags(**given | {"duration": None, "count": 1}, out=tmp_path))
    (result,) = saved(tmp_path)["results"]
    assert result["broadcast"]["slowest_reader"] == 2 and result["latency_ns"]["p50"] >= 149e6
    assert result["stages_ns"]["serve"] >= 149e6
    assert "until the last reader has the message" in " ".join(done.stdout.split())
    assert "3 readers, one reader 150 ms late" in done.stdout and "clients" not in done.stdout


def test_the_writer_can_be_on_a_peer(tmp_path):
    given = QUICK | {"transport": "tcp", "size": 5000, "readers": 2, "payload": "inplace"}
    with serving() as server:
        words = flags(**given, peer=server.address, out=tmp_path)
        done = lanebench("run", *words, env=os.environ | {"LANEBENCH_TOKEN": TOKEN})
    assert done.returncode == 0 and "receipt is back" in " ".join(done.stdout.split())
    assert min(saved(tmp_path)["results"][0]["broadcast"]["arrival_ns"]) > 0


@pytest.mark.parametrize(("manner", "place"), [(Manner.WARMUP, 500), (Manner.HEADLINE, 999)])
def test_a_wrong_byte_or_a_repeated_message_is_noticed(manner, place):
    (case,) = plan_of(readers=1, transport="shm", size=1000).cases
    payloads, message = _Payloads(case, Pass(manner, None), 0), memoryview(bytearray(1000))
    payloads.write(message, 7)
    payloads.check(message, 7)
    with pytest.raises(CorruptError):
        payloads.check(message, 8)
    message[place] ^= 1
    with pytest.raises(CorruptError):
        payloads.check(message, 7)


def test_flags_that_it_cannot_use_are_named():
    plan = plan_of(readers=2, transport="shm", size=8, rate=100, depth=4)
    assert {text.split()[0] for code, text in plan.warnings if code == "unused_setting"} == {
        "--rate",
        "--depth",
    }
    with pytest.raises(ValueError, match="Leave out --loop native"):
        plan_of(readers=2, transport="shm", loop="native")
    with pytest.raises(ValueError, match="Use --readers"):
        plan_of(readers=2, clients=2)
