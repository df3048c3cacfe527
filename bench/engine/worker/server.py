"""The server's side of a pass (native/loops/server.h)."""

import math
import time
from collections.abc import Sequence

from lanebench.bench.engine.case import Case
from lanebench.bench.engine.passes import Manner, Pass
from lanebench.bench.engine.plan import needs
from lanebench.bench.engine.run.protocol import Measurement, Turn
from lanebench.bench.engine.worker import python_loop, runners
from lanebench.bench.engine.worker.runners import CHUNK_NS, Buffer, Connection, Post, Runner
from lanebench.bench.engine.worker.scripts import Service
from lanebench.bench.engine.workload import spec_of
from lanebench.native.bindings import ffi, lib
from lanebench.transports.interface import instruments
from lanebench.transports.interface.channel import Channel
from lanebench.transports.interface.shortcuts import HandlingNatively


class Server(Runner):
    """It waits for clients without a limit of its own: theirs, and the driver's, end the trial."""

    def __init__(self, post: Post, service: Service) -> None:
        super().__init__(post)
        self.service, self.store, self._cpus = service, service.store, post.cpus
        self._copies = needs.loop_copies(self.case) and not service.reads_slots
        self._source = None
        if (size_bytes := spec_of(self.case).reply_bytes) and needs.loop_copies(self.case, True):
            self._source = Buffer(size_bytes, self.case.seed)

    def attach(self, connections: Sequence[Connection]) -> None:
        super().attach(connections)
        count = self.case.server_threads
        shares = (self.channels[n::count] for n in range(count))
        self._threads = [ServerThread(self.case, self.service, share) for share in shares]

    def begin(self, plan: Pass) -> list["ServerThread"]:
        service = self.service.pointer
        service.seed = runners.tag_seed(self.case)
        service.thorough, service.omit = plan.manner.thorough, plan.manner.omit
        in_place = runners.in_place(self.case, plan)
        service.copy = self._copies and not in_place
        service.source = self._source.pointer if self._source and not in_place else ffi.NULL
        for index, thread in enumerate(self._threads):
            thread.begin(plan, index)
        return self._threads

    def run(self, plan: Pass) -> Turn:
        return Turn([], runners.in_threads([each.run for each in self.begin(plan)], self._cpus))

    def audit(self) -> None:
        self.run(Pass(Manner.HEADLINE, None))


class ServerThread:
    def __init__(self, case: Case, service: Service, channels: list[Channel]) -> None:
        self._case, self._channels = case, channels
        self._marker = bytes(spec_of(case).marker_bytes)
        self._inboxes = [Buffer(channel.max_message_bytes, case.seed) for channel in channels]
        self._sessions = ffi.new("struct session[]", len(channels))
        for session, channel in zip(self._sessions, channels, strict=True):
            session.lane = instruments.lane_of(channel)
        self.struct = server = ffi.new("struct server *")
        server.service, server.marker_size = service.pointer, len(self._marker)
        server.sessions, server.session_count = self._sessions, len(channels)
        self._python = python_loop.ServerLoop(channels, server, self._inboxes)
        #: For a client in the same thread.
        self.serve_ready = self._python.serve_ready

    def begin(self, plan: Pass, index: int) -> None:
        self._plan = plan
        self._probe = self._python.probe = runners.probe_for(self._case, plan, client=False)
        self._python.in_place = runners.in_place(self._case, plan)
        self.struct.probe = self._probe.pointer if self._probe else ffi.NULL
        self._served_before, self.struct.works = self._served(), not plan.untimed
        ends = zip(self._sessions, self._channels, self._inboxes, strict=True)
        for place, (session, channel, inbox) in enumerate(ends):
            session.ended, session.worked_ns = False, 0
            session.dice = runners.dice_for(plan, index, place)
            session.inbox = inbox.pointer if self.struct.service.copy else ffi.NULL
            instruments.set_probe(channel, self._probe)

    def run(self) -> Measurement:
        loop = self._run_native if self._case.loop == "native" else self._python.run
        for channel in self._channels:
            channel.recv(math.inf)
        cpu_start_ns = time.process_time_ns()
        with runners.lent(self._case, self._plan, self._channels[0], self._sessions[0].inbox):
            for channel in self._channels:
                channel.send(self._marker)
            if self._probe:
                self._probe.restart()
            loop()
        return self.measurement(time.process_time_ns() - cpu_start_ns)

    def measurement(self, cpu_ns: int) -> Measurement:
        served = Measurement(requests=self._served() - self._served_before, cpu_ns=cpu_ns)
        served.work_ns = sum(session.worked_ns for session in self._sessions)
        return runners.stamped(served, self._probe)

    def _served(self) -> int:
        return sum(session.served for session in self._sessions)

    def _run_native(self) -> None:
        result = lib.LB_TIMEOUT
        if isinstance(first := self._channels[0], HandlingNatively):
            servers = [ffi.new("struct server *", self.struct[0]) for _ in self._channels]
            for index, server in enumerate(servers):
                server.sessions, server.session_count = self._sessions + index, 1
            result, self.struct.culprit = first.serve(self._channels, servers)
        while result == lib.LB_TIMEOUT:
            result = lib.server_run(self.struct, time.monotonic_ns() + CHUNK_NS)
        if result != lib.LB_OK:
            raise runners.native_failure(self._channels[self.struct.culprit], result)
