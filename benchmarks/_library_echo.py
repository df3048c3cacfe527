"""Round trips between two pinned Python processes, as a program would write them.

Usage: CONTENDER SIZE CLIENT_CPU SERVER_CPU. It prints the median round trip in nanoseconds.

The client sends an array from its own memory and gets an equal one back. Each library is used as
its documentation advises, and may leave a received array wherever it lands.
"""

import asyncio
import contextlib
import ctypes
import functools
import multiprocessing
import os
import signal
import socket
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import lanebench
from lanebench.native.bindings import private_memory

_WARM_UP_S, _TIMED_S, _LEAST_TRIPS = 0.1, 0.2, 9
_NAME = f"lanebench-peers-{os.getpid()}"


def _trips() -> Iterator[None]:
    """Times what its caller does between two yields, and prints the median."""
    for span_s in (_WARM_UP_S, _TIMED_S):
        stamps = [time.perf_counter_ns()]
        while len(stamps) <= _LEAST_TRIPS or stamps[-1] - stamps[0] < span_s * 1e9:
            yield
            stamps.append(time.perf_counter_ns())
    print(statistics.median(np.diff(stamps).tolist()), flush=True)


def _serve(server: Callable[[], object]) -> None:
    """Runs it in a process of its own, which ends with this one."""

    def pinned() -> None:
        os.sched_setaffinity(0, [int(sys.argv[4])])
        with contextlib.suppress(ConnectionError, EOFError):
            server()

    multiprocessing.get_context("fork").Process(target=pinned, daemon=True).start()


def _on_lanebench(
    array: Any, answer: Callable[[Any], object], scheme: str = "shm", idle: int = 0
) -> list[lanebench.Channel]:
    """The client's channels, the busy one last. `answer` serves one message of the server's."""
    url = f"{scheme}://{_NAME}"

    def server() -> None:
        with lanebench.listen(url) as listener:
            channels = [listener.accept() for _ in range(idle + 1)]
        while True:
            answer(channels)

    _serve(server)
    return [lanebench.connect(url) for _ in range(idle + 1)]


def views(array: Any, hands_back: bool = True) -> Any:
    """A long array that is sent back from its view is not copied. Otherwise both ends copy."""

    def answer(channels: Any) -> None:
        with channels[0].receive_array() as request:
            channels[0].send_array(request if hands_back else array)

    [channel] = _on_lanebench(array, answer)
    for _ in _trips():
        channel.send_array(array)
        with channel.receive_array() as reply:
            pass
    return reply


def arrays(array: Any) -> Any:
    [channel] = _on_lanebench(array, lambda ours: ours[0].send_array(ours[0].recv_array()))
    for _ in _trips():
        channel.send_array(array)
        reply = channel.recv_array()
    return reply


def _bytes_over(channels: list[lanebench.Channel], array: Any) -> Any:
    channel, message = channels[-1], array.tobytes()
    for _ in _trips():
        channel.send(message)
        reply = channel.recv()
    return np.frombuffer(reply, array.dtype)


def plain(array: Any) -> Any:
    return _bytes_over(_on_lanebench(array, lambda ours: ours[0].send(ours[0].recv())), array)


def buffers(array: Any) -> Any:
    """`send` and `recv_into`, with buffers that start on a page, as the native loop's do."""
    message, reply = (private_memory(array.nbytes) for _ in range(2))
    message[:] = array.tobytes()

    def answer(channels: Any) -> None:
        channels[0].recv_into(reply)
        channels[0].send(reply)

    [channel] = _on_lanebench(array, answer)
    for _ in _trips():
        channel.send(message)
        channel.recv_into(reply)
    return np.frombuffer(reply, array.dtype)


def waiting(scheme: str, idle: int, array: Any) -> Any:
    def answer(channels: Any) -> None:
        for channel in lanebench.wait(channels):
            channel.send(channel.recv())

    return _bytes_over(_on_lanebench(array, answer, scheme, idle), array)


def pyzmq(array: Any) -> Any:
    import zmq

    def send(end: Any, array: Any) -> None:
        end.send_json({"dtype": str(array.dtype), "shape": array.shape}, zmq.SNDMORE)
        end.send(array, copy=False)

    def receive(end: Any) -> Any:
        about = end.recv_json()
        items = end.recv(copy=array.nbytes < zmq.COPY_THRESHOLD)
        return np.frombuffer(items, about["dtype"]).reshape(about["shape"])

    def server() -> None:
        end = zmq.Context().socket(zmq.PAIR)
        end.bind(f"ipc://@{_NAME}")
        while True:
            send(end, receive(end))

    _serve(server)
    end = zmq.Context().socket(zmq.PAIR)
    end.connect(f"ipc://@{_NAME}")
    for _ in _trips():
        send(end, array)
        reply = receive(end)
    return reply


def pipe(array: Any) -> Any:
    near, far = multiprocessing.Pipe()

    def server() -> None:
        while True:
            far.send(far.recv())

    _serve(server)
    for _ in _trips():
        near.send(array)
        reply = near.recv()
    return reply


def torch_queues(array: Any) -> Any:
    """The tensor's shared memory is reused, and the server hands it back without a copy."""
    import torch
    import torch.multiprocessing

    torch.set_num_threads(1)
    there, back = (torch.multiprocessing.SimpleQueue() for _ in range(2))

    def server() -> None:
        while True:
            back.put(there.get())

    _serve(server)
    ours = torch.from_numpy(array)
    shared = torch.empty_like(ours).share_memory_()
    for _ in _trips():
        there.put(shared.copy_(ours))
        reply = back.get()
    return reply.numpy()


def iceoryx2(array: Any) -> Any:
    """Both ends know the dtype and the shape beforehand, which favours it."""
    import iceoryx2 as iox2

    def ports(*ways: str) -> tuple[Callable[[Any], int], Callable[[], tuple[Any, Any]]]:
        iox2.set_log_level(iox2.LogLevel.Error)
        node = iox2.NodeBuilder.new().create(iox2.ServiceType.Ipc)
        outward, inward = (
            node.service_builder(iox2.ServiceName.new(f"{_NAME}/{way}"))
            .publish_subscribe(iox2.Slice[ctypes.c_uint8])
            .open_or_create()
            for way in ways
        )
        subscriber = inward.subscriber_builder().create()
        publisher = outward.publisher_builder().initial_max_slice_len(array.nbytes).create()
        items = ctypes.c_uint8 * array.nbytes

        def over(sample: Any) -> Any:
            return np.frombuffer(items.from_address(sample.payload_ptr), array.dtype)

        def send(source: Any) -> int:
            sample = publisher.loan_slice_uninit(array.nbytes)
            over(sample)[:] = source
            return int(sample.assume_init().send())

        def receive() -> tuple[Any, Any]:
            while (sample := subscriber.receive()) is None:
                pass  # The harness ends a program that waits for ever.
            return over(sample), sample

        return send, receive

    def server() -> None:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # so that it frees its segments
        send, receive = ports("pong", "ping")
        while True:
            send((held := receive())[0])
            del held

    _serve(server)
    send, receive = ports("ping", "pong")
    while not send(array):  # until the server has subscribed
        time.sleep(0.001)
    held = receive()
    for _ in _trips():
        del held
        send(array)
        held = receive()
    return held[0].copy()


def aio(array: Any) -> Any:
    url, message = f"shm://{_NAME}", array.tobytes()

    async def server() -> None:
        listener = await lanebench.aio.listen(url)
        channel = await listener.accept()
        while True:
            await channel.send(await channel.recv())

    async def client() -> bytes:
        async with await lanebench.aio.connect(url) as channel:
            for _ in _trips():
                await channel.send(message)
                reply = await channel.recv()
        return reply

    _serve(lambda: asyncio.run(server()))
    return np.frombuffer(asyncio.run(client()), array.dtype)


def streams(array: Any) -> Any:
    """With no framing, as both ends know the size, and with a buffer that holds a whole message."""
    (near, far), message = socket.socketpair(), array.tobytes()
    limit = max(len(message), 1 << 16)

    async def server() -> None:
        reader, writer = await asyncio.open_unix_connection(sock=far, limit=limit)
        while True:
            writer.write(await reader.readexactly(len(message)))
            await writer.drain()

    async def client() -> bytes:
        reader, writer = await asyncio.open_unix_connection(sock=near, limit=limit)
        for _ in _trips():
            writer.write(message)
            await writer.drain()
            reply = await reader.readexactly(len(message))
        return reply

    _serve(lambda: asyncio.run(server()))
    return np.frombuffer(asyncio.run(client()), array.dtype)


CONTENDERS: dict[str, Callable[[Any], Any]] = (
    {
        each.__name__: each
        for each in (
            views,
            arrays,
            plain,
            buffers,
            pyzmq,
            pipe,
            torch_queues,
            iceoryx2,
            aio,
            streams,
        )
    }
    | {"views-copied": functools.partial(views, hands_back=False)}
    | {
        f"wait-{scheme}-{idle}": functools.partial(waiting, scheme, idle)
        for scheme in ("shm", "uds")
        for idle in (0, 63)
    }
)

if __name__ == "__main__":
    os.sched_setaffinity(0, [int(sys.argv[3])])
    sent = np.random.default_rng(0).random(int(sys.argv[2]) // 4, np.float32)
    if not np.array_equal(CONTENDERS[sys.argv[1]](sent), sent):
        sys.exit("the reply differs from the request")
