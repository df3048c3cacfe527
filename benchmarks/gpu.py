"""The targets that need a GPU. Without one, each is skipped with the reason."""

import functools
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks._tensor_echo import OURS, QUEUE, echo
from benchmarks.harness import Bench, Rival, Target
from benchmarks.tensors import SIZES_BYTES
from lanebench.errors import LanebenchError, UnavailableError
from lanebench.transports.devices.device import device_named
from lanebench.units import MIB, format_bandwidth, format_size, format_time

_TRANSFER_BYTES, _BARE_COPIES = 16 * MIB, 20


def run(bench: Bench) -> None:
    rows = {
        "Tensor round trip on a GPU": round_trips,
        "From a GPU to another process's host memory": to_host,
        "4 KiB fragments, gathered on a GPU": fragments,
    }
    for name, row in rows.items():
        try:
            device_named("cuda")
            row(bench, "cuda")
        except UnavailableError as error:
            bench.skip(name, error)
    bench.skip("hierarchicalkv over a bare loop on its find", "lanebench has no such store.")


def round_trips(bench: Bench, device: str) -> None:
    def two_puts_ns(size_bytes: int) -> float:
        """Nobody is told of a put, which favours UCX."""
        ucx = {"transport": "ucx", "expect_path": "cuda_ipc", "workload": "put"}
        return 2 * float(bench.result(buffers=device, size=size_bytes, **ucx)["latency_ns"]["p50"])

    try:
        has_ucx = bool(two_puts_ns(_TRANSFER_BYTES))
    except LanebenchError as error:
        has_ucx = False
        bench.skip("UCX's cuda_ipc", error)
    with echo(bench, device) as trip_ns:
        for size in SIZES_BYTES:
            rivals = [Rival(QUEUE, trip_ns(QUEUE, size), Target(most=1 / 3 if size <= MIB else 1))]
            if has_ucx and size > MIB:
                puts = functools.partial(two_puts_ns, size)
                rivals.append(Rival("two puts by UCX's cuda_ipc", puts, Target(most=1)))
            name = f"Tensor round trip on {device}, {format_size(size)}"
            bench.compare(name, format_time, trip_ns(OURS, size), rivals, steady_floor=False)


def _rate(bench: Bench, **settings: object) -> float:
    return float(bench.result(**settings)["bytes_per_s"])


def to_host(bench: Bench, device: str) -> None:
    def bare(size_bytes: int) -> float:
        own, times_s = device_named(device), []
        source, target = own.empty(size_bytes).fill_(1), own.pinned(size_bytes)
        for _ in range(_BARE_COPIES):
            start = time.perf_counter()
            target.copy_(source)
            times_s.append(time.perf_counter() - start)
        return size_bytes / statistics.median(times_s)

    put = {"workload": "put", "buffers": device, "peer_buffers": "host", "route": "pinned"}
    for size in (_TRANSFER_BYTES, 256 * MIB):
        bench.compare(
            f"From {device} to another process's host memory, {format_size(size)}",
            format_bandwidth,
            functools.partial(_rate, bench, size=size, **put),
            [Rival("a bare pinned copy", functools.partial(bare, size), Target(least=0.8))],
            steady_floor=False,
        )


def fragments(bench: Bench, device: str) -> None:
    """Both move the same transfers: one as 4 KiB fragments, and the other as a single one."""
    with tempfile.TemporaryDirectory() as folder:
        (trace := Path(folder) / "requests.csv").write_text("tokens\n" + "1024\n" * 8)
        kvcache = {"workload": "kvcache", "trace": trace, "size_column": "tokens"}
        for far, route in ((device, "device"), ("host", "pinned")):
            ends = {"buffers": device, "peer_buffers": far, "route": route}
            rate = functools.partial(_rate, bench, **kvcache, **ends)
            whole = functools.partial(rate, fragment=_TRANSFER_BYTES, coalesce="off")
            bench.compare(
                f"4 KiB fragments from {device} to {far}, gathered first",
                format_bandwidth,
                functools.partial(rate, fragment="4KiB", coalesce=_TRANSFER_BYTES, gather="yes"),
                [Rival("a contiguous copy", whole, Target(least=0.7))],
                steady_floor=False,
            )
