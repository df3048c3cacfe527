"""`capture` beside Redis's own counters, and a replay's prediction beside Redis's real gain."""

import contextlib
import csv
import functools
import re
import socket
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks._programs import find, free_port, pinned
from benchmarks.harness import Bench, Rival, Target
from lanebench.bench.host.python import module_command
from lanebench.bench.workloads.replay.result import PREDICTION
from lanebench.errors import LanebenchError
from lanebench.units import format_time

_REMEDY = "Run: sudo apt-get install redis-server"
_REQUESTS, _VALUE_BYTES = 30_000, 64
_LIMIT_S = 60


@dataclass(frozen=True)
class Server:
    port: int
    path: Path

    def ask(self, command: bytes) -> bytes:
        """The whole reply, which a closing connection ends."""
        with socket.socket(socket.AF_UNIX) as end:
            end.settimeout(_LIMIT_S)
            end.connect(str(self.path))
            end.sendall(command)
            end.shutdown(socket.SHUT_WR)
            return end.makefile("rb").read()

    def benchmark(self, requests: int, unix: bool = False) -> list[str]:
        where = ["-s", str(self.path)] if unix else ["-h", "127.0.0.1", "-p", str(self.port)]
        work = f"-c 1 -t set -d {_VALUE_BYTES} -n {requests} --csv".split()
        return [find("redis-benchmark", _REMEDY), *where, *work]


def run(bench: Bench) -> None:
    with serving(bench.cpus[1]) as server:
        trace = server.path.with_name("trace.csv")
        counts = zip(*totals(server, trace, _REQUESTS), strict=True)
        for name, (ours, theirs) in zip(("requests", "bytes in", "bytes out"), counts, strict=True):
            detail = f"{ours:,} against {theirs:,}"
            bench.report(f"captured {name} / Redis's own", ours / theirs, Target(1, 1), detail)

        def real_ns(prefix: Sequence[str] = (), unix: bool = False) -> float:
            """For one request, by redis-benchmark's own clock."""
            text = _output(pinned(bench.cpus[0], *prefix, *server.benchmark(_REQUESTS, unix)))
            return 1e9 / float(next(csv.DictReader(text.splitlines()))["rps"])

        captured = functools.partial(real_ns, _capture(trace))
        alone = Rival("alone", real_ns, Target(most=1.05))
        bench.compare("a request, captured", format_time, captured, [alone], steady_floor=False)

        def predicted_ns() -> float:
            record = bench.record(trace=str(trace), transport="uds", repeat=1)
            return PREDICTION.of(record.results[0]).saving_ns

        # A difference of two noisy times can be near 0, so the medians come before the ratio.
        pairs = [(predicted_ns(), real_ns() - real_ns(unix=True)) for _ in range(bench.rounds)]
        predicted, real = (statistics.median(each) for each in zip(*pairs, strict=True))
        detail = f"{predicted / 1000:.1f} µs against {real / 1000:.1f} µs a request"
        bench.report("uds's predicted saving / Redis's", predicted / real, Target(0.7, 1.3), detail)


@contextlib.contextmanager
def serving(cpu: int) -> Iterator[Server]:
    program = find("redis-server", _REMEDY)
    with tempfile.TemporaryDirectory() as folder:
        server = Server(free_port(), Path(folder, "socket"))
        where = ["--bind", "127.0.0.1", "--port", server.port, "--unixsocket", server.path]
        command = pinned(cpu, program, *where, "--save", "", "--dir", folder)
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            try:
                deadline = time.monotonic() + _LIMIT_S
                while not server.path.exists():
                    if process.poll() is not None or time.monotonic() > deadline:
                        raise LanebenchError("redis-server did not start.", "Run it by hand.")
                    time.sleep(0.01)
                time.sleep(0.05)  # from bind to listen
                yield server
            finally:
                process.kill()


def totals(server: Server, trace: Path, requests: int) -> tuple[list[int], list[int]]:
    """Requests, bytes in and bytes out, as captured and as Redis counts them.

    redis-benchmark first reads Redis's settings on another connection. That counts in the bytes.
    """
    reset, info = b"CONFIG RESETSTAT\r\n", b"INFO all\r\n"
    confirmed = server.ask(reset)
    _output([*_capture(trace), *server.benchmark(requests)])
    text = server.ask(info).decode()
    keys = ("cmdstat_set:calls=", "total_net_input_bytes:", "total_net_output_bytes:")
    calls, bytes_in, bytes_out = (int(re.findall(rf"{key}(\d+)", text)[0]) for key in keys)
    rows = list(csv.DictReader(trace.read_text().splitlines()))
    ours = [
        max(Counter(row["connection"] for row in rows).values()),
        *(sum(int(row[key]) for row in rows) for key in ("size_bytes", "reply_bytes")),
    ]
    return ours, [calls, bytes_in - len(info), bytes_out - len(confirmed)]


def _capture(trace: Path) -> list[str]:
    return [*module_command("lanebench"), "capture", "--output", str(trace), "--"]


def _output(command: Sequence[str]) -> str:
    done = subprocess.run(command, capture_output=True, text=True, timeout=_LIMIT_S)
    if done.returncode:
        raise LanebenchError(f"`{' '.join(command)}` failed: {done.stderr}", "Run it by hand.")
    return done.stdout
