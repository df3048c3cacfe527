"""The two ends of a captured program (native/workloads/player.h).

A pass is told which excerpt to play, and what the captured transport costs. A pass that is told
nothing only warms up: it plays the rehearsal, without its delays.
"""

import itertools
import math
import select
import time
from collections.abc import Sequence

from lanebench.bench.engine.passes import Manner, Pass
from lanebench.bench.engine.plan import needs
from lanebench.bench.engine.run.histogram import Recorder
from lanebench.bench.engine.run.protocol import Measurement, Turn
from lanebench.bench.engine.worker import runners
from lanebench.bench.engine.worker.runners import CHUNK_NS, Buffer, Connection, Post, Runner
from lanebench.bench.engine.workload import spec_of
from lanebench.native.bindings import address_of, ffi, lib
from lanebench.transports.interface import instruments

#: What a pass can be told about the captured transport.
COSTS = ("forth_ns", "back_ns", "send_ns", "byte_ns")
#: With more bytes than this, a request's time depends on their number.
BULK_BYTES = 16384


class _Player(Runner):
    def __init__(self, post: Post, is_server: bool) -> None:
        super().__init__(post)
        size_bytes, seed = spec_of(self.case).message_bytes, self.case.seed
        self._source, self._inbox = Buffer(size_bytes, seed), Buffer(size_bytes, seed)
        self._memory, self._epoll = Buffer(lib.PLAYER_WORK_BYTES, seed), select.epoll()
        self._scripts: list[memoryview] = []
        self._player = player = ffi.new("struct player *")
        player.is_server, player.epoll = is_server, self._epoll.fileno()
        player.memory, player.seed = self._memory.pointer, runners.tag_seed(self.case)
        player.polls_kernel = needs.capabilities(self.case.transport).kernel_copies
        if self.case.payload == "copy" and needs.loop_copies(self.case):
            player.source, player.inbox = self._source.pointer, self._inbox.pointer

    def attach(self, connections: Sequence[Connection]) -> None:
        super().attach(connections)
        self._lanes = ffi.new("struct player_lane[]", len(self.channels))
        for own, channel in zip(self._lanes, self.channels, strict=True):
            own.lane = instruments.lane_of(channel)
        self._player.lanes, self._player.lane_count = self._lanes, len(self.channels)

    def _learn(self, data: memoryview) -> None:
        """Takes in what `cues.packed` made."""
        counts = data[8 : 8 + 8 * data[:8].cast("Q")[0]].cast("Q").tolist()
        sizes = (count * ffi.sizeof("struct cue") for count in counts)
        edges = itertools.accumulate(sizes, initial=8 + 8 * len(counts))
        self._scripts = [data[start:end] for start, end in itertools.pairwise(edges)]
        self._times = [ffi.new("uint64_t[]", max(counts)) for _ in range(3)]
        self._player.delays_ns, self._player.began_ns, self._player.done_ns = self._times

    def _play(self, plan: Pass) -> Measurement:
        player, told = self._player, plan.told
        self._script = self._scripts[int(told.get("excerpt", 0))]
        player.cues = ffi.cast("struct cue *", address_of(self._script))
        player.count = len(self._script) // ffi.sizeof("struct cue")
        for name in (*COSTS, "pace"):
            setattr(player, name, told.get(name, 0))
        player.thorough, player.empty = plan.manner.thorough, plan.manner is Manner.EMPTY
        if not lib.player_begin(player):
            raise runners.wrong_payload()
        self._open()
        cpu_start_ns, player.start_ns = time.process_time_ns(), time.monotonic_ns()
        progress, deadline_ns = None, 0.0
        while (result := lib.player_run(player, time.monotonic_ns() + CHUNK_NS)) == lib.LB_TIMEOUT:
            state = player.left, sum(own.lane.activity for own in self._lanes)
            if state != progress:
                patience_ns = player.longest_delay_ns + self.case.timeout_s * 1e9
                progress, deadline_ns = state, time.monotonic_ns() + patience_ns
            elif time.monotonic_ns() > deadline_ns and not player.is_server:
                raise runners.no_progress(self.case)
        if result != lib.LB_OK:
            raise runners.native_failure(self.channels[player.culprit], result)
        return Measurement(
            requests=player.count - player.left,
            cpu_ns=time.process_time_ns() - cpu_start_ns,
            start_ns=player.start_ns,
            window_ns=time.monotonic_ns() - player.start_ns,
        )

    def _tell(self, data: memoryview) -> None:
        """Sends the other end any number of bytes, between passes."""
        channel = self.channels[0]
        for start in range(0, len(data), channel.max_message_bytes):
            channel.send(data[start : start + channel.max_message_bytes])
        channel.send(b"")

    def _hear(self, timeout_s: float | None) -> memoryview:
        return memoryview(b"".join(iter(lambda: self.channels[0].recv(timeout_s), b"")))

    def _open(self) -> None:
        """Both ends begin a pass together."""
        raise NotImplementedError


class Server(_Player):
    """It has no file of the user's, so the client sends it the cues before the first pass."""

    def __init__(self, post: Post) -> None:
        super().__init__(post, is_server=True)

    def run(self, plan: Pass) -> Turn:
        if not self._scripts:
            self._learn(self._hear(math.inf))
        measurement = self._play(plan)
        if plan.manner is Manner.EMPTY:
            self.channels[0].recv(math.inf)
            self._tell(memoryview(ffi.buffer(self._player.began_ns, 8 * self._player.count)))
        return Turn([], [measurement])

    def _open(self) -> None:
        self.channels[0].send(self.channels[0].recv(math.inf))


class Client(_Player):
    def __init__(self, post: Post) -> None:
        super().__init__(post, is_server=False)
        self._data, self._latency = post.data, Recorder()

    def run(self, plan: Pass) -> Turn:
        if not self._scripts:
            self._tell(self._data)
            self._learn(self._data)
        measurement = self._play(plan)
        self._add_figures(measurement)
        if plan.manner is Manner.EMPTY:
            self.channels[0].send(b"")
            server_began_ns = self._hear(None)
            if not plan.untimed:  # the clocks of two hosts cannot be compared
                measurement.facts = self._timings.costs(None if self.case.peer else server_began_ns)
        return Turn([measurement])

    def _open(self) -> None:
        self.channels[0].send(b"")
        self.channels[0].recv()

    def _add_figures(self, measurement: Measurement) -> None:
        from lanebench.bench.workloads.replay.timings import Timings

        self._timings = timings = Timings(self._script, *map(ffi.buffer, self._times))
        measurement.ops, measurement.bytes = timings.rows, timings.bytes
        self._latency.add(timings.latencies_ns.tolist())
        measurement.latency = self._latency.take()
        if len(timings.latencies_ns):
            player = self._player
            byte_ns = timings.byte_ns(player.forth_ns + player.back_ns, player.send_ns, BULK_BYTES)
            measurement.facts = {"transport_ns": timings.transport_ns(), "byte_ns": byte_ns}
