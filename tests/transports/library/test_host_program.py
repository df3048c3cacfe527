"""The library loses nothing when its program ends or is interrupted, and does it no harm."""

import asyncio
import contextlib
import fcntl
import gc
import importlib.util
import os
import select
import selectors
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from library_support import fresh, pair, program

import lanebench
from lanebench import errors
from lanebench.units import MIB

GRPC = pytest.param(
    "grpc", marks=pytest.mark.skipif(not importlib.util.find_spec("grpc"), reason="needs grpcio")
)

CHILD = """
import multiprocessing, sys, threading, lanebench

def send():
    lanebench.wait([channel])  # A message that is left unread makes a plain close reset TCP.
    for number in range(8):
        channel.send(bytes([number]) * 65536)

def work(how):
    global channel
    if how != "inherited":
        channel = lanebench.connect(sys.argv[1])
    if how == "thread":
        threading.Thread(target=lambda: threading.main_thread().join() or send()).start()
    else:
        send()
    print("sent", flush=True)

if __name__ == "__main__":
    if sys.argv[3] == "inherited":
        channel = lanebench.connect(sys.argv[1])
    child = multiprocessing.get_context(sys.argv[2]).Process(target=work, args=sys.argv[3:])
    child.start()
    child.join()
"""


@pytest.mark.parametrize(
    ("start", "how"),
    [("fork", "own"), ("fork", "inherited"), ("fork", "thread"), ("forkserver", "own")],
)
def test_a_child_of_multiprocessing_delivers_what_it_sent(tmp_path, start, how):
    (script := tmp_path / "child.py").write_text(CHILD)
    with lanebench.listen(fresh("tcp")) as listener:
        command = [sys.executable, script, listener.url, start, how]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as parent, listener.accept() as end:
            end.send(bytes(200_000), 0)
            end.send(b"never read", 0)
            assert parent.stdout.readline() == b"sent\n"
            # This gives a child that does not wait for its messages the time to end.
            with contextlib.suppress(subprocess.TimeoutExpired):
                parent.wait(0.3)
            assert [end.recv()[0] for _ in range(8)] == list(range(8))
            with pytest.raises(ConnectionError):
                end.recv()
        assert parent.returncode == 0


@pytest.mark.parametrize("scheme", ["shm", "tcp", GRPC])
def test_a_channel_that_is_collected_in_a_cycle_delivers_what_it_sent(scheme):
    with lanebench.listen(fresh(scheme)) as listener, ThreadPoolExecutor(1) as pool:
        receiving = pool.submit(listener.accept)
        cycle = [lanebench.connect(listener.url)]
        cycle.append(cycle)
        with receiving.result() as server:
            server.send(b"never read")
            cycle[0].send(b"x" * 20 * MIB, timeout=0)
            receiving = pool.submit(server.recv)
            del cycle
            gc.collect()
            assert receiving.result() == b"x" * 20 * MIB
            with pytest.raises(ConnectionError):
                server.recv()


class Interrupt(Exception):
    pass


@contextlib.contextmanager
def raising_on(number):
    def interrupt(*_):
        raise Interrupt

    before = signal.signal(number, interrupt)
    try:
        yield
    finally:
        signal.signal(number, before)


@pytest.mark.parametrize("call", ["recv", "recv_into", "recv_array", "recv_arrays"])
def test_a_signal_that_comes_while_a_message_is_being_released_does_not_take_it(call):
    """The receive rings a sender that sleeps for a slot, and here the kernel answers that ring
    with SIGIO. So the signal always comes at the last moment, after the copy."""
    array = np.arange(5)
    with pair(fresh("shm"), slots=1) as (client, server), raising_on(signal.SIGIO):
        if call == "recv_arrays":
            client.send_arrays({"one": array})
        else:
            (client.send_array if call == "recv_array" else client.send)(array)
        assert client._arm(2, True)
        fcntl.fcntl(client._socket, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(client._socket, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
        buffer = np.zeros_like(array)
        arguments = [buffer] * (call == "recv_into")
        with pytest.raises(Interrupt):
            getattr(server, call)(*arguments)
        fcntl.fcntl(client._socket, fcntl.F_SETFL, os.O_NONBLOCK)
        client.send(b"next")
        buffer[:] = 0
        got = getattr(server, call)(*arguments, 0)
        got = buffer if arguments else got["one"] if call == "recv_arrays" else got
        assert bytes(got) == array.tobytes()
        assert server.recv() == b"next"


def test_no_signal_costs_accept_a_connection():
    """Each signal comes a little later than the last, until one misses the call."""
    source = """
import contextlib, lanebench, signal, sys
from concurrent.futures import ThreadPoolExecutor
signal.signal(signal.SIGALRM, signal.default_int_handler)
with lanebench.listen(sys.argv[1]) as listener, ThreadPoolExecutor(1) as pool:
    for turn in range(200):
        dialled, accepted = pool.submit(lanebench.connect, listener.url), []
        assert lanebench.wait([listener])
        client, delay_s = dialled.result(), turn / 1e7
        while not accepted:
            with contextlib.suppress(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, delay_s := 1.1 * delay_s + 1e-6)
                accepted.extend(map(listener.accept, [1]))  # C keeps what the call returns
                signal.setitimer(signal.ITIMER_REAL, 0)
        client.close()
        accepted[0].close()
"""
    subprocess.run([sys.executable, "-c", source, fresh("uds")], check=True, timeout=120)


def test_a_signal_does_not_cut_short_the_import_that_a_first_array_needs():
    source = """
import lanebench, signal, sys
from concurrent.futures import ThreadPoolExecutor
ARRAYS = "lanebench.transports.interface.arrays"
class Interrupting:
    def find_spec(self, name, *_):
        if name == ARRAYS:
            signal.raise_signal(signal.SIGINT)
with lanebench.listen(sys.argv[1]) as listener, ThreadPoolExecutor(1) as pool:
    dialled = pool.submit(lanebench.connect, listener.url)
    with listener.accept() as server, dialled.result() as client:
        sys.meta_path.insert(0, Interrupting())
        try:
            client.send_arrays({})
        except KeyboardInterrupt:
            print(ARRAYS in sys.modules)
"""
    command = [sys.executable, "-c", source, fresh("shm")]
    assert subprocess.check_output(command, text=True, timeout=120) == "True\n"


def test_any_signal_is_held_back_from_a_transport_in_python_and_then_answered():
    with lanebench.publish(fresh("shm")) as writer, lanebench.subscribe(writer.url) as reader:
        publish = writer._link.publish
        writer._link.publish = lambda size: signal.raise_signal(signal.SIGWINCH) or publish(size)
        with raising_on(signal.SIGWINCH), pytest.raises(Interrupt):
            writer.send(b"whole")
            select.select([], [], [], 5)
        assert reader.recv(0) == b"whole"


def test_a_handlers_exception_is_not_put_off_until_the_calls_own_is_being_handled():
    def fail(size):
        signal.raise_signal(signal.SIGWINCH)
        raise KeyError

    with lanebench.publish(fresh("shm")) as writer, raising_on(signal.SIGWINCH):
        writer._link.reserve = fail
        try:
            writer.send(b"")
        except Interrupt as error:
            assert isinstance(error.__context__, KeyError)
        else:
            pytest.fail("the handler's exception was lost")


def test_what_the_kernel_does_with_signals_is_left_as_it_was():
    source = """
import ctypes, faulthandler, signal, sys, lanebench
def actions():
    room = [ctypes.create_string_buffer(256) for _ in range(31)]
    for number, each in enumerate(room, 1):
        ctypes.CDLL(None).sigaction(number, None, each)
    return [(each[:8], each[136:140], signal.getsignal(n)) for n, each in enumerate(room, 1)]
for number in (signal.SIGTERM, signal.SIGCHLD):
    signal.signal(number, print)
faulthandler.register(signal.SIGTERM, chain=True)
signal.siginterrupt(signal.SIGCHLD, False)
before = actions()
with lanebench.listen(sys.argv[1]) as listener:
    print(listener.address, flush=True)
    listener.accept().close()
with lanebench.publish(sys.argv[1]) as writer:
    writer.send(b"")
print(actions() == before)
"""
    with program(source, fresh("uds")) as (process, url), lanebench.connect(url):
        assert process.stdout.readline() == "True\n"


async def aio_pair(scheme, **options):
    async with await lanebench.aio.listen(fresh(scheme), **options) as listener:
        connecting = lanebench.aio.connect(listener.url, wait=options.get("wait", "adaptive"))
        return await asyncio.gather(listener.accept(), connecting)


@pytest.mark.parametrize("scheme", ["shm", "tcp", GRPC])
def test_a_task_that_waits_to_receive_does_not_hold_up_one_that_waits_to_send(scheme):
    async def main():
        near, far = await aio_pair(scheme, slots=2, wait="block")
        async with near, far:
            answer = asyncio.ensure_future(near.recv())
            sending = asyncio.gather(*(near.send(bytes([n]) * MIB) for n in range(12)))
            for number in range(12):
                await asyncio.sleep(0.002)
                assert (await far.recv())[0] == number
            await far.send(b"all here")
            await sending
            return await answer

    assert asyncio.run(main()) == b"all here"


def test_a_long_copy_is_made_off_the_loop():
    async def main():
        near, far = await aio_pair("shm")
        async with near, far:
            for call in (near.send(bytes(5 * MIB)), far.recv()):
                task = asyncio.ensure_future(call)
                await asyncio.sleep(0)
                assert not task.done()
                await task

    asyncio.run(main())


@pytest.mark.parametrize("scheme", ["shm", "tcp"])
def test_the_loop_keeps_a_waiting_task_but_not_a_dropped_channel(scheme):
    async def echo_once(channel):
        await channel.send(await channel.recv())

    async def main():
        near, far = await aio_pair(scheme, wait="block")
        asyncio.ensure_future(echo_once(far))  # noqa: RUF006
        del far
        await asyncio.sleep(0.01)
        gc.collect()
        async with near:
            await near.send(b"hello")
            assert await near.recv() == b"hello"
            with pytest.raises(ConnectionError):
                await near.recv()

    asyncio.run(main())


@pytest.mark.parametrize("scheme", ["shm", "tcp"])
def test_a_server_on_descriptors_alone_knows_who_its_clients_are(scheme):
    def ask():
        with lanebench.connect(listener.url) as channel:
            channel.send(b"who?")
            return channel.recv().decode(), channel.peer

    with (
        ThreadPoolExecutor(3) as pool,
        lanebench.listen(fresh(scheme)) as listener,
        selectors.DefaultSelector() as selector,
    ):
        selector.register(listener, selectors.EVENT_READ)
        asking, ended = [pool.submit(ask) for _ in range(3)], 0
        while ended < 3:
            ready = selector.select(60)
            assert ready
            for (item, *_), _ in ready:
                try:
                    if item is listener:
                        selector.register(listener.accept(0), selectors.EVENT_READ)
                    elif item.recv(0):
                        item.send(f"{item.peer.pid} {item.peer.uid} {item.peer.address}".encode())
                except TimeoutError:
                    pass
                except ConnectionError:
                    selector.unregister(item)
                    item.close()
                    ended += 1
        assert selector.select(0) == []
    for told, server in (each.result() for each in asking):
        if scheme == "shm":
            assert told == f"{os.getpid()} {os.geteuid()} None" and server.pid == os.getpid()
        else:
            assert told.startswith("None None 127.0.0.1:") and server.address == listener.address


def test_a_channels_descriptor_is_readable_only_while_there_is_a_message():
    with pair(fresh("shm")) as (client, server):

        def readable():
            return bool(select.select([server], [], [], 0)[0])

        client.send(b"before anyone asked")
        for count in (1, 3):
            for _ in range(count):
                assert readable() and server.recv(0)
            assert not readable()
            for _ in range(3):
                client.send(b"more")
    with pair(fresh("shm"), wait="spin") as (client, _), pytest.raises(ValueError, match="spin"):
        client.fileno()


def test_a_url_keeps_its_settings_and_has_the_real_port():
    with lanebench.listen(url := fresh("shm") + "?copy=plain") as listener:
        assert listener.url == url
    with lanebench.listen("tcp://127.0.0.1:0") as listener:
        assert listener.url == f"tcp://{listener.address}" and not listener.url.endswith(":0")


def test_errors_name_arguments_and_not_flags():
    from lanebench.transports.library import registry, urls

    with pytest.raises(ValueError) as raised, urls._naming_arguments(registry.load("rdma")):
        raise errors.ConfigurationError(
            "no.",
            "Lower --size or --slots, --gid-index or --peer-device (docker run --device).",
        )
    assert str(raised.value).endswith(
        "Lower max_message_bytes or slots, ?gid_index= or the peer's ?device= "
        "(docker run --device)."
    )
