"""`lanebench serve` over loopback. The lab's tests cover two real hosts."""

import contextlib
import json
import os
import socket

import psutil
import pytest
from support import QUICK, TOKEN, disturbed, flags, lanebench, plan_of, serving, until

from lanebench.bench.engine.run.peer import PROTOCOL, Peer
from lanebench.bench.engine.run.workers import gather
from lanebench.errors import LanebenchError, UnreachableError
from lanebench.transports.meeting.addresses import Address
from lanebench.transports.meeting.doorway import knock

SMALL = plan_of(transport="tcp", size=8, wait="block", peer="127.0.0.1").cases[0].values
LINK = {"client": 0, "server": 0, "lane": "tcp"}
SEAT = {"role": "server", "index": 0, "cpus": []}


def opening(links=(LINK,), seat=SEAT, **changes):
    return {"call": "Open", "key": 0, "case": SMALL | changes, "seat": seat, "links": list(links)}


def ask(peer, *calls):
    """Make these calls on worker 1, all at once."""
    handle = peer._handles.get(1) or peer.start()
    handle.answer = None
    for call in calls:
        peer.send({"worker": 1, "call": call})
    return gather([handle], [peer])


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
        copy_ns = result["server_stages_ns"]["copy"]
        assert disturbed(result) if copy_ns is None else copy_ns > 0
        assert result["cpus"][1] is not None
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
    "call",
    [
        {"call": "__init__", "key": 0},
        {"call": ["Play"]},
        {"call": "Describe", "key": 0},
        opening() | {"case": 1},
        opening(transport="os:system", links=[LINK | {"lane": "os:system"}]),
        opening(transport="shm", links=[LINK | {"lane": "shm"}]),
        opening(links=[LINK | {"lane": "rdma"}]),
        opening(links=[LINK | {"connections": -1}]),
        opening(workload="../x"),
        opening(workload="lookup"),
        opening(layer="storage-only"),
        opening(size_bytes=2**60),
        opening(size_bytes=None),
        opening(size_bytes=2**24, links=[LINK] * 200),
        opening(wait="x"),
        opening(seat=SEAT | {"cpus": [-1]}),
        opening(seat=SEAT | {"role": "client"}),
    ],
)
def test_a_client_cannot_ask_for_anything_but_a_sound_case(server, call):
    with connect(server) as peer:
        with pytest.raises(LanebenchError) as raised:
            ask(peer, call)
        assert raised.value.status in ("corrupt", "configuration", "oom"), raised.value
        assert not psutil.Process(server.pid).children()


def test_the_memory_of_all_open_cases_counts_together(server):
    with connect(server) as peer:
        ask(peer, opening(size_bytes=2**26))
        with pytest.raises(LanebenchError, match="--max-memory"):
            ask(peer, opening(size_bytes=2**26) | {"key": 1})


def test_calls_cannot_pile_up_in_a_worker(server):
    with connect(server) as peer:
        ask(peer, opening())
        with pytest.raises(LanebenchError, match="out of turn"):
            ask(peer, *[{"call": "Connect", "key": 0, "addresses": []}] * 2)


def test_a_client_that_dies_or_falls_silent_frees_the_server(server):
    for timeout_s, dies in ((60, True), (3, False)):
        with connect(server, timeout_s) as peer:
            ask(peer, opening())
            assert psutil.Process(server.pid).children()
            peer.close() if dies else peer._closed.set()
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
        assert run(process.address, tmp_path / "free", repeat=2, size="8,9")[0].returncode == 0


def test_any_address_but_loopback_needs_a_token():
    done = lanebench("serve", "--bind", "0.0.0.0", env=os.environ | {"LANEBENCH_TOKEN": ""})
    assert done.returncode == 2 and "LANEBENCH_TOKEN" in done.stderr
