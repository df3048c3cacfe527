import json
import signal
import subprocess
import time

import psutil
import pytest
from rpc_support import require_lane
from support import LANEBENCH, lanebench

from lanebench import errors
from lanebench.transports import registry
from lanebench.transports.base import Options

QUICK = ["-s", "64", "--rows", "20k", "--repeat", "1", "--json"]


@pytest.fixture(params=["grpc --rpc-mode stream", "grpc --rpc-mode unary", "brpc"])
def lane(request):
    require_lane(request.param.split()[0])
    return ["--transport", *request.param.split()]


@pytest.mark.parametrize(
    "flags",
    [
        "--workload lookup --layer ps-network --depth 4 --clients 2",
        pytest.param(
            "--workload pingpong,stream,lookup,update --layer transport,ps-network",
            marks=pytest.mark.full,
        ),
    ],
)
def test_workloads_run_with_stages(lane, flags, tmp_path):
    done = lanebench("run", *lane, *QUICK, "-D", "20ms", *flags.split(), cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    for result in json.loads(done.stdout)["results"]:
        shown, hidden = ("codec", "slot") if lane[1] == "grpc" else ("slot", "codec")
        assert result["stages_ns"][shown] > 0 and result["stages_ns"][hidden] is None


@pytest.mark.full
@pytest.mark.parametrize(
    ("blow", "status"), [(signal.SIGKILL, "peer_lost"), (signal.SIGSTOP, "timeout")]
)
def test_a_server_that_dies_or_stops(lane, blow, status, tmp_path):
    command = [*LANEBENCH, "run", *lane, *QUICK, "-D", "60s", "--timeout", "3s"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=tmp_path) as run:
        server, deadline = None, time.monotonic() + 120
        while not server and time.monotonic() < deadline:
            time.sleep(0.1)
            workers = psutil.Process(run.pid).children()
            # Two listening sockets, the meeting and the framework's connection.
            server = next((w for w in workers if len(w.net_connections("tcp")) >= 4), None)
        time.sleep(0.5)
        server.send_signal(blow)
        assert json.loads(run.communicate(timeout=30)[0])["results"][0]["status"] == status
    assert not any(worker.is_running() for worker in workers)


@pytest.mark.parametrize("name", ["grpc", "brpc"])
def test_a_call_without_the_key_is_refused(name):
    require_lane(name)
    transport, options = registry.load(name), Options(settings={"listener": {}})
    server = transport.serve("127.0.0.1", 0, options)
    end = server.admit(b"a" * 32, options)
    try:
        with pytest.raises(errors.UnreachableError):
            transport.dial("127.0.0.1", server.port, b"b" * 32, options, 30)
        transport.dial("127.0.0.1", server.port, b"a" * 32, options, 30).close()
    finally:
        end.close()
        server.stop()


def test_without_brpc_the_lane_is_skipped(tmp_path, monkeypatch):
    monkeypatch.setenv("BRPC_ROOT", str(tmp_path))
    done = lanebench("run", "--transport", "brpc", "-s", "64", "--json", cwd=tmp_path)
    (result,) = json.loads(done.stdout)["results"]
    assert result["status"] == "skipped" and "apache/brpc" in result["message"]
