"""One writer and several readers, in Python. Usage: CONTENDER READERS SIZE

It prints two medians, in nanoseconds: the time from the start of a send until the last reader has
the message, and the CPU time of the writer's send. One message is under way at a time. The readers
of every contender sleep between messages, since there may be fewer CPUs than processes, and each
may leave the message wherever it lands.
"""

import ctypes
import multiprocessing
import os
import signal
import statistics
import struct
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import lanebench

_WARM_UP, _TIMED = 50, 300
_NAME = f"lanebench-peers-{os.getpid()}"
_REPORT = struct.Struct("qq")

#: A reader yields None once it has joined, and then the last byte of each message.
Reader = Callable[[], Iterator[int | None]]
Send = Callable[[Any], object]


def _lanebench_reader() -> Iterator[int | None]:
    reader = lanebench.subscribe(f"shm://{_NAME}", wait="block")
    yield None
    while True:
        with reader.receive() as view:
            yield view[-1]


def _lanebench_writer(readers: int, size: int) -> Send:
    writer = lanebench.publish(f"shm://{_NAME}", wait="block")
    writer.wait_for(readers)
    return writer.send


def _pyzmq_reader() -> Iterator[int | None]:
    import zmq

    end = zmq.Context().socket(zmq.SUB)
    end.subscribe(b"")
    end.connect(f"ipc://@{_NAME}")
    yield None
    while True:
        yield end.recv(copy=False).buffer[-1]


def _pyzmq_writer(readers: int, size: int) -> Send:
    import zmq

    end = zmq.Context().socket(zmq.XPUB)
    end.setsockopt(zmq.XPUB_VERBOSE, 1)
    end.bind(f"ipc://@{_NAME}")
    for _ in range(readers):
        end.recv()
    return lambda array: end.send(array, copy=False)


def _iceoryx2_services() -> tuple[Any, Any]:
    import iceoryx2 as iox2

    iox2.set_log_level(iox2.LogLevel.Error)
    node, name = iox2.NodeBuilder.new().create(iox2.ServiceType.Ipc), iox2.ServiceName.new(_NAME)
    messages = node.service_builder(name).publish_subscribe(iox2.Slice[ctypes.c_uint8])
    return messages.open_or_create(), node.service_builder(name).event().open_or_create()


def _iceoryx2_reader() -> Iterator[int | None]:
    import iceoryx2 as iox2

    messages, events = _iceoryx2_services()
    subscriber, listener = (
        messages.subscriber_builder().create(),
        events.listener_builder().create(),
    )
    yield None
    while True:
        while (sample := subscriber.receive()) is None:
            listener.timed_wait(iox2.Duration.from_millis(100))
        yield ctypes.c_uint8.from_address(sample.payload_ptr + int(sys.argv[3]) - 1).value
        del sample


def _iceoryx2_writer(readers: int, size: int) -> Send:
    messages, events = _iceoryx2_services()
    publisher = messages.publisher_builder().initial_max_slice_len(size).create()
    notifier = events.notifier_builder().create()

    def send(array: Any) -> None:
        sample = publisher.loan_slice_uninit(size)
        ctypes.memmove(sample.payload_ptr, array.ctypes.data, size)
        sample.assume_init().send()
        notifier.notify()

    return send


CONTENDERS: dict[str, tuple[Reader, Callable[[int, int], Send]]] = {
    "lanebench": (_lanebench_reader, _lanebench_writer),
    "pyzmq": (_pyzmq_reader, _pyzmq_writer),
    "iceoryx2": (_iceoryx2_reader, _iceoryx2_writer),
}


def _read(reader: Reader, reports: int) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # so that iceoryx2 frees its segments
    try:
        for last in reader():
            os.write(reports, _REPORT.pack(time.monotonic_ns(), last or 0))
    except ConnectionError:
        pass


def main(contender: str, readers: int, size: int) -> None:
    (reader, writer), (reading, writing) = CONTENDERS[contender], os.pipe()
    for _ in range(readers):
        context = multiprocessing.get_context("fork")
        context.Process(target=_read, args=(reader, writing), daemon=True).start()

    def reports() -> list[tuple[int, ...]]:
        return [_REPORT.unpack(os.read(reading, _REPORT.size)) for _ in range(readers)]

    send, array = writer(readers, size), np.ones(size, np.uint8)
    reports()
    waits_ns, cpus_ns = [], []
    for number in range(_WARM_UP + _TIMED):
        array[-1] = number % 256
        cpu_ns, start_ns = time.thread_time_ns(), time.monotonic_ns()
        send(array)
        cpus_ns.append(time.thread_time_ns() - cpu_ns)
        arrivals_ns, lasts = zip(*reports(), strict=True)
        if set(lasts) != {number % 256}:
            sys.exit("a reader has the wrong message")
        waits_ns.append(max(arrivals_ns) - start_ns)
    print(*(statistics.median(each[_WARM_UP:]) for each in (waits_ns, cpus_ns)))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
