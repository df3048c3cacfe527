"""One thread, many clients: `aio` beside asyncio's Unix streams, and what `wait` costs."""

import asyncio
import contextlib
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import lanebench
from benchmarks._library import report_extra_us, round_trip_ns
from benchmarks.harness import Bench, Rival, Target
from lanebench.units import MIB, format_size, format_time

_IDLE_CHANNELS, _IDLE_S = 64, 5.0


def run(bench: Bench) -> None:
    for size, most in ((64, 1), (MIB, 0.5)):
        streams = Rival("asyncio streams", round_trip_ns(bench, "streams", size), Target(most=most))
        ours = round_trip_ns(bench, "aio", size)
        bench.compare(f"aio round trip, {format_size(size)}", format_time, ours, [streams])
    for scheme in ("shm", "uds"):
        name = f"µs that 63 idle {scheme} channels add to a round trip through wait"
        report_extra_us(bench, name, f"wait-{scheme}-63", f"wait-{scheme}-0", 1)
    _report_idling(bench)


def _report_idling(bench: Bench) -> None:
    def report(name: str, idle: Callable[[], object]) -> None:
        start_s, used_s = time.monotonic(), time.process_time()
        idle()
        percent = 100 * (time.process_time() - used_s) / (time.monotonic() - start_s)
        detail = f"a listener and {_IDLE_CHANNELS} channels, for {_IDLE_S:g} s"
        bench.report(f"% of a CPU in {name} with nothing to do", percent, Target(most=1), detail)

    async def await_all() -> None:
        calls = [lanebench.aio.Channel(channel).recv(_IDLE_S) for channel in channels]
        accept = lanebench.aio.Listener(listener).accept(_IDLE_S)
        await asyncio.gather(accept, *calls, return_exceptions=True)

    url = f"shm://lanebench-peers-{os.getpid()}"
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(1) as pool:
        listener = stack.enter_context(lanebench.listen(url, max_message_bytes=64))
        clients = pool.map(lanebench.connect, [url] * _IDLE_CHANNELS)
        channels = [stack.enter_context(listener.accept()) for _ in range(_IDLE_CHANNELS)]
        for client in clients:
            stack.enter_context(client)
        report("wait", lambda: lanebench.wait([listener, *channels], _IDLE_S))
        report("aio", lambda: asyncio.run(await_all()))
