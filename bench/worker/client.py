"""The client's side of a pass (native/client.h)."""

import functools
import math
import time
from collections.abc import Callable

from lanebench.bench import lanes, workloads
from lanebench.bench.case import Case
from lanebench.bench.histogram import Histogram
from lanebench.bench.worker import common, python_loop
from lanebench.bench.worker.common import CHUNK_NS, Buffer
from lanebench.bench.worker.server import Server
from lanebench.bench.workloads.base import Pass, Script, Service
from lanebench.errors import DeadlineError
from lanebench.native.core import Probe, ffi, lib
from lanebench.transports.channel import Channel
from lanebench.transports.wire import Frame

_UNLIMITED = 1 << 62


def probe_for(case: Case, plan: Pass) -> Probe | None:
    injecting = case.inject and not plan.thorough
    if not (injecting or plan.stamped):
        return None
    return Probe(
        plan.stamped, (case.need("inject"), round(case.inject_s * 1e9)) if injecting else None
    )


class _Sender:
    """A `struct client` with its buffers."""

    def __init__(self, case: Case, script: Script, copies: bool) -> None:
        self.case, self.script, self.copies = case, script, copies
        workload = workloads.load(case.workload)
        self.marker = bytes(workload.marker_bytes(case))
        size_bytes = max(workload.message_bytes(case), len(self.marker))
        self.source, self.inbox = Buffer(size_bytes, case.seed), Buffer(size_bytes, case.seed)
        self._began = ffi.new("uint64_t[]", case.depth)
        self.struct = client = ffi.new("struct client *")
        client.script, client.began_ns, client.depth = script.pointer, self._began, case.depth
        client.inbox = self.inbox.pointer if copies else ffi.NULL
        client.one_way, client.marker_size = script.one_way, len(self.marker)

    def measure(
        self, plan: Pass, probe: Probe | None, meet: Callable[[], object], loop: Callable[[], None]
    ) -> Frame:
        """Set the pass up, `meet` the server, and time the `loop`."""
        case, client, script = self.case, self.struct, self.script.pointer
        plan = self.script.begin(plan, client)
        script.seed, script.thorough = common.tag_seed(case), plan.thorough
        script.source = self.source.pointer if self.copies else ffi.NULL
        script.items = script.bytes = 0
        client.latency = latency = ffi.new("struct histogram *")
        ffi.buffer(latency)[:] = bytes(ffi.sizeof(latency[0]))  # no page faults while timing
        client.probe = probe.pointer if probe else ffi.NULL
        client.gap_ns = 1e9 * case.clients / case.rate if case.rate and not plan.thorough else 0
        client.think_ns = 0 if plan.thorough else round(case.think_time_s * 1e9)
        duration_ns = _UNLIMITED if plan.duration_s is None else round(plan.duration_s * 1e9)
        meet()
        cpu_start_ns = time.process_time_ns()
        lib.client_begin(client, plan.count or _UNLIMITED, duration_ns)
        loop()
        return {
            "cpu_ns": time.process_time_ns() - cpu_start_ns,
            "start_ns": client.start_ns,
            "end_ns": client.now_ns,
            "requests": client.sent - client.first,
            "items": script.items,
            "bytes": script.bytes,
            "lag_ns": client.lag_ns,
            "histogram": Histogram.from_native(latency).to_json(),
            **common.stamps_of(probe),
        }


class Client:
    def __init__(self, case: Case, script: Script, channel: Channel, inline: Server | None) -> None:
        self._case, self._channel, self._inline = case, channel, inline
        # In the Python loop it is `send` that copies.
        copies = case.loop == "native" and lanes.loop_copies(case)
        gathers = script.gathers and case.payload == "copy"
        self._sender = _Sender(case, script, copies or gathers)
        self._sender.struct.lane = common.lane_of(channel)
        if case.loop == "python":
            self._outbox = Buffer(len(self._sender.source.view), case.seed)

    def run(self, plan: Pass) -> list[Frame]:
        channel, sender, probe = self._channel, self._sender, probe_for(self._case, plan)
        thread = self._inline.begin(plan)[0] if self._inline else None
        step = thread.serve_ready if thread else None
        if plan.name == "audit":
            return self._audit(step)

        def meet() -> None:
            if not thread:
                channel.send(sender.marker)
                channel.recv(math.inf)  # the other clients may be late; the driver watches them
            channel._set_probe(probe)

        if self._case.loop == "native":
            sender.struct.inline_server = thread.struct if thread else ffi.NULL
            loop = self._run_native
        else:
            loop = python_loop.ClientLoop(
                channel, sender.struct, self._case, self._outbox, sender.inbox, step
            ).run
        measurement = sender.measure(plan, probe, meet, loop)
        channel._set_probe(None)
        if thread:
            measurement["inline_server"] = thread.measurement() | {"cpu_ns": 0}
        return [measurement]

    def _audit(self, step: Callable[[], None] | None) -> list[Frame]:
        def ask(request: bytes) -> bytes:
            self._channel.send(request)
            if step:
                step()
            return self._channel.recv()

        if not step:
            ask(self._sender.marker)
        self._sender.script.audit(ask)
        ask(self._sender.marker)
        return []

    def _run_native(self) -> None:
        client, timeout_ns = self._sender.struct, self._case.timeout_s * 1e9
        chunk_ns = int(min(CHUNK_NS, timeout_ns))
        progress, progress_at_ns = None, time.monotonic_ns()
        while (result := lib.client_run(client, time.monotonic_ns() + chunk_ns)) == lib.LB_TIMEOUT:
            now_ns = time.monotonic_ns()
            state = (client.sent, client.done, client.lane.activity)
            resting = client.sent == client.done and client.due_ns > now_ns
            if state != progress or resting:
                progress, progress_at_ns = state, now_ns
            elif now_ns - progress_at_ns >= timeout_ns:
                raise DeadlineError(
                    f"the server made no progress for {self._case.timeout_s:g} s.",
                    "Check that it is not stopped or cut off, or raise --timeout.",
                )
        if result != lib.LB_OK:
            raise common.native_failure(self._channel, result)


class Storage:
    """The storage-only layer: each thread calls the service directly."""

    def __init__(
        self, case: Case, service: Service, data: memoryview, cpus: tuple[int, ...]
    ) -> None:
        workload, self._service, self._cpus = workloads.load(case.workload), service, cpus
        scripts = [workload.script(case, index, data) for index in range(case.server_threads)]
        self._senders = [_Sender(case, script, copies=False) for script in scripts]

    def run(self, plan: Pass) -> list[Frame]:
        if plan.name == "audit":
            for sender in self._senders:
                sender.script.audit(self._ask)
            return []
        jobs = [functools.partial(self._run_one, sender, plan) for sender in self._senders]
        return common.in_threads(jobs, self._cpus)

    def _ask(self, request: bytes) -> bytes:
        server = ffi.new("struct server *", {"service": self._service.pointer})
        session, inbox = ffi.new("struct session *"), self._senders[0].inbox
        held = ffi.from_buffer(request)
        if lib.server_accept(server, session, held, len(request)) or lib.server_answer(
            server, session, inbox.pointer
        ):
            raise common.wrong_payload()
        return bytes(inbox.view[: session.reply_size])

    def _run_one(self, sender: _Sender, plan: Pass) -> Frame:
        def loop() -> None:
            sender.struct.inbox = sender.inbox.pointer
            request, service = sender.source.pointer, self._service.pointer
            if lib.client_run_direct(sender.struct, service, request, _UNLIMITED) != lib.LB_OK:
                raise common.wrong_payload()

        return sender.measure(plan, probe_for(sender.case, plan), lambda: None, loop)
