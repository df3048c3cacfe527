"""The engines under the real command, on one host."""

import ast
import json
import os
import signal
import socket
import subprocess
import sys

import psutil
import pytest
from engine_support import ENGINES, IN_C, IN_PYTHON, require_engines, run
from support import QUICK, ROOT, flags, lanebench, saved

from benchmarks._faults import strike
from lanebench.transports.conformance import RegionConformance, regions


def test_the_engines_import_only_the_plug_in_interface():
    for file in (ROOT / "transports/engines").rglob("*.py"):
        allowed = [f"engines.{name}" for name in ("shared", file.parent.name)] + ["plugin"]
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("lanebench"):
                for alias in node.names:
                    name = f"{node.module}.{alias.name}".removeprefix("lanebench.transports.")
                    assert name.startswith(tuple(allowed)), (file, name)


def test_messages_and_regions_are_measured_in_both_loops(tmp_path):
    require_engines(*IN_C)
    status, results = run(
        tmp_path,
        transport="ucx,libfabric",
        provider="shm,tcp",
        workload="pingpong,stream,put",
        size="100000",
        loop="native,python",
        duration="2ms",
    )
    assert [each["message"] for each in results] == [None] * 18 and status == 0
    for each in results:
        assert each["path"] in ([each["provider"]] if each["provider"] else ["cma", "sysv"])


def test_variants_of_ucx_each_name_their_path_and_environment(tmp_path):
    require_engines("ucx")
    # With rendezvous at every size, even the last message of a pass needs its sender's progress.
    tcp = "UCX_TLS=tcp UCX_RNDV_THRESH=0 UCX_MY_PASSWORD=x"
    variants = ["--variant=sm:UCX_TLS=sm,self", f"--variant=tcp:{tcp}"]
    status, results = run(tmp_path, *variants, transport="ucx", workload="pingpong,atomic", size=8)
    assert status == 0 and len(results) == 4
    for each in results:
        environment = each["lane"]["server"]["environment"]
        if each["variant"] == "tcp":
            assert (environment["UCX_TLS"], environment["UCX_MY_PASSWORD"]) == ("tcp", "(hidden)")
            assert each["path"] == "tcp"
        else:
            assert environment == {"UCX_TLS": "sm,self"} and each["path"] in ("sysv", "posix")


def test_a_lane_fails_unless_it_takes_the_expected_path(tmp_path):
    require_engines("libfabric")
    given = flags(**QUICK, transport="libfabric", provider="shm,tcp", size=8, out=tmp_path)
    done = lanebench("run", *given, "--expect-path", "shm")
    found = [(each["status"], each["path"]) for each in saved(tmp_path)["results"]]
    assert (done.returncode, found) == (1, [("ok", "shm"), ("configuration", "tcp")])
    said = " ".join((done.stdout + done.stderr).split())
    assert "the path of libfabric was tcp, and shm was expected" in said and " path " in done.stdout


def test_what_cannot_run_says_what_to_do(tmp_path):
    require_engines("libfabric")
    env = os.environ | {"PKG_CONFIG_LIBDIR": str(tmp_path), "PKG_CONFIG_PATH": ""}
    status, (ucx, nixl) = run(
        tmp_path / "absent", transport="ucx,nixl", size=8, loop="python", env=env
    )
    assert (status, ucx["status"], nixl["status"]) == (1, "skipped", "skipped")
    assert "apt-get install libucx-dev" in ucx["message"] and "only regions" in nixl["message"]
    status, (result,) = run(tmp_path / "wrong", transport="libfabric", provider="nope", size=8)
    assert status == 1 and "no nope provider" in result["message"]


@pytest.mark.full
@pytest.mark.parametrize("name", IN_C)
def test_two_clients_share_a_region_and_streams_run_both_ways(tmp_path, name):
    require_engines(name)
    over_tcp = {"transport": name, "env": os.environ | {"UCX_TLS": "tcp", "FI_PROVIDER": "tcp"}}
    settings = {"size": 70_000, "duration": None, "count": 40, "depth": 3, **over_tcp}
    _, results = run(tmp_path / "a", workload="get,put,atomic,cas", clients=2, **settings)
    results += run(tmp_path / "b", "--bidirectional", loop="native,python", **settings)[1]
    results += run(tmp_path / "c", "--bidirectional", workload="get,put", **settings)[1]
    assert [(each["message"], each["path"]) for each in results] == [(None, "tcp")] * 8
    assert [each["trials"][0]["ops"] for each in results] == [80] * 8


@pytest.mark.full
def test_one_command_replays_a_mooncake_trace_on_every_engine(tmp_path):
    require_engines(*IN_C, *IN_PYTHON)
    requests = [
        {"timestamp": n, "input_length": 700 + 101 * n, "output_length": 1, "hash_ids": [0, n + 1]}
        for n in range(3)
    ]
    (trace := tmp_path / "trace.jsonl").write_text("\n".join(map(json.dumps, requests)))
    _, results = run(
        tmp_path / "out",
        transport="shm,ucx,libfabric,nixl,mooncake",
        loop="python",
        trace=trace,
        bytes_per_token=1000,
        fragment="4KiB",
        coalesce="64KiB",
        pool_size="8MiB",
    )
    assert [(each["message"], each["access"]) for each in results] == [(None, "one-sided")] * 5
    assert all(each["path"] for each in results) and results[-1]["path"] == "tcp"


@pytest.mark.full
def test_nixl_names_the_path_beneath_its_back_end(tmp_path):
    require_engines("nixl")
    variants = ["--variant=tcp:UCX_TLS=tcp", f"--variant=hidden:UCX_LOG_FILE={tmp_path}/log"]
    _, results = run(tmp_path / "out", *variants, transport="nixl", workload="get,put", size=4096)
    assert [each["path"] for each in results] == ["tcp", None] * 2
    assert "UCX_LOG_FILE" in results[1]["path_reason"]


@pytest.mark.parametrize("name", ENGINES)
def test_an_engine_listens_only_where_the_run_does(name):
    def listening():
        sockets = psutil.Process().net_connections("tcp")
        return {each for each in sockets if each.status == psutil.CONN_LISTEN}

    require_engines(name)
    suite, before = RegionConformance(), listening()
    suite.transport, suite.settings = name, {"provider": "tcp"}
    with suite.region(regions.GET):
        opened = listening() - before
        assert len(opened) > 1  # one is where the two ends met
        for each in opened:
            with socket.socket(fileno=os.dup(each.fd)) as sock:
                interface = sock.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16)
            assert each.laddr.ip in ("127.0.0.1", "::1") or interface == b"lo\0"


@pytest.mark.parametrize("name", IN_C)
def test_a_program_keeps_its_signal_handlers(name):
    require_engines(name)
    source = f"""
import signal
from library_support import pair
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
    signal.signal(number, lambda number, frame: print(number))
with pair("{name}://127.0.0.1:0", wait="block"):
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.raise_signal(number)
"""
    command = [sys.executable, "-c", source]
    done = subprocess.run(command, cwd=ROOT / "tests", capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout.split()) == (0, ["2", "15", "1"]), done.stderr


FAULTS = [
    (name, workload, victim, fault)
    for name in (*IN_C, *IN_PYTHON)
    for workload in (["pingpong", "put"] if name in IN_C else ["put"])
    for victim in ("server", "client")
    for fault in ("SIGKILL", "SIGSTOP")
]
SAMPLE = [("ucx", "pingpong", "server", "SIGKILL"), ("libfabric", "put", "server", "SIGKILL")]


@pytest.mark.parametrize(
    ("name", "workload", "victim", "fault"),
    [pytest.param(*row, marks=[pytest.mark.full] * (row not in SAMPLE)) for row in FAULTS],
)
def test_a_peer_that_is_killed_or_stopped_during_a_transfer(
    tmp_path, name, workload, victim, fault
):
    require_engines(name)
    after = strike(tmp_path, name, workload, victim, signal.Signals[fault])
    status = "peer_lost" if fault == "SIGKILL" else "timeout"
    assert (after.status, after.exit_status, after.left) == (status, 1, []), after.message
