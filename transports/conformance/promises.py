"""The promises of docs/library.md, in their order. long_messages.py has the one about views."""

import contextlib
import math
import os
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pytest

import lanebench
from lanebench import errors
from lanebench.transports.conformance.base import Base
from lanebench.transports.interface.channel import Channel
from lanebench.transports.library import registry
from lanebench.units import KIB, MIB

_SERVER = """
import sys, lanebench
listener = lanebench.listen(sys.argv[1], max_message_bytes=64, slots=4, wait=sys.argv[2])
print(listener.address, flush=True)
channel = listener.accept(timeout=600)
print("accepted", flush=True)
sys.stdin.read()
"""
#: The exit status of a child that was told that the transport cannot cross a fork.
_STRANDED = 3


class Promises(Base):
    def test_an_end_with_an_unread_message_still_delivers_all_that_it_sent(self) -> None:
        messages = [bytes([n]) * 64 * KIB for n in range(16)]
        with ThreadPoolExecutor(1) as pool, self.pair(slots=16) as (client, server):
            server.send(b"never read")
            assert lanebench.wait([client]) == [client]
            server.send(b"nor is this")
            for message in messages:
                client.send(message)
            closing = pool.submit(client.close)
            assert [server.recv() for _ in messages] == messages
            closing.result()
            with pytest.raises(errors.PeerLostError):
                server.recv()

    def test_two_ends_that_both_send_and_then_both_receive_do_not_stall(self) -> None:
        def swap(channel: Channel, fill: int) -> list[int]:
            for number in (fill, fill + 1):
                channel.send(bytes([number]) * (8 * MIB), math.inf)
            return [channel.recv().count(number) for number in (10 - fill, 11 - fill)]

        with ThreadPoolExecutor(2) as pool, self.pair(8 * MIB, slots=2) as ends:
            swaps = pool.map(swap, ends, (1, 9), timeout=2 * self.timeout_s)
            assert list(swaps) == [[8 * MIB] * 2] * 2

    def test_a_send_to_a_peer_that_has_closed_is_reported(self) -> None:
        with self.pair() as (client, server):
            server.close()
            with pytest.raises(errors.PeerLostError):
                client.send(b"anyone?")
                client.close()

    def test_a_peer_that_reads_everything_and_closes_first_is_no_error(self) -> None:
        with self.pair() as (client, server):
            client.send(b"last")
            assert server.recv() == b"last"
            server.close()
            client.close()
            with pytest.raises(errors.ClosedError):
                client.recv()

    @pytest.mark.parametrize("waiting", [False, True], ids=["idle", "in-a-call"])
    def test_a_child_that_closes_its_copies_harms_nobody(self, waiting: bool) -> None:
        with ThreadPoolExecutor(1) as pool, self.pair() as (client, server):
            receiving = pool.submit(server.recv) if waiting else None
            client.send(b"before")
            assert (receiving.result() if receiving else server.recv()) == b"before"
            receiving = pool.submit(server.recv) if waiting else None
            assert _in_child(client.close, lambda: server.__exit__(None, None, None)) == 0
            client.send(b"after")
            server.send(receiving.result() if receiving else server.recv())
            assert client.recv() == b"after"

    def test_the_first_to_use_a_channel_after_a_fork_has_it(self) -> None:
        with self.pair() as (client, server):
            status = _in_child(lambda: client.send(b"child"))
            if status == _STRANDED:
                client.send(b"parent")
                assert server.recv() == b"parent"
                return
            assert status == 0
            with pytest.raises(errors.ClosedError, match="another process"):
                client.send(b"parent")
            client.close()
            assert server.recv() == b"child"
            with pytest.raises(errors.PeerLostError):
                server.recv()

    def test_a_view_that_is_open_at_a_fork_stays_with_the_parent(self) -> None:
        def refused() -> None:
            with pytest.raises(errors.ClosedError, match="fork"):
                client.recv(0)

        with self.pair() as (client, server):
            with client.reserve(2) as slot:
                slot[:] = b"hi"
                assert _in_child(refused, client.close) == 0
            assert server.recv() == b"hi"

    def test_a_child_that_closes_its_listener_harms_nobody(self) -> None:
        transport = registry.load(self.transport)
        terms = self.options(max_message_bytes=64, slots=2)
        with transport.listen(self.address(), terms) as listener, ThreadPoolExecutor(1) as pool:
            assert _in_child(listener.close) == 0
            accepted = pool.submit(listener.accept)
            with transport.connect(listener.address, terms) as client, accepted.result() as server:
                client.send(b"hi")
                assert server.recv() == b"hi"

    def test_threads_share_a_channel(self) -> None:
        messages = [bytes([n]) * (n * 997 % 60_000 + 1) for n in range(60)]

        def receive(number: int) -> bytes:
            if number % 2:
                return server.recv()
            with server.receive() as view:
                return bytes(view)

        with (
            ThreadPoolExecutor(3) as senders,
            ThreadPoolExecutor(3) as receivers,
            self.pair() as (client, server),
        ):
            sending = senders.map(client.send, messages)
            assert sorted(receivers.map(receive, range(len(messages)))) == messages
            list(sending)

    def test_threads_share_a_listener(self) -> None:
        transport, count = registry.load(self.transport), 4
        terms = self.options(max_message_bytes=64, slots=2)

        def serve() -> None:
            with listener.accept() as channel:
                channel.send(channel.recv())
                assert lanebench.wait([channel]) == [channel]

        def call(number: int) -> int:
            with transport.connect(listener.address, terms) as channel:
                channel.send(bytes([number]))
                return channel.recv()[0]

        with (
            ThreadPoolExecutor(2 * count) as pool,
            transport.listen(self.address(), terms) as listener,
        ):
            servers = [pool.submit(serve) for _ in range(count)]
            assert list(pool.map(call, range(count))) == list(range(count))
            assert [server.result() for server in servers] == [None] * count

    def test_ctrl_c_at_any_moment_leaves_a_channel_whole(self) -> None:
        with self.pair(slots=4) as (client, server), _alarms_as_ctrl_c():
            for number in range(60):
                sent = 0
                with pytest.raises(KeyboardInterrupt):
                    signal.setitimer(signal.ITIMER_REAL, 0.0005 + number * 3e-5)
                    for sent in range(1 << 32):
                        with client.reserve(8) as slot:
                            slot[:] = sent.to_bytes(8, "little")
                        with server.receive() as view:
                            assert int.from_bytes(view, "little") == sent
                client.send(b"end")
                left = list(iter(server.recv, b"end"))
                assert left in ([], [sent.to_bytes(8, "little")])

    def test_arguments_take_numpy_integers_and_are_refused_by_their_cause(self) -> None:
        url, wait = self.url(self.address()), self.options().wait
        number: Any = np.int64
        lanebench.listen(url, max_message_bytes=number(64), slots=number(2), wait=wait).close()
        wrong: Any = 1e3
        with pytest.raises(errors.ConfigurationError, match="whole number"):
            lanebench.listen(url, max_message_bytes=wrong, wait=wait)
        with self.pair(number(100), number(2)) as (client, server):
            for objects in (np.array([{}]), np.zeros(1, [("day", "M8[D]"), ("what", "O")])):
                for use in (client.send, client.send_array, server.recv_into):
                    with pytest.raises(errors.ConfigurationError, match="Python objects"):
                        use(objects)
            for timeout in (-1, math.nan):
                with pytest.raises(ValueError, match="number of seconds"):
                    server.recv(timeout)
            with pytest.raises(errors.ConfigurationError, match="-1 bytes"):
                client.reserve(-1)
            with client.reserve(number(3), number(30)) as slot:
                slot[:] = b"abc"
            assert server.recv() == b"abc"

    def test_a_live_address_is_never_taken_over(self) -> None:
        transport, terms = registry.load(self.transport), self.options(slots=2)
        with transport.listen(self.address(), terms) as listener:
            for _ in range(2):
                with pytest.raises(errors.ConfigurationError, match="in use"):
                    transport.listen(listener.address, terms)

    def test_a_killed_server_is_reported_and_can_start_again(self) -> None:
        transport, terms = registry.load(self.transport), self.options(slots=2)
        if not transport.capabilities.crosses_processes:
            pytest.skip(f"{self.transport} stays within one process")
        command = [sys.executable, "-c", _SERVER, self.url(self.address()), terms.wait]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as server:
            try:
                assert server.stdout
                client = transport.connect(address := server.stdout.readline().strip(), terms)
                assert server.stdout.readline() == "accepted\n"
            finally:
                server.kill()
        with pytest.raises(errors.PeerLostError), client:
            client.send(b"anyone?")
        with transport.listen(address, terms) as listener, ThreadPoolExecutor(1) as pool:
            accepted = pool.submit(listener.accept)
            with transport.connect(address, terms) as client, accepted.result() as again:
                client.send(b"hi")
                assert again.recv() == b"hi"


def _in_child(*steps: Callable[[], object]) -> int:
    """The exit status of a forked child that takes the steps."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    try:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(60)
        for step in steps:
            step()
        os._exit(0)
    except BaseException as error:
        if "cannot cross a fork" in str(error):
            os._exit(_STRANDED)
        traceback.print_exc()
    finally:
        os._exit(1)


@contextlib.contextmanager
def _alarms_as_ctrl_c() -> Iterator[None]:
    """A timer can strike between any two steps, as a thread that needs the GIL cannot."""
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("signals reach only the main thread")
    timer = signal.setitimer(signal.ITIMER_REAL, 0)
    handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, *timer)
