"""rdma beside perftest, in the lab's guests. Only the ratios mean anything: all is emulated."""

import functools
import itertools
import json
import re
import secrets
import sys
from collections.abc import Mapping
from typing import Any

from lanebench.bench.plan import TOKEN_VARIABLE
from lanebench.errors import LanebenchError
from lanebench.tools.lab import Lab, boot
from lanebench.tools.peers.harness import Bench, Rival, Target
from lanebench.units import KIB, MIB, format_bandwidth, format_time

_SMALL_BYTES, _ROUND_TRIPS = 8, 3000
_LARGE_BYTES, _MESSAGES, _DEPTH = 64 * KIB, 1000, 16
_CPU, _GID_INDEX, _PERFTEST_PORT = 1, 1, 18515
_TIMEOUT_S = 300
_LANEBENCH = [sys.executable, "-P", "-m", "lanebench"]


def run(bench: Bench) -> None:
    with boot() as lab:
        tools = _Tools(lab)
        for verb in ("write", "send"):
            bench.compare(
                f"rdma {verb} round trip, {_SMALL_BYTES} B (emulated)",
                format_time,
                functools.partial(tools.our_round_trip_ns, verb),
                [Rival("ib_send_lat, doubled", tools.their_round_trip_ns, Target(most=1.3))],
                steady_floor=False,
            )
        # The server of ib_write_bw sleeps. One that spins takes CPU time from a software device.
        for wait in ("spin", "block"):
            bench.compare(
                f"rdma write stream, 64 KiB in place at depth {_DEPTH}, {wait} (emulated)",
                format_bandwidth,
                functools.partial(tools.our_bytes_per_s, wait),
                [Rival("ib_write_bw", tools.their_bytes_per_s, Target(least=0.85))],
                steady_floor=False,
            )


def figure(output: str, column: str) -> float:
    """A column of perftest's one row of results, found by its heading."""
    lines = [line.strip() for line in output.splitlines()]
    for heading, row in itertools.pairwise(lines):
        # Some headings have a space in them, such as "BW average[MB/sec]".
        names = heading.replace("BW ", "BW_").split()
        for name, value in zip(names, row.split(), strict=False):
            if heading.startswith("#bytes") and re.fullmatch(column, name):
                return float(value)
    raise LanebenchError(f"perftest printed no column {column}.", output[-1000:])


class _Tools:
    """Both tools get the same CPU, GID, size, count and depth."""

    def __init__(self, lab: Lab) -> None:
        self._near, self._far = lab.guests
        self._token = {TOKEN_VARIABLE: secrets.token_hex(16)}
        server = self._far.start(
            [*_LANEBENCH, "serve", "--bind", self._far.address], env=self._token
        )
        server.wait_for("listening on", _TIMEOUT_S)

    def our_round_trip_ns(self, verb: str) -> float:
        result = self._ours("spin", "--verb", verb, "-s", _SMALL_BYTES, "-n", _ROUND_TRIPS)
        return float(result["latency_ns"]["p50"])

    def their_round_trip_ns(self) -> float:
        output = self._theirs("ib_send_lat", "-s", _SMALL_BYTES, "-n", _ROUND_TRIPS)
        return 2 * 1000 * figure(output, r"t_typical\[usec\]")

    def our_bytes_per_s(self, wait: str) -> float:
        flags = ("--workload", "stream", "-s", _LARGE_BYTES, "-n", _MESSAGES, "--depth", _DEPTH)
        return float(self._ours(wait, *flags)["bytes_per_s"])

    def their_bytes_per_s(self) -> float:
        output = self._theirs("ib_write_bw", "-s", _LARGE_BYTES, "-n", _MESSAGES, "-t", _DEPTH)
        return MIB * figure(output, r"BW_average\[Mi?B/sec\]")

    def _ours(self, wait: str, *flags: object) -> Mapping[str, Any]:
        command = [*_LANEBENCH, "run", "--peer", self._far.address, "--transport", "rdma", *flags]
        command += ["-x", _GID_INDEX, "--cpus", f"{_CPU},{_CPU}", "--payload", "inplace"]
        command += ["--wait", wait, "--repeat", 1, "--timeout", "60s", "--json"]
        done = self._near.run(command, env=self._token, cwd="/run", timeout_s=_TIMEOUT_S)
        if done.returncode:
            raise LanebenchError("lanebench failed in the lab.", done.stderr.strip())
        result: Mapping[str, Any] = json.loads(done.stdout)["results"][0]
        return result

    def _theirs(self, program: str, *flags: object) -> str:
        command = ["taskset", "-c", _CPU, program, "-F", "-x", _GID_INDEX, *flags]
        with self._far.start(command):
            listening = f"ss -Hltn 'sport = {_PERFTEST_PORT}' | grep -q ."
            self._far.run(f"until {listening}; do sleep 0.1; done", timeout_s=_TIMEOUT_S)
            done = self._near.run([*command, self._far.address], timeout_s=_TIMEOUT_S)
        if done.returncode:
            raise LanebenchError(f"{program} failed in the lab.", done.stdout + done.stderr)
        return done.stdout
