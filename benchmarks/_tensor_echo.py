"""A tensor's round trip between two pinned processes, by the library and by torch's own queues.

Each trip sends a new tensor, as a program that computes something does, and ends when an equal one
is usable on the device. Making the tensor is not timed.
"""

import contextlib
import functools
import os
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import lanebench
from benchmarks.harness import Bench
from lanebench.errors import CorruptError
from lanebench.transports.devices.device import device_named, torch

_TIMED_S, _LEAST_TRIPS, _WARMING_TRIPS, _LIMIT_S = 0.1, 3, 3, 120
OURS, QUEUE = "lanebench", "torch.multiprocessing"


def _serve(url: str, device: str, cpu: int, there: Any, back: Any) -> None:
    """Before each trip, the channel says which way it is going to take."""
    os.sched_setaffinity(0, [cpu])
    torch.set_num_threads(1)
    with contextlib.suppress(ConnectionError), lanebench.connect(url, timeout=3600) as channel:
        while way := channel.recv().decode():
            channel.send(b"")
            if way == OURS:
                channel.send_arrays(channel.recv_arrays(device=device))
            else:
                # torch refuses to send on a GPU's tensor that another process owns.
                back.put(tensor.clone() if (tensor := there.get()).is_cuda else tensor)
                del tensor


@contextlib.contextmanager
def echo(bench: Bench, name: str) -> Iterator[Callable[[str, int], Callable[[], float]]]:
    """Gives a function from a way and a size to the measure of its median round trip in ns."""
    device, context = device_named(name), torch.multiprocessing.get_context("spawn")
    there, back = context.SimpleQueue(), context.SimpleQueue()

    def trip_ns(way: str, original: Any) -> int:
        tensor = original.clone()
        channel.send(way.encode())
        channel.recv()
        device.wait()
        start_ns = time.perf_counter_ns()
        if way == OURS:
            channel.send_arrays({"x": tensor})
            reply = channel.recv_arrays(device=name)["x"]
        else:
            there.put(tensor)
            reply = back.get()
        device.wait()
        time_ns = time.perf_counter_ns() - start_ns
        if not torch.equal(reply[::1021], original[::1021]):
            raise CorruptError(f"the reply by {way} differs from the request.", "Report this.")
        return time_ns

    def measure(way: str, size_bytes: int) -> float:
        original = torch.arange(size_bytes // 4, dtype=torch.int32, device=name)
        for _ in range(_WARMING_TRIPS):
            trip_ns(way, original)
        times_ns, end = list[int](), time.monotonic() + _TIMED_S
        while len(times_ns) < _LEAST_TRIPS or time.monotonic() < end:
            times_ns.append(trip_ns(way, original))
        return statistics.median(times_ns)

    with contextlib.ExitStack() as held:
        url = f"shm://lanebench-tensors-{os.getpid()}"
        listener = held.enter_context(lanebench.listen(url, timeout=_LIMIT_S))
        server = context.Process(target=_serve, args=(url, name, bench.cpus[1], there, back))
        server.start()
        held.callback(server.kill)
        held.callback(server.join, 10)
        channel = held.enter_context(listener.accept())
        held.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)

        def pinned(way: str, size_bytes: int) -> float:
            allowed = os.sched_getaffinity(0)
            os.sched_setaffinity(0, [bench.cpus[0]])
            try:
                return measure(way, size_bytes)
            finally:
                os.sched_setaffinity(0, allowed)

        yield lambda way, size_bytes: functools.partial(pinned, way, size_bytes)
