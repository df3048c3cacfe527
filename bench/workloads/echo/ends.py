"""The ends of `pingpong` and `stream` (native/workloads/echo.h)."""

from typing import Any

from lanebench.bench.engine.case import Case
from lanebench.bench.engine.passes import Pass
from lanebench.bench.engine.worker.client import Client
from lanebench.bench.engine.worker.runners import Post, Runner
from lanebench.bench.engine.worker.scripts import Script, Service, Work
from lanebench.bench.engine.worker.server import Server
from lanebench.bench.workloads.echo.duplex import Follower, Leader
from lanebench.bench.workloads.echo.workload import sizes_of
from lanebench.bench.workloads.shared.bidirectional import BIDIRECTIONAL
from lanebench.bench.workloads.shared.devices import plan as devices
from lanebench.bench.workloads.shared.echo_service import echo_service
from lanebench.bench.workloads.shared.service import REPLY_SIZE, ServerTime
from lanebench.native.bindings import ffi, lib


def client(post: Post) -> Runner:
    return _with_buffers(post, _client(post), is_client=True)


def server(post: Post) -> Runner:
    return _with_buffers(post, _server(post), is_client=False)


def _with_buffers(post: Post, runner: Runner, is_client: bool) -> Runner:
    if not devices.uses_torch(case := post.case):
        return runner
    from lanebench.bench.workloads.shared.devices.messages import BufferedEnd

    there, back = sizes_of(case) if case.workload == "pingpong" else (case.size_bytes, None)
    sent_bytes, received_bytes = (there, back) if is_client else (back, there)
    return BufferedEnd(post, runner, is_client, sent_bytes, received_bytes)


def _client(post: Post) -> Runner:
    case = post.case
    if case.workload == "pingpong":
        return Client(post, _EchoScript(*sizes_of(case), max(sizes_of(case))))
    if case.get(BIDIRECTIONAL):
        return Leader(post)
    return Client(post, _EchoScript(case.size_bytes, lib.ACK_BYTES, case.size_bytes, not case.rate))


def _server(post: Post) -> Runner:
    case = post.case
    if case.workload == "pingpong":
        return Server(post, _answering(case))
    if case.get(BIDIRECTIONAL):
        return Follower(post)
    return Server(post, echo_service(lib.REPLY_ACK if case.rate else lib.REPLY_NONE))


def _answering(case: Case) -> Service:
    reply_bytes, time = case.get(REPLY_SIZE), ServerTime.of(case)
    if reply_bytes is None and not time.mean_ns:
        return echo_service(lib.REPLY_SAME)
    struct = ffi.new("struct echo_service *")
    reply = lib.REPLY_SAME if reply_bytes is None else lib.REPLY_SIZED
    lib.echo_service_init_working(struct, reply)
    struct.reply_size, (struct.work_ns, struct.exponential) = reply_bytes or 0, time
    return Service(struct)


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
