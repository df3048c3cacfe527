"""The server's side of a pass (native/server.h)."""

import math
import time

from lanebench.bench import lanes, workloads
from lanebench.bench.case import Case
from lanebench.bench.worker import common, python_loop
from lanebench.bench.worker.common import CHUNK_NS, Buffer
from lanebench.bench.workloads.base import Pass, Service
from lanebench.native.core import Probe, ffi, lib
from lanebench.transports.channel import Channel
from lanebench.transports.shortcuts import HandlingNatively
from lanebench.transports.wire import Frame


class Server:
    """It waits for clients without a limit of its own: the driver's heartbeats are its deadline."""

    def __init__(
        self, case: Case, service: Service, channels: list[Channel], cpus: tuple[int, ...]
    ) -> None:
        self._service, self._cpus, count = service, cpus, case.server_threads
        service.pointer.seed = common.tag_seed(case)
        service.pointer.copy = case.loop == "native" and lanes.loop_copies(case)
        self._threads = [ServerThread(case, service, channels[n::count]) for n in range(count)]

    def begin(self, plan: Pass) -> list["ServerThread"]:
        self._service.pointer.thorough = plan.thorough
        for thread in self._threads:
            thread.begin(plan)
        return self._threads

    def run(self, plan: Pass) -> list[Frame]:
        return common.in_threads([thread.run for thread in self.begin(plan)], self._cpus)


class ServerThread:
    def __init__(self, case: Case, service: Service, channels: list[Channel]) -> None:
        workload = workloads.load(case.workload)
        self._case, self._channels = case, channels
        self._marker = bytes(workload.marker_bytes(case))
        size_bytes = channels[0].max_message_bytes
        self._inboxes = [Buffer(size_bytes, case.seed) for _ in channels]
        self._sessions = ffi.new("struct session[]", len(channels))
        for session, channel, inbox in zip(self._sessions, channels, self._inboxes, strict=True):
            session.lane = common.lane_of(channel)
            session.inbox = inbox.pointer if service.pointer.copy else ffi.NULL
        self.struct = server = ffi.new("struct server *")
        server.service, server.marker_size = service.pointer, len(self._marker)
        server.sessions, server.session_count = self._sessions, len(channels)
        self._python = python_loop.ServerLoop(channels, server, case, self._inboxes)

    def begin(self, plan: Pass) -> None:
        self._probe = self._python.probe = Probe(True) if plan.stamped else None
        self.struct.probe = self._probe.pointer if self._probe else ffi.NULL
        self._served_before = self._served()
        for session, channel in zip(self._sessions, self._channels, strict=True):
            session.ended = False
            channel._set_probe(self._probe)

    def run(self) -> Frame:
        for channel in self._channels:
            channel.recv(math.inf)
        for channel in self._channels:
            channel.send(self._marker)
        if self._probe:
            self._probe.restart()
        cpu_start_ns = time.process_time_ns()
        if self._case.loop == "native":
            self._run_native()
        else:
            self._python.run()
        return {"cpu_ns": time.process_time_ns() - cpu_start_ns} | self.measurement()

    def serve_ready(self) -> None:
        """For a client in the same thread."""
        self._python.serve_ready()

    def measurement(self) -> Frame:
        return {"requests": self._served() - self._served_before, **common.stamps_of(self._probe)}

    def _served(self) -> int:
        return sum(session.served for session in self._sessions)

    def _run_native(self) -> None:
        result = lib.LB_TIMEOUT
        if isinstance(first := self._channels[0], HandlingNatively):
            servers = [ffi.new("struct server *", self.struct[0]) for _ in self._channels]
            for index, server in enumerate(servers):
                server.sessions, server.session_count = self._sessions + index, 1
            result, self.struct.culprit = first._serve(self._channels, servers)
        while result == lib.LB_TIMEOUT:
            result = lib.server_run(self.struct, time.monotonic_ns() + CHUNK_NS)
        if result != lib.LB_OK:
            raise common.native_failure(self._channels[self.struct.culprit], result)
