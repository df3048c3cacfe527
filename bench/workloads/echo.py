"""Plain messages: `pingpong` echoes each one, and `stream` sends them one way."""

from dataclasses import replace

from lanebench.bench.case import Case
from lanebench.bench.workloads.base import Input, Script, Service, Warnings, Workload
from lanebench.native.core import ffi, lib
from lanebench.units import KIB, MIB

#: Larger than an L2, so that the reader finds lines in the L3 and need not ask the writer's core;
#: small enough that RDMA's two rings fit the usual memlock limit of 8 MiB.
_STREAM_RING_BYTES = 3 * MIB


def echo_service(reply: int) -> Service:
    struct = ffi.new("struct echo_service *")
    lib.echo_service_init(struct, reply)
    return Service(struct)


def _echo_script(size_bytes: int, reply_bytes: int) -> Script:
    struct = ffi.new("struct echo_script *")
    lib.echo_script_init(struct, size_bytes, reply_bytes)
    return Script(struct)


class PingPong(Workload):
    defaults = {"size_bytes": (64, 4 * KIB, 64 * KIB, MIB)}

    def warnings(self, case: Case, given: Input, l3_bytes: int | None) -> Warnings:
        text = "in place, only a payload's two ends are touched, and bytes/s counts them all."
        return [("inplace", text)] if case.payload == "inplace" else []

    def marker_bytes(self, case: Case) -> int:
        return 0 if case.size_bytes else 1

    def wire_bytes(self, case: Case) -> float | None:
        return 2 * self.message_bytes(case)

    def script(self, case: Case, index: int, data: memoryview) -> Script:
        return _echo_script(self.message_bytes(case), self.message_bytes(case))

    def service(self, case: Case) -> Service:
        return echo_service(lib.REPLY_SAME)


class Stream(PingPong):
    """Under --rate each message is acknowledged, which gives a latency on the client's clock."""

    def settle(self, case: Case, given: Input) -> Case:
        size_bytes = case.need("size_bytes")
        fitting = min(max(_STREAM_RING_BYTES // (size_bytes + 64), 2), 1024)
        slots = case.slots or (case.depth if case.depth > 1 else fitting)
        return replace(
            case,
            slots=slots,
            depth=slots if case.rate and case.depth == 1 else case.depth,
            think_time_s=case.think_time_s if case.rate else 0,
        )

    def message_bytes(self, case: Case) -> int:
        return max(super().message_bytes(case), int(lib.ACK_BYTES))

    def overlaps(self, case: Case) -> bool:
        return True

    def wire_bytes(self, case: Case) -> float | None:
        return case.size_bytes

    def script(self, case: Case, index: int, data: memoryview) -> Script:
        script = _echo_script(case.need("size_bytes"), lib.ACK_BYTES)
        script.one_way = not case.rate
        return script

    def service(self, case: Case) -> Service:
        return echo_service(lib.REPLY_ACK if case.rate else lib.REPLY_NONE)
