import contextlib
import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from rpc_support import require_lane
from support import disturbed, lanebench

from lanebench import errors
from lanebench.transports.interface.transport import Options
from lanebench.transports.library import registry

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
        stages = result["stages_ns"]
        assert disturbed(result) if stages[shown] is None else stages[shown] > 0
        assert stages[hidden] is None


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


def test_a_listener_starts_though_the_port_after_its_own_is_taken():
    require_lane("grpc")
    with contextlib.ExitStack() as held:
        while True:
            taken = held.enter_context(socket.create_server(("127.0.0.1", 0)))
            with contextlib.suppress(OSError):
                own = held.enter_context(socket.socket())
                # Bound but not listening, it keeps the port from others and yields it to us.
                own.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                own.bind(("127.0.0.1", port := taken.getsockname()[1] - 1))
                break
        transport, options = registry.load("grpc"), Options(wait="block")
        listener = held.enter_context(transport.listen(f"127.0.0.1:{port}", options))
        accepted = held.enter_context(ThreadPoolExecutor(1)).submit(listener.accept)
        with transport.connect(listener.address, options) as client, accepted.result() as server:
            client.send(b"hi")
            assert server.recv() == b"hi"


def test_without_brpc_the_lane_is_skipped(tmp_path, monkeypatch):
    monkeypatch.setenv("BRPC_ROOT", str(tmp_path))
    done = lanebench("run", "--transport", "brpc", "-s", "64", "--json", cwd=tmp_path)
    (result,) = json.loads(done.stdout)["results"]
    assert result["status"] == "skipped" and "apache/brpc" in result["message"]
