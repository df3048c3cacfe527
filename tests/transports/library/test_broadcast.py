"""publish and subscribe, beyond what the conformance suite asks of every transport."""

import asyncio
import contextlib
import gc
import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from engine_support import require_engines
from library_support import fresh, pair, pool_meter, program
from support import until

import lanebench
from lanebench import errors
from lanebench.transports.interface import arrays as array_format
from lanebench.transports.interface.instruments import writer_for
from lanebench.units import KIB, MIB

STUCK_READER = """
import sys, time, lanebench
reader = lanebench.subscribe(sys.argv[1])
print(flush=True)
with reader.receive() as view:
    print("holding", flush=True)
    time.sleep(600)
"""


@contextlib.contextmanager
def broadcast(count, scheme="shm", **options):
    with lanebench.publish(fresh(scheme), **options) as writer, contextlib.ExitStack() as stack:
        yield writer, [stack.enter_context(lanebench.subscribe(writer.url)) for _ in range(count)]


def test_a_message_lies_in_memory_once_however_many_read_it():
    array, pool_bytes = np.arange(MIB), pool_meter()
    with broadcast(8) as (writer, readers):
        writer.send_arrays({"step": array})
        assert array.nbytes <= pool_bytes() < 1.5 * array.nbytes
        assert lanebench.wait(readers, 0) != []
        for reader in readers:
            assert np.array_equal(reader.recv_arrays()["step"], array)
        until(lambda: pool_bytes() < MIB)


def test_more_readers_than_the_pool_has_seats_are_sent_copies():
    with broadcast(66, max_message_bytes=32 * KIB, slots=2) as (writer, readers):
        for fill in (b"a", b"b"):
            with writer.reserve(32 * KIB) as view:
                view[:] = fill * len(view)
        for fill in (b"a", b"b"):
            assert {reader.recv() for reader in readers} == {fill * 32 * KIB}


@pytest.mark.parametrize("scheme", ["shm", "tcp"])
def test_only_the_slow_reader_is_named_and_once_it_is_killed_the_writer_goes_on(scheme):
    pool_bytes = pool_meter()
    with broadcast(1, scheme, slots=2) as (writer, [prompt]):
        got = []
        draining = threading.Thread(target=lambda: got.extend(m[0] for m in iter(prompt.recv, b"")))
        with program(STUCK_READER, writer.url) as (stuck, _):
            draining.start()
            writer.send(bytes(6 * MIB))
            assert stuck.stdout.readline() == "holding\n"
            sent = 1
            while True:
                try:
                    writer.send(bytes([sent]) * 6 * MIB, 0.2)
                    sent += 1
                except TimeoutError as error:
                    if (named := re.findall(r"pid (\d+)", str(error))) == [str(stuck.pid)]:
                        break
                    assert str(os.getpid()) in named  # On a busy host the other can lag too.
        writer.send(b"")
        draining.join()
        assert got == list(range(sent))
        until(lambda: writer.readers == 1 and pool_bytes() < MIB)


def test_a_dead_readers_blocks_are_freed_while_the_writer_is_idle():
    pool_bytes = pool_meter()
    with broadcast(0) as (writer, _):
        with program(STUCK_READER, writer.url) as (stuck, _):
            for _ in range(3):
                writer.send(bytes(8 * MIB))
            assert stuck.stdout.readline() == "holding\n"
            assert pool_bytes() >= 24 * MIB
        until(lambda: pool_bytes() < MIB)


def test_so_is_a_block_that_a_reader_let_go_of_just_before_it_was_killed():
    source = """
import os, sys, time, lanebench
reader = lanebench.subscribe(sys.argv[1])
print(flush=True)
lanebench.wait([reader])
time.sleep(1)  # The writer has stopped looking after the block by now.
reader.recv()
os._exit(0)
"""
    pool_bytes = pool_meter()
    with broadcast(0) as (writer, _), program(source, writer.url) as (reader, _):
        writer.send(bytes(8 * MIB))
        assert reader.wait(60) == 0
        until(lambda: pool_bytes() < MIB)


@pytest.mark.parametrize("scheme", ["shm", "tcp"])
def test_a_reader_that_joins_while_a_message_is_written_in_place_gets_it(scheme):
    with broadcast(0, scheme, slots=1) as (writer, _):
        with writer.reserve(5) as view:
            reader = lanebench.subscribe(writer.url)
            view[:] = b"first"
        with reader:
            assert reader.recv() == b"first"


def test_arrays_whose_block_is_taken_back_while_they_are_copied_are_not_returned(monkeypatch):
    def close_meanwhile(message, read=array_format.arrays_in):
        found = read(message)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(reader.close).result()
        until(lambda: writer.readers == 0)
        return found

    with broadcast(1) as (writer, [reader]):
        writer.send_arrays({"step": np.ones(10_000)})
        monkeypatch.setattr(array_format, "arrays_in", close_meanwhile)
        with pytest.raises(ValueError, match="channel is closed"):
            reader.recv_arrays()


def test_an_array_outlives_its_subscription_though_the_writer_takes_the_block_back():
    with broadcast(2) as (writer, [leaving, staying]):
        writer.send_array(np.full(10_000, 1))
        with leaving.receive_array() as kept:
            leaving.close()
        until(lambda: writer.readers == 1)
        for fill in range(1, 5):
            assert set(staying.recv_array()) == {fill}
            writer.send_array(np.full(10_000, fill + 1))
        assert set(kept) == {1}


def test_also_in_a_program_in_which_ucx_has_hooked_the_memory_calls():
    require_engines("ucx")
    source = """
import concurrent.futures, lanebench, numpy
with lanebench.listen("ucx://127.0.0.1:0") as listener:
    accepted = concurrent.futures.ThreadPoolExecutor().submit(listener.accept)
    lanebench.connect(listener.url).close()
    accepted.result().close()
with lanebench.publish("shm://" + __import__("os").urandom(6).hex()) as writer:
    with lanebench.subscribe(writer.url) as reader:
        writer.send_array(numpy.full(10_000, 1))
        with reader.receive_array() as kept:
            pass
    with lanebench.subscribe(writer.url):
        assert writer.readers == 1
        writer.send_array(numpy.full(10_000, 2))
        print(*set(kept))
"""
    assert subprocess.check_output([sys.executable, "-c", source], text=True, timeout=100) == "1\n"


def test_what_a_writer_keeps_of_a_reservation_cannot_change_the_message():
    with broadcast(1) as (writer, [reader]):
        with writer.reserve(MIB) as view:
            kept = np.frombuffer(view, np.uint8)
            kept[:] = 1
        kept[:] = 2
        assert reader.recv() == b"\1" * MIB


@pytest.mark.parametrize("scheme", ["shm", "tcp"])
def test_a_killed_writer_is_an_error_in_every_reader_even_if_its_child_lives_on(scheme):
    source = """
import os, sys, time, lanebench
writer = lanebench.publish(sys.argv[1])
print(writer.url, flush=True)
writer.wait_for(readers=2)
if not os.fork():
    try:
        writer.send(b"child")
    except ValueError as error:
        print(str(error).splitlines()[0], flush=True)
    sys.stdin.read()
    os._exit(0)
writer.send(bytes(50_000))
time.sleep(600)
"""
    command, pipe = [sys.executable, "-c", source, fresh(scheme)], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as writer:
        try:
            url = writer.stdout.readline().strip()
            readers = [lanebench.subscribe(url) for _ in range(2)]
            assert "stayed with the parent" in writer.stdout.readline()
            until(lambda: len(lanebench.wait(readers)) == 2)
        finally:
            writer.kill()
        for reader in readers:
            with reader, pytest.raises(ConnectionError):
                assert reader.recv() == bytes(50_000)
                reader.recv()


def test_the_wrong_call_at_the_other_end_is_named():
    with broadcast(0) as (writer, _):
        with pytest.raises(ValueError, match="Use subscribe"):
            lanebench.connect(writer.url)
        with pytest.raises(TimeoutError, match="only 0 of 3 readers"):
            writer.wait_for(3, timeout=0.01)
        writer.send(b"to nobody")
        with pytest.raises(ValueError, match="-1 readers"):
            writer.wait_for(-1)
    with lanebench.listen(fresh("shm")) as listener, ThreadPoolExecutor(1) as pool:
        subscribing = pool.submit(lanebench.subscribe, listener.url)
        until(lambda: not lanebench.wait([listener], 0) and subscribing.done())
        assert "Use connect" in str(subscribing.exception())
    for use in (lambda: writer.send(b""), lambda: writer.wait_for(1)):
        with pytest.raises(ValueError, match="publisher is closed"):
            use()


def test_a_publisher_that_is_dropped_closes_and_frees_its_address():
    writer = lanebench.publish(url := fresh("shm"))
    with lanebench.subscribe(url) as reader:
        writer.send(b"last")
        del writer
        gc.collect()
        assert reader.recv() == b"last"
        with pytest.raises(ConnectionError):
            reader.recv()
    lanebench.publish(url).close()


@pytest.mark.parametrize("scheme", ["shm", "tcp"])
def test_under_asyncio(scheme):
    arrays = [np.arange(size) for size in (1, 10_000, MIB, 3, 4, 5)]

    async def read(url):
        async with await lanebench.aio.subscribe(url) as reader:
            return [np.array_equal(await reader.recv_array(), array) for array in arrays]

    async def main():
        async with await lanebench.aio.publish(fresh(scheme), slots=1) as writer:
            reading = asyncio.gather(read(writer.url), read(writer.url))
            await writer.wait_for(readers=2)
            for array in arrays:
                await writer.send_array(array)
            return await reading

    assert asyncio.run(main()) == [[True] * len(arrays)] * 2


def test_a_fan_over_channels_that_are_already_connected_reports_a_lost_reader():
    with pair(fresh("shm")) as (near, far), pair(fresh("shm")) as (other_near, other_far):
        near.send(b"own pool" * MIB)
        with writer_for([near, other_near]) as writer:
            writer.send(message := b"shared" * MIB)
            assert far.recv() == b"own pool" * MIB
            assert far.recv() == other_far.recv() == message
            far.send(b"an answer")
            assert near.recv() == b"an answer"
            other_far.close()
            with pytest.raises(errors.PeerLostError):
                writer.send(b"next")
