"""The library as two unrelated programs use it."""

import gc
import os
import random
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from library_support import fresh, pair, program
from support import require, with_own_mounts

import lanebench
from lanebench import errors
from lanebench.units import MIB

ECHO = """
import sys, lanebench
with lanebench.listen(sys.argv[1], max_message_bytes=int(sys.argv[2])) as listener:
    print(listener.address, flush=True)
    with listener.accept() as channel:
        while True:
            with channel.receive() as request:
                if not len(request):
                    break
                channel.send(request)
"""


@pytest.mark.parametrize("scheme", ["shm", "uds", "tcp"])
def test_two_programs_exchange_bytes_and_arrays(scheme):
    with program(ECHO, fresh(scheme), MIB) as (echo, url):
        with lanebench.connect(url) as channel:
            channel.send(b"hello")
            assert channel.recv() == b"hello"
            array = np.random.default_rng(1).random((100, 100))
            with channel.reserve(array.nbytes) as slot:
                np.frombuffer(slot).reshape(array.shape)[:] = array
            back = np.empty_like(array)
            assert channel.recv_into(back) == array.nbytes
            assert np.array_equal(back, array)
            channel.send(b"")
        assert echo.wait(60) == 0


def test_a_message_of_256_mib():
    message = random.Random(1).randbytes(MIB + 1)[:MIB] * 255 + random.Random(2).randbytes(MIB)
    with program(ECHO, fresh("shm"), 256 * MIB) as (_, url), lanebench.connect(url) as channel:
        channel.send(message)
        with channel.receive() as reply:
            assert np.array_equal(
                np.frombuffer(reply, np.uint64), np.frombuffer(message, np.uint64)
            )


@pytest.mark.parametrize("wait", ["spin", "block", "adaptive"])
@pytest.mark.parametrize("scheme", ["shm", "uds", "tcp"])
def test_a_killed_peer_is_lost_and_a_stopped_one_times_out(scheme, wait):
    segments = set(Path("/dev/shm").glob("lanebench-*"))
    with (
        program(ECHO, fresh(scheme), 64) as (echo, url),
        lanebench.connect(url, wait=wait) as channel,
    ):
        echo.send_signal(signal.SIGSTOP)
        os.waitpid(echo.pid, os.WUNTRACED)
        channel.send(b"anyone?")
        with pytest.raises(TimeoutError, match=r"0\.1 s"):
            channel.recv(timeout=0.1)
        echo.kill()
        with pytest.raises(ConnectionError):
            channel.recv()
    assert set(Path("/dev/shm").glob("lanebench-*")) <= segments


@pytest.mark.parametrize("wait", ["spin", "block", "adaptive"])
def test_a_wait_lets_other_threads_run_and_answers_ctrl_c(wait):
    with pair(fresh("shm"), wait=wait) as (client, server):
        with pytest.raises(KeyboardInterrupt):
            # The timer needs the GIL to fire at all.
            threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
            server.recv()
        client.send(b"still works")
        assert server.recv() == b"still works"


def test_threads_that_send_at_once_take_turns():
    with (
        pair(fresh("shm"), slots=2, wait="block") as (client, server),
        ThreadPoolExecutor(4) as pool,
    ):
        messages = [bytes([n]) * 70_000 for n in range(200)]
        sending = pool.map(client.send, messages)
        assert sorted(server.recv() for _ in messages) == messages
        list(sending)


def test_an_array_outlives_its_channel():
    with pair(fresh("shm")) as (client, server):
        client.send(b"kept" * 1000)
        with server.receive() as view:
            array = np.frombuffer(view, np.uint8)
    del client, server, view
    gc.collect()
    assert array.tobytes() == b"kept" * 1000


def test_closing_inside_a_view_raises_and_does_not_crash():
    with (
        pair(fresh("shm")) as (client, _),
        pytest.raises(errors.ClosedError),
        client.reserve(9) as slot,
    ):
        client.close()
        slot[:] = b"123456789"


def test_the_segment_is_private_and_already_unlinked():
    with pair(fresh("shm"), slots=2):
        links = [link for link in Path("/proc/self/fd").iterdir() if link.is_symlink()]
        segments = [
            link for link in links if str(link.readlink()).startswith("/dev/shm/lanebench-")
        ]
        assert segments
        for link in segments:
            assert (link.stat().st_mode & 0o777, link.stat().st_nlink) == (0o600, 0)


@pytest.mark.parametrize("seed", range(5))
def test_a_peer_that_scribbles_causes_an_error(seed):
    with pair(fresh("shm"), max_message_bytes=100, slots=2) as (client, server):
        client._memory[:] = random.Random(seed).randbytes(len(client._memory))
        with pytest.raises((errors.CorruptError, errors.PeerLostError)):  # it may say "closed"
            server.recv()


def test_another_user_is_refused():
    require(os.geteuid() == 0, "needs to be root, to become another user")
    source = """
import os, sys, lanebench
lanebench.connect; lanebench.transports.library.registry.load("shm")
os.setuid(65534)
print("ready", flush=True)
try:
    lanebench.connect(sys.argv[1])
except ConnectionError as error:
    print(error)
"""
    with lanebench.listen(url := fresh("shm")), program(source, url) as (process, _):
        assert "same user" in process.stdout.read()


def test_a_full_dev_shm_is_an_error_at_both_ends_and_no_sigbus():
    source = """
import concurrent.futures, lanebench
with lanebench.listen("shm://full", slots=2) as listener:
    open("/dev/shm/filler", "wb").write(bytes(7 << 20))
    pool = concurrent.futures.ThreadPoolExecutor()
    for end in (pool.submit(listener.accept), pool.submit(lanebench.connect, "shm://full")):
        print(end.exception().status, end.exception())
"""
    command = with_own_mounts(
        "mount -t tmpfs -o size=8m tmpfs /dev/shm", sys.executable, "-c", source
    )
    output = subprocess.run(command, capture_output=True, text=True, timeout=100).stdout
    assert output.count("oom shm needs 4.04 MiB in /dev/shm, and 1 MiB are free") == 2


def test_a_socket_file_is_removed_and_a_name_is_not_shared(tmp_path):
    with pair(f"uds://{tmp_path}/s"), pytest.raises(ValueError, match="already in use"):
        lanebench.listen(f"uds://{tmp_path}/s")
    assert not list(tmp_path.iterdir())


def test_silent_and_babbling_callers_block_nobody():
    with lanebench.listen("tcp://127.0.0.1:0") as listener, ThreadPoolExecutor(1) as pool:
        host, port = listener.address.split(":")
        with socket.create_connection((host, port)), socket.create_connection((host, port)) as loud:
            loud.sendall(b"GET / HTTP/1.1\r\n\r\n")
            accepted = pool.submit(listener.accept)
            with (
                lanebench.connect(f"tcp://{listener.address}") as client,
                accepted.result() as server,
            ):
                client.send(b"hi")
                assert server.recv() == b"hi"


@pytest.mark.parametrize(
    ("url", "options", "complaint"),
    [
        ("demo", {}, "not a URL"),
        ("smh://demo", {}, "Did you mean shm"),
        ("shm://", {}, "needs a name"),
        ("tcp://localhost", {}, "host and a port"),
        ("shm://demo?verb=send", {}, "no setting 'verb'"),
        ("shm://demo", {"slots": 0}, "0 slots"),
        ("shm://demo", {"slots": 2.0}, "slots must be a whole number"),
        ("shm://demo", {"timeout": "5"}, "number of seconds"),
        (b"shm://demo", {}, "not a URL"),
        ("shm://demo", {"wait": "busy"}, "spin, block, adaptive"),
        ("shm://demo", {"max_message_bytes": 1 << 37}, "64 GiB"),
        ("shm://demo", {"max_message_bytes": -1}, "-1 bytes"),
        ("shm://demo?copy=fast", {}, "copy: 'fast' is not known"),
        ("grpc://127.0.0.1:0?rpc_mode=both", {}, "rpc_mode: 'both' is not known"),
    ],
)
def test_bad_arguments(url, options, complaint):
    with pytest.raises(ValueError, match=complaint):
        lanebench.listen(url, **options)
