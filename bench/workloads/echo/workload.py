"""Plain messages: `pingpong` echoes or answers each one, and `stream` sends them one way."""

from typing import Any

from lanebench.bench.engine.case import Case
from lanebench.bench.engine.passes import Pass
from lanebench.bench.engine.workload import Input, Script, Service, Warnings, Work, Workload
from lanebench.bench.workloads.shared.service import REPLY_SIZE, SERVER_TIME, ServerTime
from lanebench.errors import ConfigurationError
from lanebench.native.bindings import ffi, lib

#: An open loop's requests in flight: enough to keep a distant server busy, yet no more work than
#: it can soon finish when it has fallen behind.
_LEAST_OPEN_DEPTH, _MOST_OPEN_DEPTH, _MOST_QUEUED_NS = 8, 256, 20_000_000


def echo_service(reply: int) -> Service:
    struct = ffi.new("struct echo_service *")
    lib.echo_service_init(struct, reply)
    return Service(struct)


def _fitting_slots(case: Case, size_bytes: int) -> int:
    from lanebench.transports.library import registry  # slow, and --help does without it

    return min(registry.load(lane).slots_for_stream(size_bytes) for lane in case.lanes)


class _EchoScript(Script):
    """`counted_bytes` is what one operation adds to the rate in bytes."""

    def __init__(
        self, size_bytes: int, reply_bytes: int, counted_bytes: int, one_way: bool = False
    ) -> None:
        super().__init__(ffi.new("struct echo_script *"))
        self._sizes, self._counted_bytes = (size_bytes, reply_bytes), counted_bytes
        self.one_way = one_way

    def begin(self, plan: Pass, client: Any) -> Pass:
        sizes = (min(size, lib.ACK_BYTES) if plan.manner.omit else size for size in self._sizes)
        lib.echo_script_init(self.struct, *sizes)
        return plan

    def end(self, requests: int) -> Work:
        return Work(requests, 0, requests * self._counted_bytes)


class _Messages(Workload):
    def warnings(self, case: Case, given: Input, l3_bytes: int | None) -> Warnings:
        text = "in place, only a payload's two ends are touched, and bytes/s counts them all."
        return [("inplace", text)] if case.payload == "inplace" else []

    def marker_bytes(self, case: Case) -> int:
        return 0 if case.size_bytes else 1


class PingPong(_Messages):
    settings = (Case.size_bytes, REPLY_SIZE, SERVER_TIME)
    defaults = {Case.depth: ""}
    memory_flags = "--size, --reply-size or --slots"

    def settle(self, case: Case, given: Input) -> Case:
        """A service's users do not wait for each other, so its paced requests do not either."""
        described = (case.get(REPLY_SIZE), case.get(SERVER_TIME)) != (None, None)
        is_open = case.rate and (described or case.arrivals == "poisson") and not case.think_time_s
        if case.depth or not is_open:
            return case.replace(depth=case.depth or 1)
        queued = _MOST_QUEUED_NS // max(ServerTime.of(case).mean_ns, 1)
        depth = min(max(queued, _LEAST_OPEN_DEPTH), _MOST_OPEN_DEPTH)
        slots = case.slots or min(depth, _fitting_slots(case, self.message_bytes(case)))
        return case.replace(depth=depth, slots=slots)

    def check(self, case: Case) -> None:
        if (longest_s := ServerTime.of(case).longest_s * case.clients) >= case.timeout_s:
            raise ConfigurationError(
                f"with --server-time {case[SERVER_TIME]} a reply can take {longest_s:g} s, and "
                f"--timeout is {case.timeout_s:g} s.",
                "Raise --timeout.",
            )

    def message_bytes(self, case: Case) -> int:
        return max(self._sizes(case))

    def reply_bytes(self, case: Case) -> int | None:
        return case.get(REPLY_SIZE)

    def wire_bytes(self, case: Case) -> float | None:
        return sum(self._sizes(case))

    def script(self, case: Case, index: int, data: memoryview) -> Script:
        return _EchoScript(*self._sizes(case), self.message_bytes(case))

    def service(self, case: Case) -> Service:
        reply_bytes, time = self.reply_bytes(case), ServerTime.of(case)
        if reply_bytes is None and not time.mean_ns:
            return echo_service(lib.REPLY_SAME)
        struct = ffi.new("struct echo_service *")
        reply = lib.REPLY_SAME if reply_bytes is None else lib.REPLY_SIZED
        lib.echo_service_init_working(struct, reply)
        struct.reply_size, (struct.work_ns, struct.exponential) = reply_bytes or 0, time
        return Service(struct)

    def _sizes(self, case: Case) -> tuple[int, int]:
        reply_bytes = self.reply_bytes(case)
        return case.size_bytes, case.size_bytes if reply_bytes is None else reply_bytes


class Stream(_Messages):
    """Under --rate each message is acknowledged, which gives a latency on the client's clock."""

    settings = (Case.size_bytes,)

    def settle(self, case: Case, given: Input) -> Case:
        fitting = _fitting_slots(case, case.size_bytes)
        slots = case.slots or (case.depth if case.depth > 1 else fitting)
        return case.replace(
            slots=slots,
            depth=slots if case.rate and case.depth == 1 else case.depth,
            think_time_s=case.think_time_s if case.rate else 0,
        )

    def message_bytes(self, case: Case) -> int:
        return max(case.size_bytes, int(lib.ACK_BYTES))

    def overlaps(self, case: Case) -> bool:
        return True

    def usual_wait(self, case: Case) -> str:
        """Between hosts an unpaced stream has no latency to lose by sleeping in its gaps, and
        spinning there takes CPU time from the kernel's network work, or a software device's."""
        return "adaptive" if case.peer and not case.rate else "spin"

    def wire_bytes(self, case: Case) -> float | None:
        return case.size_bytes

    def script(self, case: Case, index: int, data: memoryview) -> Script:
        return _EchoScript(case.size_bytes, lib.ACK_BYTES, case.size_bytes, one_way=not case.rate)

    def service(self, case: Case) -> Service:
        return echo_service(lib.REPLY_ACK if case.rate else lib.REPLY_NONE)
