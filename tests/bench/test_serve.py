"""`lanebench serve` over loopback. The lab's tests cover two real hosts."""

import contextlib
import json
import os
import socket

import psutil
import pytest
from support import QUICK, TOKEN, flags, lanebench, serving, until

from lanebench.bench.case import Case
from lanebench.bench.peer import PROTOCOL, Peer
from lanebench.bench.workers import gather
from lanebench.errors import LanebenchError, UnreachableError
from lanebench.transports.addresses import Address
from lanebench.transports.doorway import knock

SMALL = Case(transport="tcp", size_bytes=8, slots=2, wait="block", peer="x", client_cpus=(0,))


@pytest.fixture(scope="module")
def server():
    with serving("--max-memory", "400MiB") as process:
        yield process
        assert process.poll() is None


def run(address, out, token=TOKEN, **settings):
    given = flags(**QUICK | {"peer": address, "transport": "tcp", "size": 8, "out": out} | settings)
    done = lanebench("run", "--json", *given, env=os.environ | {"LANEBENCH_TOKEN": token})
    return done, json.loads(done.stdout)


def connect(server, timeout_s=60):
    def attempt():
        with contextlib.suppress(UnreachableError):  # it has not yet seen the last client leave
            return Peer(server.address, TOKEN, timeout_s)

    return contextlib.closing(until(attempt))


def test_a_two_node_run_gives_stage_costs_and_both_hosts(server, tmp_path):
    done, record = run(
        server.address, tmp_path, workload="pingpong,stream,mixed", rows="1k", repeat=2
    )
    assert done.returncode == 0
    assert [host["role"] for host in record["hosts"]] == ["local", "peer"]
    assert len(record["results"]) == 4 and record["results"][-1]["retention"]
    for result in record["results"]:
        assert (result["placement"], result["floor_ns"]) == ("remote", None)
        assert result["server_stages_ns"]["copy"] > 0 and result["cpus"][1] is not None
    assert TOKEN not in done.stdout + done.stderr + (tmp_path / "run.json").read_text()


@pytest.mark.parametrize(
    ("settings", "status", "complaint"),
    [
        ({"token": "wrong"}, "reachability", "the token is wrong"),
        ({"token": ""}, "reachability", "needs a token"),
        ({"workload": "lookup", "layer": "ps"}, "oom", "--max-memory"),
        ({"server_cpus": "60000"}, "configuration", "CPU 60000 is outside"),
    ],
)
def test_the_far_ends_error_reaches_the_screen(server, tmp_path, settings, status, complaint):
    done, record = run(server.address, tmp_path, **settings)
    assert (done.returncode, record["results"][0]["status"]) == (1, status)
    assert complaint in " ".join(done.stderr.split())


def test_nothing_listening(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        done, record = run(f"127.0.0.1:{closed.getsockname()[1]}", tmp_path)
    assert (done.returncode, record["results"][0]["status"]) == (1, "reachability")
    assert "connection refused" in record["results"][0]["message"]


def test_garbage_and_silence_block_nobody_and_a_second_client_is_told(server, tmp_path):
    address = tuple(server.address.split(":"))
    with contextlib.ExitStack() as stack:
        for data in [b"", b"\0\0", b"\xff" * 999, b"\0\0\0\2{}", b"\0\0\0\3\x80\x04."] * 20:
            stack.enter_context(socket.create_connection(address)).sendall(data)
        with connect(server), pytest.raises(UnreachableError, match="busy"):
            Peer(server.address, TOKEN, 60)
        assert run(server.address, tmp_path)[0].returncode == 0


def test_a_version_mismatch_names_both(server):
    host, port = server.address.split(":")
    with pytest.raises(LanebenchError, match=f"{PROTOCOL}.*lanebench 0.0.1"):
        knock(Address("it", (host, int(port))), "lanebench 0.0.1", TOKEN, {}, 60)


@pytest.mark.parametrize(
    "frame",
    [
        {"call": "__init__"},
        {"call": ["run"]},
        {"call": "prepare", "case": {}},
        {"call": "start", "case": 1},
        *(
            {"call": "start", "case": SMALL.to_json() | change}
            for change in (
                {"transport": "os:system"},
                {"transport": "shm"},
                {"workload": "../x"},
                {"workload": "lookup"},
                {"layer": "storage-only"},
                {"size_bytes": 2**60},
                {"size_bytes": None},
                {"size_bytes": 2**28, "clients": 200},
                {"wait": "x"},
                {"server_cpus": [-1]},
            )
        ),
    ],
)
def test_a_client_cannot_ask_for_anything_but_a_sound_case(server, frame):
    with connect(server) as peer:
        peer.send(frame)
        with pytest.raises(LanebenchError) as raised:
            gather([peer])
        assert raised.value.status in ("corrupt", "configuration", "oom")
        assert not psutil.Process(server.pid).children()


def test_calls_cannot_pile_up_in_a_worker(server):
    with connect(server) as peer:
        peer.start(SMALL)
        gather([peer])
        for _ in range(2):
            peer.send({"call": "connect", "address": None})
        with pytest.raises(LanebenchError, match="out of turn"):
            gather([peer])


def test_a_client_that_dies_or_falls_silent_frees_the_server(server):
    for timeout_s, dies in ((60, True), (3, False)):
        with connect(server, timeout_s) as peer:
            peer.start(SMALL)
            until(lambda: psutil.Process(server.pid).children())
            if dies:
                peer.close()
            until(lambda: not psutil.Process(server.pid).children())


def test_once_and_a_fixed_data_port(tmp_path):
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        holder.listen()
        port = holder.getsockname()[1]
        with serving("--once", "--data-port", str(port)) as process:
            _, record = run(process.address, tmp_path / "taken")
            assert f"cannot listen on 127.0.0.1:{port}" in record["results"][0]["message"]
            assert process.wait(60) == 0
    with serving("--once", "--data-port", str(port)) as process:
        assert run(process.address, tmp_path / "free", repeat=2)[0].returncode == 0


def test_any_address_but_loopback_needs_a_token():
    done = lanebench("serve", "--bind", "0.0.0.0", env=os.environ | {"LANEBENCH_TOKEN": ""})
    assert done.returncode == 2 and "LANEBENCH_TOKEN" in done.stderr
