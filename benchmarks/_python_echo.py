"""A 64-byte ping-pong as a Python program would write it, on lanebench or on iceoryx2.

Usage: LIBRARY client|server NAME. The client prints its round trips a second.
"""

import ctypes
import sys
import time
from collections.abc import Callable

SIZE, WARM_UP, ROUND_TRIPS = 64, 2000, 20_000


def _time(round_trips: Callable[[int], None]) -> None:
    round_trips(WARM_UP)
    start = time.perf_counter()
    round_trips(ROUND_TRIPS)
    print(ROUND_TRIPS / (time.perf_counter() - start))


def on_lanebench(is_client: bool, name: str) -> None:
    import lanebench

    if not is_client:
        with lanebench.listen(f"shm://{name}", wait="spin") as listener, listener.accept() as ours:
            for _ in range(WARM_UP + ROUND_TRIPS):
                ours.send(ours.recv())
        return
    with lanebench.connect(f"shm://{name}", wait="spin") as channel:
        message = bytes(SIZE)

        def round_trips(count: int) -> None:
            for _ in range(count):
                channel.send(message)
                channel.recv()

        _time(round_trips)


def on_iceoryx2(is_client: bool, name: str) -> None:
    import iceoryx2 as iox2

    class Message(ctypes.Structure):
        _fields_ = (("data", ctypes.c_uint8 * SIZE),)

    iox2.set_log_level(iox2.LogLevel.Error)
    node = iox2.NodeBuilder.new().create(iox2.ServiceType.Ipc)
    outward, inward = (
        node.service_builder(iox2.ServiceName.new(f"{name}/{way}"))
        .publish_subscribe(Message)
        .open_or_create()
        for way in (("ping", "pong") if is_client else ("pong", "ping"))
    )
    subscriber, publisher = (
        inward.subscriber_builder().create(),
        outward.publisher_builder().create(),
    )
    send, receive, message = publisher.send_copy, subscriber.receive, Message()

    # The harness ends a program that waits for ever. Neither end reads the payload, which
    # favours iceoryx2.
    def round_trips(count: int) -> None:
        for _ in range(count):
            send(message)
            while receive() is None:
                pass

    if is_client:
        while send(message) == 0:  # until the server has subscribed
            time.sleep(0.001)
        while receive() is None:
            pass
        _time(round_trips)
        return
    for _ in range(1 + WARM_UP + ROUND_TRIPS):
        while receive() is None:
            pass
        send(message)
    time.sleep(0.01)  # a publisher that leaves takes its last message with it


if __name__ == "__main__":
    library, role, address = sys.argv[1:]
    {"lanebench": on_lanebench, "iceoryx2": on_iceoryx2}[library](role == "client", address)
