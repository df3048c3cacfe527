"""Clients whose operations fan out to all servers (native/loops/fan.h)."""

import functools
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from lanebench.bench.engine.passes import Pass
from lanebench.bench.engine.run.histogram import Recorder
from lanebench.bench.engine.run.protocol import Measurement, Turn
from lanebench.bench.engine.worker import runners
from lanebench.bench.engine.worker.runners import CHUNK_NS, Connection, Runner
from lanebench.errors import DeadlineError, from_status
from lanebench.native.bindings import ffi, lib
from lanebench.transports.interface import instruments


class Fan:
    """A `struct fan` with its links."""

    def __init__(self, struct: Any, depth: int, window: int) -> None:
        self.struct, self._latency = struct, Recorder()
        self._flights = ffi.new("struct fan_flight[]", depth)
        struct.flights, struct.depth, struct.window = self._flights, depth, window
        struct.latency = self._latency.pointer
        #: Runs the loop until a time. `quiet_s` is how long it may rightly send nothing.
        self.advance: Callable[[int], int] = functools.partial(lib.fan_run, struct)
        self.quiet_s = 0.0

    def attach(self, connections: Sequence[Connection]) -> None:
        self._connections = connections
        self._links = ffi.new("struct fan_link[]", len(connections))
        stripes = Counter[int]()
        for link, each in zip(self._links, connections, strict=True):
            link.lane, link.server = instruments.lane_of(each.channel), each.server
            link.stripe, link.stripes = stripes[each.server], each.stripes
            stripes[each.server] += 1
        self.struct.links, self.struct.link_count = self._links, len(connections)

    def measure(self, runner: Runner, plan: Pass, op_bytes: int, op_keys: int) -> Turn:
        fan, probe = self.struct, runners.probe_for(runner.case, plan, client=True)
        fan.thorough, fan.probe = plan.manner.thorough, probe.pointer if probe else ffi.NULL
        for link in self._links:
            link.sent = link.answered = link.bytes = 0
        runner.meet()
        runner.set_probe(probe)
        cpu_start_ns = time.process_time_ns()
        lib.fan_begin(fan, *runners.limits_of(plan))
        self._loop(runner.case.timeout_s)
        cpu_ns, ops = time.process_time_ns() - cpu_start_ns, fan.retired - fan.first
        runner.set_probe(None)
        runner.meet()  # ends the servers' loops
        moved = Counter[int]()
        for link in self._links:
            moved[link.server] += link.bytes
        measurement = Measurement(
            requests=sum(link.answered for link in self._links),
            cpu_ns=cpu_ns,
            ops=ops,
            keys=ops * op_keys,
            bytes=ops * op_bytes,
            start_ns=fan.start_ns,
            window_ns=fan.now_ns - fan.start_ns,
            latency=self._latency.take(),
            server_bytes=dict(moved),
        )
        return Turn([runners.stamped(measurement, probe)])

    def _loop(self, timeout_s: float) -> None:
        chunk_ns = int(min(CHUNK_NS, timeout_s * 1e9))
        progress, progress_at = None, 0.0
        while (result := self.advance(time.monotonic_ns() + chunk_ns)) == lib.LB_TIMEOUT:
            state = sum(link.sent + link.answered + link.lane.activity for link in self._links)
            if state != progress:
                progress, progress_at = state, time.monotonic()
            elif time.monotonic() - progress_at >= timeout_s + self.quiet_s:
                pairs = zip(self._links, self._connections, strict=True)
                owing = max(pairs, key=lambda pair: pair[0].sent - pair[0].answered)[1]
                raise DeadlineError(
                    f"server {owing.server} sent nothing over {owing.lane} for {timeout_s:g} s.",
                    "Check the links to its host, or raise --timeout.",
                )
        if result != lib.LB_OK:
            culprit = self._connections[self.struct.culprit]
            error = runners.native_failure(culprit.channel, result)
            raise from_status(
                error.status, f"over {culprit.lane} to server {culprit.server}, {error}"
            )
