"""rdma and perftest between the same two nodes, like for like.

perftest is given the device, port, GID, partition, MTU, inline size and CPU that each of our ends
reports, and the same size, count and depth.
"""

import itertools
import json
import math
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from typing import Protocol

import msgspec

from lanebench.bench.engine.case import Case
from lanebench.bench.engine.record import reading
from lanebench.bench.engine.record.types import Facts, Notice, Result
from lanebench.bench.host.python import module_command
from lanebench.errors import LanebenchError, from_status
from lanebench.tools.perftest.target import Target
from lanebench.transports.library import registry
from lanebench.units import KIB, MIB, format_link_rate, format_time

LANEBENCH = module_command("lanebench")
TIMEOUT_S = 300
_SMALL, _LARGE = 8, 64 * KIB
#: A stream's own, so that one run holds it at its defaults, and `put` and `get` beside it.
_DEPTH = registry.load("rdma").slots_for_stream(_LARGE)
_PERFTEST_START_S, _PERFTEST_TRIES = 30, 5


class Nodes(Protocol):
    """Two hosts, of which the far one runs `lanebench serve`."""

    #: The far one, as --peer and as perftest take it.
    peer: str
    host: str

    def run(self, command: Sequence[str]) -> subprocess.CompletedProcess[str]:
        """On the near one, with the server's token."""

    def serving(self, command: Sequence[str]) -> AbstractContextManager[object]:
        """On the far one, until the context ends."""

    def far_output(self, command: Sequence[str]) -> str:
        """What a short command prints on the far one."""


@dataclass(frozen=True)
class Row:
    name: str
    workload: str
    #: perftest's program, and any flags that choose its operation.
    program: str
    target: Target
    #: None for a workload that has none.
    verb: str | None = None
    #: How many of perftest's latencies make one of ours: it halves a round trip of two messages.
    #: 0 compares rates.
    halves: int = 0
    #: What stands in for `program` where either node's perftest is too old to have its flags.
    older: str | None = None


_CLOSE, _FILLING, _COPYING = Target(most=1.1), Target(least=0.95), Target(least=0.85)
#: Each is one run of ours: its flags, the share of --count that it makes, and its rows.
_GROUPS = (
    (
        f"--size {_SMALL} --verb write,send --payload inplace",
        1,
        (
            Row(
                "write round trip, 8 B",
                "pingpong",
                "ib_write_lat --write_with_imm",
                _CLOSE,
                "write",
                2,
                older="ib_send_lat",
            ),
            Row("send round trip, 8 B", "pingpong", "ib_send_lat", _CLOSE, "send", 2),
            Row("get, 8 B", "get", "ib_read_lat", _CLOSE, halves=1),
            Row("atomic", "atomic", "ib_atomic_lat", _CLOSE, halves=1),
            Row("cas", "cas", "ib_atomic_lat -A CMP_AND_SWAP", _CLOSE, halves=1),
        ),
    ),
    (
        f"--size {_LARGE} --depth {_DEPTH}",
        0.25,
        (
            Row(f"put, 64 KiB at depth {_DEPTH}", "put", "ib_write_bw", _FILLING),
            Row(f"get, 64 KiB at depth {_DEPTH}", "get", "ib_read_bw", _FILLING),
            Row("stream, 64 KiB, as by default", "stream", "ib_write_bw", _COPYING, "write"),
        ),
    ),
)


class Comparison(msgspec.Struct):
    name: str
    rival: str
    #: "ns" or "bytes/s".
    unit: str
    target: Target
    #: One for each round.
    ours: list[float] = []
    theirs: list[float] = []
    #: The rest is of the last round.
    our_command: list[str] = []
    their_command: list[str] = []
    their_output: str = ""
    lane: dict[str, Facts] = {}
    warnings: list[Notice] = []

    @property
    def ratios(self) -> list[float]:
        return [ours / theirs for ours, theirs in zip(self.ours, self.theirs, strict=True)]

    @property
    def detail(self) -> str:
        form: Callable[[float], str] = format_time if self.unit == "ns" else format_link_rate
        ours, theirs = (form(statistics.median(side)) for side in (self.ours, self.theirs))
        return f"{ours} against {theirs}; ratios {min(self.ratios):.2f} to {max(self.ratios):.2f}"


class Contest:
    """`flags` are added to every run of ours, and `count` is of round trips."""

    def __init__(self, nodes: Nodes, flags: Sequence[str], count: int) -> None:
        self.hosts: list[Facts] = []
        #: What had to be changed to keep the two tools on the same terms.
        self.notes: list[str] = []
        self._nodes, self._flags, self._count = nodes, flags, count
        #: The --help of each end's perftest, which shows the flags that its version has.
        self._helps: dict[str, str] = {}

    def play(self, rounds: int) -> Iterator[Comparison]:
        ask = ["ib_write_lat", "--help"]
        self._helps = {"client": self._nodes.run(ask).stdout, "server": self._nodes.far_output(ask)}
        for flags, share, rows in _GROUPS:
            # perftest refuses fewer messages than its depth.
            count = max(int(share * self._count), 64)
            yield from self._play_group(flags, count, list(map(self._available, rows)), rounds)

    def _available(self, row: Row) -> Row:
        flags = row.program.split()[1:]
        if row.older and not all(flag in text for flag in flags for text in self._helps.values()):
            return replace(row, program=row.older)
        return row

    def _play_group(
        self, flags: str, count: int, rows: Sequence[Row], rounds: int
    ) -> list[Comparison]:
        workloads = ",".join(dict.fromkeys(row.workload for row in rows))
        command = [
            "run",
            "--peer",
            self._nodes.peer,
            "--transport",
            "rdma",
            "--workload",
            workloads,
        ]
        command += [*flags.split(), "--count", str(count), "--repeat", "1", *self._flags]
        found = {row: _blank(row, command) for row in rows}
        results: dict[Row, Result] = {}
        # Ours goes first, as it finds the path. From then on the order turns.
        for ours in itertools.islice(itertools.cycle((True, False, False, True)), 2 * rounds):
            if ours:
                results = self._ours(command, rows)
            outputs: dict[str, tuple[list[str], str]] = {}
            for row, result in results.items():
                each = found[row]
                if ours:
                    each.ours.append(
                        (result.latency_ns.p50 if row.halves else result.bytes_per_s) or 0
                    )
                    each.lane, each.warnings = result.lane, result.warnings
                    continue
                if row.program not in outputs:
                    outputs[row.program] = self._theirs(row, result, count)
                each.their_command, each.their_output = outputs[row.program]
                if _inlines_less(result, each.their_output):
                    self.notes.append("perftest does not inline on this device, so neither did we.")
                    return self._play_group(f"{flags} --inline 0", count, rows, rounds)
                each.theirs.append(_their_figure(row, each.their_output))
        return list(found.values())

    def _ours(self, command: Sequence[str], rows: Sequence[Row]) -> dict[Row, Result]:
        with tempfile.TemporaryDirectory(prefix="lanebench-") as folder:
            done = self._nodes.run([*LANEBENCH, *command, "--json", "--out", f"{folder}/record"])
        if not done.stdout.strip():
            raise LanebenchError(done.stderr.strip().removeprefix("error: "))
        record = reading.from_json(json.loads(done.stdout))
        for result in record.results:
            if not result.ok:
                raise from_status(result.status, result.message or "")
        self.hosts = record.hosts
        cases = {
            (each.case.workload, each.case.values.get("verb")): each for each in record.results
        }
        return {row: cases[row.workload, row.verb] for row in rows}

    def _theirs(self, row: Row, result: Result, count: int) -> tuple[list[str], str]:
        """On a busy host perftest can fail to time its own clock, and then prints inf or 0."""
        for _ in range(_PERFTEST_TRIES - 1):
            command, output = self._try_theirs(row, result, count)
            with suppress(LanebenchError):
                _their_figure(row, output)
                return command, output
        return self._try_theirs(row, result, count)

    def _try_theirs(self, row: Row, result: Result, count: int) -> tuple[list[str], str]:
        near, far = (
            their_command(row, result.case, result.lane[end], cpu, count, self._helps[end])
            for end, cpu in zip(("client", "server"), result.cpus, strict=True)
        )
        near.append(self._nodes.host)
        with self._nodes.serving(far):
            deadline = time.monotonic() + _PERFTEST_START_S
            # Its server says nothing until it ends, and its client tries only once.
            while "Couldn't connect" in (done := self._nodes.run(near)).stderr:
                if time.monotonic() > deadline:
                    break
                time.sleep(0.1)
        if done.returncode:
            said = " ".join(done.stderr.split()) or f"status {done.returncode}"
            remedy = f"Try it by hand: `{' '.join(far)}` there, then `{' '.join(near)}` here."
            raise LanebenchError(f"{row.program} failed: {said}", remedy)
        return near, done.stdout


def _blank(row: Row, command: Sequence[str]) -> Comparison:
    rival, unit = row.program + ", doubled" * (row.halves == 2), "ns" if row.halves else "bytes/s"
    return Comparison(row.name, rival, unit, row.target, our_command=["lanebench", *command])


def _inlines_less(ours: Result, their_output: str) -> bool:
    """perftest ignores -I on a device that it does not know, and then sends nothing inline."""
    limit = re.search(r"Max inline data\s*: (\d+)", their_output)
    size_bytes, our_limit = ours.case.size_bytes, ours.lane["client"]["inline_bytes"]
    return limit is not None and int(limit[1]) < size_bytes <= our_limit


def their_command(
    row: Row, case: Case, lane: Facts, cpu: int | None, count: int, its_help: str
) -> list[str]:
    """perftest's command for one end, on the terms that our own end there reported."""
    flags = {
        "-d": lane["device"],
        "-i": lane["ib_port"],
        "-m": lane["mtu_bytes"],
        "-S": lane["sl"],
        "--pkey_index": lane["pkey_index"],
        "-n": count,
    }
    # A GID index makes perftest add a global route header, which InfiniBand seldom needs.
    if lane["global_route"]:
        flags |= {"-x": lane["gid_index"], "--tclass": lane["tclass"]}
    if not row.program.startswith("ib_atomic"):
        flags["-s"] = case.size_bytes
    if row.workload == "pingpong":
        flags["-I"] = lane["inline_bytes"]
    if not row.halves:
        flags["-t"] = case.depth
    words = [*row.program.split(), "-F", *itertools.chain(*flags.items())]
    if not row.halves:
        words.append("-N")  # Its search for the peak rate takes quadratic time.
    if "--disable_numa" in its_help:
        words.append("--disable_numa")  # It would spread over the card's node, and undo taskset.
    return ["taskset", "-c", str(cpu), *map(str, words)]


def _their_figure(row: Row, output: str) -> float:
    if row.halves:
        return row.halves * 1000 * figure(output, r"t_typical\[usec\]")
    # Its older versions call it MB.
    return MIB * figure(output, r"BW_average\[Mi?B/sec\]")


def figure(output: str, column: str) -> float:
    """A column of perftest's one row of results, found by its heading."""
    lines = [line.split() for line in output.replace("BW ", "BW_").splitlines()]
    names = next((line for line in lines if line[:1] == ["#bytes"]), [])
    # A remark on the CPU's frequency can come between the two.
    row = next((line for line in reversed(lines) if line and line[0].isdecimal()), [])
    for name, value in zip(names, row, strict=False):
        if re.fullmatch(column, name) and 0 < float(value) < math.inf:
            return float(value)
    raise LanebenchError(f"perftest printed no figure under {column}.", output[-1000:])
