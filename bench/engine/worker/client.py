"""The client's side of a pass (native/loops/client.h)."""

import functools
import time
from collections.abc import Callable, Sequence

from lanebench.bench.engine.passes import Manner, Pass
from lanebench.bench.engine.plan import needs
from lanebench.bench.engine.run.histogram import Recorder
from lanebench.bench.engine.run.protocol import Measurement, Turn
from lanebench.bench.engine.worker import python_loop, runners
from lanebench.bench.engine.worker.runners import CHUNK_NS, Buffer, Connection, Post, Runner
from lanebench.bench.engine.worker.scripts import Script
from lanebench.bench.engine.worker.server import Server
from lanebench.bench.engine.workload import spec_of
from lanebench.native.bindings import Probe, ffi, lib
from lanebench.transports.interface import instruments


class _Sender:
    """A `struct client` with its script and its buffers."""

    def __init__(self, post: Post, index: int, script: Script) -> None:
        self.case = case = post.case
        self._index, self.script, spec = index, script, spec_of(case)
        self.marker = bytes(spec.marker_bytes)
        size_bytes = max(spec.message_bytes, len(self.marker))
        self.source, self.inbox = Buffer(size_bytes, case.seed), Buffer(size_bytes, case.seed)
        self._began, self._latency = ffi.new("uint64_t[]", case.depth), Recorder()
        self.struct = client = ffi.new("struct client *")
        client.script, client.began_ns = self.script.pointer, self._began
        client.latency = self._latency.pointer
        client.one_way, client.marker_size = self.script.one_way, len(self.marker)

    def prepare(self, plan: Pass, probe: Probe | None, copies: Sequence[bool]) -> tuple[int, int]:
        """`copies` is for requests and for replies. Returns the pass's limits."""
        case, client, script = self.case, self.struct, self.script.pointer
        count, duration_ns = runners.limits_of(self.script.begin(plan, client))
        script.seed, script.items, script.bytes = runners.tag_seed(case), 0, 0
        script.thorough, script.omit = plan.manner.thorough, plan.manner.omit
        script.source = self.source.pointer if copies[0] else ffi.NULL
        client.inbox = self.inbox.pointer if copies[1] else ffi.NULL
        client.probe = probe.pointer if probe else ffi.NULL
        unqueued = plan.manner.alone or plan.manner is Manner.IN_PLACE
        client.depth = 1 if unqueued and case.rate else case.depth
        rate = case.rate and (case.rate if plan.load is None else plan.load)
        client.gap_ns = 1e9 * case.clients / rate if rate and not plan.untimed else 0
        client.poisson, client.dice = (
            case.arrivals == "poisson",
            runners.dice_for(plan, self._index),
        )
        client.think_ns = 0 if plan.untimed else round(case.think_time_s * 1e9)
        return 0 if plan.count == 0 else count, duration_ns

    def time(self, limits: tuple[int, int], loop: Callable[[], None]) -> Measurement:
        client = self.struct
        cpu_start_ns = time.process_time_ns()
        lib.client_begin(client, *limits)
        loop()
        cpu_ns, requests = time.process_time_ns() - cpu_start_ns, client.sent - client.first
        return Measurement(
            requests=requests,
            cpu_ns=cpu_ns,
            start_ns=client.start_ns,
            window_ns=client.now_ns - client.start_ns,
            lag_ns=client.lag_ns,
            span_ns=client.span_ns,
            skipped_ns=client.skipped_ns,
            latency=self._latency.take(),
            **self.script.end(requests)._asdict(),
        )


class Client(Runner):
    """Plays a script over one channel. If the lane stays in one process, it runs the server too."""

    def __init__(self, post: Post, script: Script) -> None:
        super().__init__(post)
        self._sender = _Sender(post, post.index, script)
        self._inline = post.answerer if isinstance(post.answerer, Server) else None
        # In the Python loop it is `send` that copies.
        gathers = self._sender.script.gathers
        self._copies = needs.loop_copies(self.case) or gathers, needs.loop_copies(self.case, True)
        if self.case.loop == "python":
            self._outbox = Buffer(len(self._sender.source.view), self.case.seed)

    def attach(self, connections: Sequence[Connection]) -> None:
        super().attach(connections)
        self._sender.struct.lane = instruments.lane_of(self.channels[0])

    def run(self, plan: Pass) -> Turn:
        sender, in_place = self._sender, runners.in_place(self.case, plan)
        probe = runners.probe_for(self.case, plan, client=True)
        thread = self._inline.begin(plan)[0] if self._inline else None
        limits = sender.prepare(plan, probe, (False, False) if in_place else self._copies)
        if self.case.loop == "native":
            sender.struct.inline_server = thread.struct if thread else ffi.NULL
            loop = self._run_native
        else:
            buffers, step = (self._outbox, sender.inbox), thread.serve_ready if thread else None
            loop = python_loop.ClientLoop(
                self.channels[0], sender.struct, self.case, in_place, *buffers, step
            ).run
        if not thread:
            self.meet(sender.marker)
        if probe:
            self.set_probe(probe)
        with runners.lent(self.case, plan, self.channels[0], sender.struct.inbox):
            measurement = runners.stamped(sender.time(limits, lambda: self.play(loop)), probe)
        self.set_probe(None)
        return Turn([measurement], [thread.measurement(0)] if thread else [])

    def play(self, loop: Callable[[], None]) -> None:
        """Runs the timed loop. A subclass can act here the moment that it ends."""
        loop()

    def audit(self) -> None:
        channel, marker = self.channels[0], self._sender.marker
        thread = self._inline.begin(Pass(Manner.HEADLINE, None))[0] if self._inline else None

        def ask(request: bytes) -> bytes:
            channel.send(request)
            if thread:
                thread.serve_ready()
            return channel.recv()

        if not thread:
            self.meet(marker)
        self._sender.script.audit(ask)
        ask(marker)

    def _run_native(self) -> None:
        client, timeout_ns = self._sender.struct, self.case.timeout_s * 1e9
        chunk_ns = int(min(CHUNK_NS, timeout_ns))
        progress, progress_at_ns = None, 0
        while (result := lib.client_run(client, time.monotonic_ns() + chunk_ns)) == lib.LB_TIMEOUT:
            now_ns = time.monotonic_ns()
            state = (client.sent, client.done, client.lane.activity)
            resting = client.sent == client.done and client.due_ns > now_ns
            if state != progress or resting:
                progress, progress_at_ns = state, now_ns
            elif now_ns - progress_at_ns >= timeout_ns:
                raise runners.no_progress(self.case)
        if result != lib.LB_OK:
            raise runners.native_failure(self.channels[0], result)


class Direct(Runner):
    """The storage-only layer: a thread for each script calls the service, with no lane between."""

    def __init__(self, post: Post, scripts: Sequence[Script]) -> None:
        super().__init__(post)
        assert isinstance(post.answerer, Server)
        self._service, self._cpus = post.answerer.service.pointer, post.cpus
        self._senders = [_Sender(post, *numbered) for numbered in enumerate(scripts)]

    def run(self, plan: Pass) -> Turn:
        jobs = [functools.partial(self._run_one, sender, plan) for sender in self._senders]
        return Turn(runners.in_threads(jobs, self._cpus))

    def audit(self) -> None:
        for sender in self._senders:
            sender.script.audit(self._ask)

    def _ask(self, request: bytes) -> bytes:
        server = ffi.new("struct server *", {"service": self._service})
        session, inbox = ffi.new("struct session *"), self._senders[0].inbox
        held = ffi.from_buffer(request)
        wrong = lib.server_accept(server, session, held, len(request))
        if wrong or lib.server_answer(server, session, inbox.pointer):
            raise runners.wrong_payload()
        return bytes(inbox.view[: session.reply_size])

    def _run_one(self, sender: _Sender, plan: Pass) -> Measurement:
        def loop() -> None:
            if lib.client_run_direct(sender.struct, self._service, sender.source.pointer, 1 << 62):
                raise runners.wrong_payload()

        probe = runners.probe_for(self.case, plan, client=True)
        limits = sender.prepare(plan, probe, copies=(False, True))
        return runners.stamped(sender.time(limits, loop), probe)
