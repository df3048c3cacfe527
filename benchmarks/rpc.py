"""The RPC lanes' round trips, beside minimal echo programs on the same frameworks and CPUs."""

import functools
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import Bench, Rival, Target
from lanebench.errors import UnavailableError
from lanebench.native.lanes import brpc
from lanebench.transports.interface.transport import Options
from lanebench.transports.library import registry
from lanebench.units import KIB, MIB, format_size

_PROGRAMS = Path(__file__).parent / "_rpc_echo"
_DURATION_S = 0.3


def run(bench: Bench) -> None:
    try:
        registry.load("grpc").check(Options())
        for mode in ("stream", "unary"):
            command = [sys.executable, str(_PROGRAMS / "on_grpc.py"), mode]
            _compare(bench, f"grpc {mode}", command, transport="grpc", rpc_mode=mode)
    except UnavailableError as error:
        bench.skip("grpc", error)
    with tempfile.TemporaryDirectory() as folder:
        _compare(bench, "brpc", [_build(folder)], transport="brpc")


def _build(folder: str) -> str:
    flags, program = brpc.find().flags(), f"{folder}/echo"
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    sources = [str(_PROGRAMS / "on_brpc.cc"), f"{folder}/echo.pb.cc"]
    try:
        for command in (
            ["protoc", f"-I{_PROGRAMS}", f"--cpp_out={folder}", "echo.proto"],
            [*compiler, f"-I{folder}", *sources, *flags, "-o", program],
        ):
            subprocess.run(command, check=True, timeout=600)
    except (OSError, subprocess.SubprocessError) as error:
        raise UnavailableError(
            f"the bRPC echo program does not build: {error}.", "Install protobuf-compiler and g++."
        ) from None
    return program


def _compare(bench: Bench, name: str, command: list[str], **lane: str) -> None:
    for size in (64, 4 * KIB, 64 * KIB, MIB):
        rival = functools.partial(_echo_ns, bench, command, size)
        bench.compare(
            f"{name} round trip, {format_size(size)}",
            lambda time_ns: f"{time_ns / 1000:.1f} µs",
            functools.partial(_lane_ns, bench, size, lane),
            [Rival("minimal echo", rival, Target(most=1.2))],
            steady_floor=False,  # it is a thousandth of these round trips
        )


def _lane_ns(bench: Bench, size: int, lane: dict[str, str]) -> float:
    result = bench.result(size=size, duration=f"{_DURATION_S}s", warmup="50ms", **lane)
    return float(result["latency_ns"]["mean"])


def _echo_ns(bench: Bench, command: list[str], size: int) -> float:
    client, server = (["taskset", "-c", str(cpu), *command] for cpu in bench.cpus)
    pipe = subprocess.PIPE
    with subprocess.Popen(server, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as serving:
        try:
            assert serving.stdout
            client += [serving.stdout.readline().strip(), str(size), str(_DURATION_S)]
            return float(subprocess.check_output(client, timeout=60))
        finally:
            serving.kill()
