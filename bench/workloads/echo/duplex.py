"""The two ends of a stream that runs both ways (native/loops/duplex.h)."""

import contextlib
import functools
import math
import time
from collections.abc import Sequence
from typing import Any

from lanebench.bench.engine.case import Case
from lanebench.bench.engine.passes import Pass
from lanebench.bench.engine.plan import needs
from lanebench.bench.engine.run.protocol import Measurement, Turn
from lanebench.bench.engine.worker import runners
from lanebench.bench.engine.worker.runners import CHUNK_NS, Buffer, Connection, Post, Runner
from lanebench.bench.engine.workload import spec_of
from lanebench.errors import DeadlineError
from lanebench.native.bindings import Probe, ffi, lib
from lanebench.transports.interface import instruments
from lanebench.transports.interface.channel import Channel

#: No public call waits for a message or a slot, so the Python loop looks for a slot this often.
_LOOK_S = 0.001
#: What a leader says once its clock is running.
_GOING, _SITTING_OUT = b"go", b"out"


class _Side:
    """A `struct duplex` with its buffers, and its steps in the Python loop."""

    def __init__(self, struct: Any, channel: Channel, case: Case, leads: bool) -> None:
        self.struct, self.channel, self._case = struct, channel, case
        size_bytes = channel.max_message_bytes
        self._source, self._inbox = Buffer(size_bytes, case.seed), Buffer(size_bytes, case.seed)
        struct.lane, struct.leads = instruments.lane_of(channel), leads
        struct.marker_size = spec_of(case).marker_bytes
        struct.script.seed = runners.tag_seed(case)
        #: The size of a message that has been written, and has yet to find a slot.
        self._unsent: int | None = None

    def begin(self, plan: Pass, probe: Probe | None) -> None:
        end, size_bytes = self.struct, self._case.size_bytes
        self._in_place = runners.in_place(self._case, plan)
        copies = needs.loop_copies(self._case) and not self._in_place
        end.size = min(size_bytes, lib.ACK_BYTES) if plan.manner.omit else size_bytes
        end.script.thorough = plan.manner.thorough
        end.script.source = self._source.pointer if copies else ffi.NULL
        end.inbox = self._inbox.pointer if copies else ffi.NULL
        end.probe = probe.pointer if probe else ffi.NULL
        instruments.set_probe(self.channel, probe)
        self._received_before = end.received
        lib.duplex_begin(end, *runners.limits_of(plan), plan.duration_s is None)

    def moved(self) -> int:
        """Messages of this pass, either way."""
        return int(self.struct.sent - self.struct.first) + self.received()

    def received(self) -> int:
        return int(self.struct.received - self._received_before)

    def has_its_count(self) -> bool:
        """Whether its peer has nothing more to send but a marker."""
        return bool(self.received() == self.struct.limit - self.struct.first)

    def sending(self) -> bool:
        return self._unsent is not None or bool(lib.duplex_next(self.struct) >= 0)

    def send(self, timeout_s: float) -> bool:
        end = self.struct
        if not end.marker_received:
            end.now_ns = time.monotonic_ns()
        if (size := lib.duplex_next(end) if self._unsent is None else self._unsent) < 0:
            return False
        # No later call would push the last marker out, so it is waited for. The leader is reading.
        if size == end.marker_size and not end.leads and needs.has_server(self._case):
            timeout_s = self._case.timeout_s
        with contextlib.suppress(DeadlineError):
            if self._in_place:
                with self.channel.reserve(size, timeout_s) as slot:
                    lib.duplex_write(end, ffi.NULL, ffi.from_buffer(slot), size)
                return True
            if self._unsent is None:
                lib.duplex_write(end, ffi.NULL, self._source.pointer, size)
            self._unsent = size
            self.channel.send(self._source.view[:size], timeout_s)
            self._unsent = None
            return True
        return False

    def receive(self) -> bool:
        if self.struct.marker_received:
            return False
        try:
            if self._in_place:
                with self.channel.receive(0) as message:
                    wrong = lib.duplex_read(self.struct, ffi.from_buffer(message), len(message))
            else:
                size = self.channel.recv_into(self._inbox.view, 0)
                wrong = lib.duplex_read(self.struct, self._inbox.pointer, size)
        except DeadlineError:
            return False
        if wrong:
            raise runners.wrong_payload()
        return True


class _Thread:
    """The ends that one thread works."""

    def __init__(self, case: Case, channels: Sequence[tuple[Channel, bool]]) -> None:
        """Each channel comes with whether its end leads."""
        self._case, self._structs = case, ffi.new("struct duplex[]", len(channels))
        self.ends = [
            _Side(self._structs + place, channel, case, leads)
            for place, (channel, leads) in enumerate(channels)
        ]

    def begin(self, plan: Pass) -> None:
        self._probe = runners.probe_for(self._case, plan, client=self.ends[0].struct.leads)
        for end in self.ends:
            end.begin(plan, self._probe)

    def run(self) -> Measurement:
        """Only a leader has a deadline: that ends the trial."""
        cpu_start_ns = time.process_time_ns()
        if self._probe:
            self._probe.restart()
        advance = self._advance_natively if self._case.loop == "native" else self._advance
        timeout_ns = self._case.timeout_s * 1e9 if self.ends[0].struct.leads else math.inf
        progress, progress_at_ns = None, 0
        while not advance(time.monotonic_ns() + int(min(CHUNK_NS, timeout_ns))):
            first, now_ns = self.ends[0], time.monotonic_ns()
            state = first.moved(), first.struct.lane and first.struct.lane.activity
            if state != progress:
                progress, progress_at_ns = state, now_ns
            elif now_ns - progress_at_ns >= timeout_ns:
                raise runners.no_progress(self._case)
        cpu_ns = time.process_time_ns() - cpu_start_ns
        for end in self.ends:
            instruments.set_probe(end.channel, None)
        requests = sum(end.moved() for end in self.ends)
        return runners.stamped(Measurement(requests=requests, cpu_ns=cpu_ns), self._probe)

    def _advance_natively(self, until_ns: int) -> bool:
        """Whether the pass is over."""
        culprit = ffi.new("size_t *")
        result = lib.duplex_run(self._structs, len(self.ends), until_ns, culprit)
        if result not in (lib.LB_OK, lib.LB_TIMEOUT):
            raise runners.native_failure(self.ends[culprit[0]].channel, result)
        return bool(result == lib.LB_OK)

    def _advance(self, until_ns: int) -> bool:
        while time.monotonic_ns() < until_ns:
            if sum(end.send(0) + end.receive() for end in self.ends):
                continue
            senders = [end for end in self.ends if end.sending()]
            readers = [end for end in self.ends if not end.struct.marker_received]
            if senders and all(end.has_its_count() for end in readers):
                senders[0].send(_LOOK_S)
            elif readers:
                instruments.wait_any([end.channel for end in readers], _LOOK_S)
            else:
                return True
        return False


class Follower(Runner):
    def __init__(self, post: Post) -> None:
        super().__init__(post)
        self._cpus = post.cpus
        self._marker = bytes(spec_of(self.case).marker_bytes)

    def attach(self, connections: Sequence[Connection]) -> None:
        super().attach(connections)
        count = self.case.server_threads
        shares = (self.channels[n::count] for n in range(count))
        self._threads = [_Thread(self.case, [(it, False) for it in share]) for share in shares]

    def run(self, plan: Pass) -> Turn:
        jobs = [functools.partial(self._follow, thread, plan) for thread in self._threads]
        return Turn([], runners.in_threads(jobs, self._cpus))

    def _follow(self, thread: _Thread, plan: Pass) -> Measurement:
        """It sends nothing until it is told that the leader's clock is running."""
        for end in thread.ends:
            end.channel.recv(math.inf)
        for end in thread.ends:
            end.channel.send(self._marker)
        thread.begin(plan)
        for end in thread.ends:
            if end.channel.recv(math.inf) == _SITTING_OUT:
                end.struct.limit = end.struct.first
        return thread.run()


class Leader(Runner):
    """With a lane that stays in one process, it works the other end too."""

    def __init__(self, post: Post) -> None:
        super().__init__(post)
        self._inline = post.answerer
        self._marker = bytes(spec_of(self.case).marker_bytes)

    def attach(self, connections: Sequence[Connection]) -> None:
        super().attach(connections)
        others = [(channel, False) for channel in self._inline.channels] if self._inline else []
        self._thread = _Thread(self.case, [(self.channels[0], True), *others])

    def run(self, plan: Pass) -> Turn:
        end = self._thread.ends[0]
        if not self._inline:
            self.meet(self._marker)
        self._thread.begin(plan)
        if not self._inline:
            end.channel.send(_SITTING_OUT if plan.count == 0 else _GOING)
        measurement = self._thread.run()
        measurement.requests = measurement.ops = end.moved()
        measurement.returned_ops = end.received()
        measurement.bytes = end.moved() * self.case.size_bytes
        measurement.start_ns = end.struct.start_ns
        measurement.window_ns = end.struct.now_ns - end.struct.start_ns
        return Turn([measurement])
