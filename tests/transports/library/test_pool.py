"""Long messages: where they lie, who holds them, and when their memory is given back."""

import contextlib
import os
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from library_support import fresh, pair, pool_meter, program
from support import until, with_own_mounts

import lanebench
from lanebench import errors
from lanebench.units import KIB, MIB


def address_of(array):
    return array.__array_interface__["data"][0]


@pytest.mark.parametrize("limit", [None, 16 * MIB, 1 << 32])
def test_a_high_limit_costs_no_slots(limit):
    with pair(fresh("shm"), max_message_bytes=limit) as (client, server):
        assert (client.slots, client.max_message_bytes) == (16, limit or 64 << 30)
        for number in range(16):
            client.send(bytes([number]) * (2 * MIB if number % 4 else 8), timeout=0)
        with pytest.raises(TimeoutError):
            client.send(b"", timeout=0)
        assert [server.recv()[-1] for _ in range(16)] == list(range(16))


@pytest.mark.full
@pytest.mark.parametrize("scheme", ["shm", "tcp"])
def test_a_message_of_over_4_gib(scheme):
    if psutil.virtual_memory().available < 12 << 30:
        pytest.skip("needs 12 GiB of free memory")
    part = np.arange(MIB, dtype=np.uint64)
    with ThreadPoolExecutor(1) as pool, pair(fresh(scheme), timeout=250) as (client, server):
        sending = pool.submit(client.send, [part] * 513)
        with server.receive() as view:
            rows = np.frombuffer(view, np.uint64).reshape(513, -1)
            assert all(np.array_equal(row, part) for row in rows)
        sending.result()


def test_memory_follows_what_is_held_and_is_given_back_with_no_further_call():
    pool_bytes = pool_meter()
    with pair(fresh("shm")) as (client, server):
        for fill in (1, 2):
            client.send_array(np.full(24 * MIB, fill, np.uint8))
        assert 48 * MIB <= pool_bytes() < 54 * MIB
        with server.receive_array() as kept:
            pass
        assert server.recv_array()[-1] == 2
        until(lambda: pool_bytes() < 28 * MIB)
        assert kept.min() == kept.max() == 1
        client.close()
        del kept
        until(lambda: pool_bytes() < MIB)


def test_kept_arrays_hold_no_message_back_even_when_the_pool_has_no_block_left():
    kept = []
    with pair(fresh("shm"), slots=2) as (client, server):
        for number in range(1100):
            client.send_array(np.full(2 * KIB, number), timeout=0)
            with server.receive_array(0) as array:
                kept.append(array)
    assert [(array.min(), array.max()) for array in kept] == [(n, n) for n in range(1100)]


def test_a_block_is_used_again_as_soon_as_it_is_free():
    with pair(fresh("shm")) as (client, server):
        places = set()
        for _ in range(20):
            client.send_array(np.zeros(2 * MIB - 64, np.uint8))
            with server.receive_array() as array:
                places.add(address_of(array))
            del array
        assert len(places) == 1


def test_a_message_that_is_sent_back_from_its_view_is_not_copied():
    sent, pool_bytes = np.arange(MIB), pool_meter()
    with pair(fresh("shm")) as (client, server):
        client.send_array(sent)
        for ours in (server, client, server):
            with ours.receive_array() as array:
                ours.send_array(array)
            del array
        with client.receive_array() as array:
            assert pool_bytes() < 1.5 * sent.nbytes
            # These begin where the message does, but are other messages.
            for other in (array, array, array.reshape(2, -1), array[:-1], array.view(float)):
                client.send_array(other)
                got = server.recv_array()
                assert (got.dtype, got.shape) == (other.dtype, other.shape)
                assert got.tobytes() == other.tobytes()


@pytest.mark.parametrize("keeper", ["parent", "child"])
def test_an_array_that_is_kept_across_a_fork_stays_as_it_was_in_both(keeper):
    def churn():
        for _ in range(4):
            client.send_array(np.full(MIB, 9))
            server.recv_array()

    with pair(fresh("shm")) as (client, server):
        client.send_array(np.full(MIB, 7))
        with server.receive_array() as kept:
            pass
        reading, writing = os.pipe()
        if not (child := os.fork()):
            os.close(writing)
            if keeper == "parent":
                del kept
                os._exit(0)
            os.read(reading, 1)
            os._exit(int(not (kept == 7).all()))
        if keeper == "child":
            del kept
            churn()
        os.close(writing)
        os.close(reading)
        assert os.waitpid(child, 0)[1] == 0
        churn()
        assert keeper == "child" or (kept == 7).all()


def note(size, route=0, number=0, seat=0):
    return struct.pack("<QQ4I", 0xD1F39C6E4E424C93, size, route, number, seat, 0)


@contextlib.contextmanager
def hostile_pair(scheme, **options):
    """The first end sends its messages as they are, and so can forge notes."""
    with pair(fresh(scheme), **options) as (client, server):
        client._set_limits(client.max_message_bytes, client.slots, True)
        yield client, server


def test_a_size_that_a_peer_only_announces_takes_no_memory():
    with hostile_pair("tcp") as (client, server):
        before = psutil.Process().memory_info().vms
        client.send(note(60 << 30))
        with pytest.raises(TimeoutError):
            server.recv(0.2)
        assert psutil.Process().memory_info().vms - before < 1 << 30
        client.send(b"a fragment of the wrong size")
        with pytest.raises(errors.CorruptError):
            server.recv()


@pytest.mark.parametrize("scheme", ["shm", "tcp"])
@pytest.mark.parametrize(
    "forged", [note(0), note(4 * MIB + 1), note(MIB, 4), note(MIB, 1, 0, 2), note(MIB, 2, 0, 3)]
)
def test_an_impossible_note_is_corrupt(scheme, forged):
    with hostile_pair(scheme, max_message_bytes=4 * MIB) as (client, server):
        client.send(b"before")
        client.send(forged)
        assert server.recv() == b"before"
        for _ in range(2):
            with pytest.raises(errors.CorruptError):
                server.recv()


def test_a_message_that_the_host_has_no_memory_for_is_refused_and_costs_nothing():
    if (size := psutil.virtual_memory().total + MIB) > 64 << 30:
        pytest.skip("this host has more memory than a message can take")
    for scheme in ("shm", "tcp"):
        with pair(fresh(scheme)) as (client, server):
            with pytest.raises(MemoryError, match="not sent"), client.reserve(size):
                pass
            client.send(b"next")
            assert server.recv() == b"next"


def test_so_is_one_that_would_take_a_container_over_its_limit():
    source = """
import lanebench
with lanebench.listen("null://limited") as listener, lanebench.connect(listener.url) as channel:
    for size in (100 << 20, 200 << 20):
        try:
            with channel.reserve(size):
                print("room")
        except MemoryError as error:
            print(error.status)
"""
    script = "mount -t tmpfs tmpfs /sys/fs/cgroup && cd /sys/fs/cgroup"
    script += f" && echo {256 * MIB} >memory.max && echo anon {100 * MIB} >memory.stat"
    command = with_own_mounts(script, sys.executable, "-c", source)
    assert subprocess.check_output(command, text=True, timeout=100).split() == ["room", "oom"]


def test_a_copy_that_would_take_the_receiver_over_its_limit_is_refused_and_can_be_tried_again():
    source = """
import concurrent.futures, pathlib, lanebench, numpy
with lanebench.listen("shm://" + __import__("os").urandom(6).hex()) as listener:
    accepted = concurrent.futures.ThreadPoolExecutor().submit(listener.accept)
    client, server = lanebench.connect(listener.url), accepted.result()
client.send_array(numpy.zeros(64 << 20, "u1"))
limit = pathlib.Path("/sys/fs/cgroup/memory.max")
limit.write_text("1")
for receive in (server.recv, server.recv_array):
    try:
        receive()
    except MemoryError as error:
        print(error.status)
limit.write_text("max")
print(server.recv_array().size >> 20)
"""
    command = with_own_mounts("mount -t tmpfs tmpfs /sys/fs/cgroup", sys.executable, "-c", source)
    assert subprocess.check_output(command, text=True, timeout=100).split() == ["oom", "oom", "64"]


def test_an_array_that_outlives_its_channel_keeps_no_unread_message_in_memory():
    pool_bytes = pool_meter()
    with pair(fresh("shm")) as (client, server):
        client.send_array(np.ones(2 * MIB, np.uint8))
        client.send(bytes(20 * MIB))
        with server.receive_array() as kept:
            pass
    until(lambda: pool_bytes() < 4 * MIB)
    assert kept.all()


def test_what_a_child_keeps_of_an_abandoned_reservation_cannot_change_a_later_message():
    with pair(fresh("shm")) as (client, server):
        with contextlib.suppress(KeyError), client.reserve(2 * MIB) as view:
            kept = np.frombuffer(view, np.uint8)
            raise KeyError
        heard, told = os.pipe()
        if not (child := os.fork()):
            os.close(told)
            os.read(heard, 1)
            kept[:] = 9
            os._exit(0)
        del kept
        try:
            client.send(b"\2" * 2 * MIB)
        finally:
            os.close(heard)
            os.close(told)
            os.waitpid(child, 0)
        assert set(server.recv()) == {2}


def test_a_receiver_that_is_short_of_address_space_can_try_again():
    source = """
import resource, sys, lanebench, psutil
with lanebench.listen(sys.argv[1]) as listener:
    print(listener.address, flush=True)
    with listener.accept() as channel:
        used = psutil.Process().memory_info().vms
        resource.setrlimit(resource.RLIMIT_AS, (used + (16 << 20), resource.RLIM_INFINITY))
        try:
            channel.recv()
        except MemoryError as error:
            resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
            print(error.status, channel.recv().count(7))
"""
    for scheme in ("shm", "uds"):
        with program(source, fresh(scheme)) as (process, url), lanebench.connect(url) as channel:
            channel.send(b"\7" * 40 * MIB)
            assert process.stdout.readline() == f"oom {40 * MIB}\n"


def test_shm_still_carries_long_messages_where_no_pool_can_be_made():
    source = """
import concurrent.futures, lanebench, resource, sys
resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 30, 1 << 30))
def send(listener):
    with listener.accept() as channel:
        channel.send(b"x" * (40 << 20))
with lanebench.listen(sys.argv[1]) as listener, concurrent.futures.ThreadPoolExecutor() as pool:
    sending = pool.submit(send, listener)
    with lanebench.connect(listener.url) as channel:
        print(channel.recv().count(b"x") >> 20)
        sending.result()
"""
    command = [sys.executable, "-c", source, fresh("shm")]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert (done.returncode, done.stdout) == (0, "40\n"), done.stderr
