"""The passes of a worker and of a server (native/fan.h, pushpull.h and router.h).

A pass opens and closes with a meeting over the lanes, so MPI is idle while payloads move. A meeting
has no limit of its own: the witness watches every rank, and each worker watches its own progress.
"""

import math
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from lanebench.bench import stores, workloads
from lanebench.bench.cluster.layout import WORKER, End
from lanebench.bench.cluster.plan import VALUE_BYTES, ClusterCase
from lanebench.bench.cluster.wiring import Connection
from lanebench.bench.histogram import Histogram
from lanebench.bench.worker import common
from lanebench.bench.worker.common import CHUNK_NS, Buffer
from lanebench.bench.worker.server import ServerThread
from lanebench.bench.workloads.base import Pass
from lanebench.errors import DeadlineError, LanebenchError, from_status
from lanebench.native.core import Probe, ffi, lib
from lanebench.transports.wire import Frame

_UNLIMITED = 1 << 62
_MARKER = b""
_AUDIT = Pass("audit", None, 1)


class Runner(ABC):
    """One end of one case. It makes its memory first, and is given its connections later."""

    def __init__(self, job: ClusterCase, describe: Callable[[int], str]) -> None:
        self.job, self._describe = job, describe
        self.facts: Frame = {}
        self.connections: Sequence[Connection] = ()

    @abstractmethod
    def attach(self, connections: Sequence[Connection]) -> None: ...

    @abstractmethod
    def run(self, plan: Pass) -> Frame:
        """What this end measured, by its own clock."""

    def _send_markers(self) -> None:
        for connection in self.connections:
            connection.channel.send(_MARKER)

    def _take_markers(self) -> None:
        for connection in self.connections:
            if connection.channel.recv(math.inf) != _MARKER:
                raise common.wrong_payload()

    def _set_probe(self, probe: Probe | None) -> Any:
        for connection in self.connections:
            connection.channel._set_probe(probe)
        return probe.pointer if probe else ffi.NULL

    def _failure(self, connection: Connection, peer: End, result: int) -> LanebenchError:
        error = common.native_failure(connection.channel, result)
        where = f"over {connection.link.lane} to {self._describe(peer.rank)}"
        return from_status(error.status, f"{where}, {error}")


class _Worker(Runner):
    def _adopt(self, fan: Any, depth: int) -> None:
        self._fan, self._flights = fan, ffi.new("struct fan_flight[]", depth)
        fan.flights, fan.depth, fan.window = self._flights, depth, self.job.case.depth

    def attach(self, connections: Sequence[Connection]) -> None:
        self.connections = connections
        self._links = ffi.new("struct fan_link[]", len(connections))
        for link, each in zip(self._links, connections, strict=True):
            link.lane, link.server = common.lane_of(each.channel), each.link.server.index
            link.stripe, link.stripes = each.stripe, each.link.connections
        self._fan.links, self._fan.link_count = self._links, len(connections)

    def _meet(self) -> None:
        self._send_markers()
        self._take_markers()

    def _measure(self, plan: Pass) -> Frame:
        fan, probe = self._fan, Probe(True) if plan.stamped else None
        fan.latency = latency = ffi.new("struct histogram *")
        ffi.buffer(latency)[:] = bytes(ffi.sizeof(latency[0]))  # no page faults while timing
        fan.thorough = plan.thorough
        duration_ns = _UNLIMITED if plan.duration_s is None else round(plan.duration_s * 1e9)
        for link in self._links:
            link.sent = link.answered = link.bytes = 0
        self._meet()
        fan.probe = self._set_probe(probe)
        cpu_start_ns = time.thread_time_ns()
        lib.fan_begin(fan, plan.count or _UNLIMITED, duration_ns)
        self._loop()
        cpu_ns = time.thread_time_ns() - cpu_start_ns
        fan.probe = self._set_probe(None)
        self._meet()  # ends the servers' loops
        self._meet()  # waits for the other workers
        moved: Counter[int] = Counter()
        for link in self._links:
            moved[link.server] += link.bytes
        return {
            "cpu_ns": cpu_ns,
            "window_ns": fan.now_ns - fan.start_ns,
            "ops": fan.retired - fan.first,
            "requests": sum(link.answered for link in self._links),
            "server_bytes": [moved[server] for server in range(self.job.servers)],
            "histogram": Histogram.from_native(latency).to_json(),
            **common.stamps_of(probe),
        }

    def _loop(self) -> None:
        timeout_s = self.job.case.timeout_s
        chunk_ns = int(min(CHUNK_NS, timeout_s * 1e9))
        progress, progress_at = None, time.monotonic()
        while (result := lib.fan_run(self._fan, time.monotonic_ns() + chunk_ns)) == lib.LB_TIMEOUT:
            state = sum(link.sent + link.answered + link.lane.activity for link in self._links)
            if state != progress:
                progress, progress_at = state, time.monotonic()
            elif time.monotonic() - progress_at >= timeout_s:
                pairs = zip(self._links, self.connections, strict=True)
                owing = max(pairs, key=lambda pair: pair[0].sent - pair[0].answered)[1].link
                raise DeadlineError(
                    f"nothing came over {owing.lane} from {self._describe(owing.server.rank)} "
                    f"for {timeout_s:g} s.",
                    "Check the links to that host, or raise --timeout.",
                )
        if result != lib.LB_OK:
            culprit = self.connections[self._fan.culprit]
            raise self._failure(culprit, culprit.link.server, result)


def _shape(job: ClusterCase) -> Any:
    sizes = (job.op_bytes // VALUE_BYTES, job.case.need("size_bytes") // VALUE_BYTES)
    return ffi.new("struct tensor_shape *", (*sizes, job.workers, job.servers))


def _floats(buffer: Buffer) -> Any:
    return ffi.cast("float *", buffer.pointer)


class Pusher(_Worker):
    def __init__(self, job: ClusterCase, index: int, describe: Callable[[int], str]) -> None:
        super().__init__(job, describe)
        self.tensor = Buffer(job.op_bytes + lib.PUSH_SPARE_VALUES * VALUE_BYTES, 0)
        self.sums = Buffer(job.op_bytes, 0)
        self._pusher, seed = ffi.new("struct pusher *"), common.tag_seed(job.case)
        arrays = _floats(self.tensor), _floats(self.sums)
        lib.pusher_init(self._pusher, _shape(job)[0], seed, index, *arrays)
        self._adopt(ffi.addressof(self._pusher, "fan"), 1)

    def run(self, plan: Pass) -> Frame:
        measurement = self._measure(plan)
        if not lib.pusher_audit(self._pusher):
            raise common.wrong_payload()
        return measurement


class Router(_Worker):
    def __init__(self, job: ClusterCase, index: int, describe: Callable[[int], str]) -> None:
        from lanebench.bench.workloads.keys import row_pool  # the other ends do without numpy

        super().__init__(job, describe)
        case, batch = job.case, job.case.need("batch")
        self.pool = row_pool(case, index, memoryview(b"")).reshape(-1, batch)
        self.rows = Buffer(job.op_bytes, case.seed)
        self._router = router = ffi.new("struct router *")
        lib.router_init(router, case.value_size_bytes)
        widths = (batch, batch, job.servers + 1)
        self._routes = [ffi.new("uint64_t[]", case.depth * width) for width in widths]
        router.keys, router.origins, router.edges = self._routes
        router.pool, router.rows = ffi.from_buffer("uint64_t[]", self.pool), self.rows.pointer
        router.batches, router.batch, router.servers = len(self.pool), batch, job.servers
        router.sparse_keys = stores.load(case.need("store")).sparse_keys
        self._adopt(ffi.addressof(router, "fan"), case.depth)

    def run(self, plan: Pass) -> Frame:
        share = self._router.share
        share.read_ratio = self.job.case.read_ratio
        if not share.read_ratio:
            share.version = share.version % 255 + 1
        measurement = self._measure(plan)
        self._audit(plan)
        return measurement

    def _audit(self, plan: Pass) -> None:
        """Read the last batch again: its rows must be in order, and of this pass's version."""
        router, size = self._router, self.job.case.need("value_size_bytes")
        router.next_batch -= 1
        router.share.read_ratio = 1
        rows = self.pool[router.next_batch % len(self.pool)].tolist()
        self._measure(replace(_AUDIT, name=plan.name) if plan.thorough else _AUDIT)
        for place, row in enumerate(rows):
            key = row // router.servers
            head = lib.row_head(lib.mix(key) if router.sparse_keys else key)
            last_word = self.rows.view[(place + 1) * size - 8 : (place + 1) * size]
            if int.from_bytes(last_word, "little") != head ^ router.share.version:
                raise common.wrong_payload()


class Summer(Runner):
    def __init__(self, job: ClusterCase, index: int, describe: Callable[[int], str]) -> None:
        super().__init__(job, describe)
        shape = _shape(job)
        self._sums = Buffer(2 * lib.shard_values(shape, index) * VALUE_BYTES, 0)
        self._tallies = ffi.new("struct tally[]", 2 * lib.shard_partitions(shape, index))
        self._summer = summer = ffi.new("struct summer *", {"shape": shape[0], "server": index})
        summer.sums, summer.tallies = _floats(self._sums), self._tallies

    def attach(self, connections: Sequence[Connection]) -> None:
        self.connections = connections
        self._links = ffi.new("struct summer_link[]", len(connections))
        for link, each in zip(self._links, connections, strict=True):
            link.lane = common.lane_of(each.channel)
            link.stripe, link.stripes = each.stripe, each.link.connections
        self._summer.links, self._summer.link_count = self._links, len(connections)

    def run(self, plan: Pass) -> Frame:
        summer, result = self._summer, lib.LB_TIMEOUT
        for link in self._links:
            link.ended = False
        self._take_markers()
        self._send_markers()
        probe = Probe(True) if plan.stamped else None
        summer.served, summer.probe = 0, self._set_probe(probe)
        cpu_start_ns = time.thread_time_ns()
        while result == lib.LB_TIMEOUT:
            result = lib.summer_run(summer, time.monotonic_ns() + CHUNK_NS)
        if result != lib.LB_OK:
            culprit = self.connections[summer.culprit]
            raise self._failure(culprit, culprit.link.worker, result)
        cpu_ns = time.thread_time_ns() - cpu_start_ns
        summer.probe = self._set_probe(None)
        self._send_markers()
        self._take_markers()
        self._send_markers()
        return {"cpu_ns": cpu_ns, "requests": summer.served, **common.stamps_of(probe)}


class Shard(Runner):
    def __init__(self, job: ClusterCase, index: int, describe: Callable[[int], str]) -> None:
        super().__init__(job, describe)
        self.service = workloads.load(job.case.workload).service(job.shard)
        self.facts = dict(self.service.facts)

    def attach(self, connections: Sequence[Connection]) -> None:
        self.connections = connections
        channels = [connection.channel for connection in connections]
        case = replace(self.job.case, transport=connections[0].link.lane)
        self._thread = ServerThread(case, self.service, channels)

    def run(self, plan: Pass) -> Frame:
        measurement = self._serve(plan)
        self._serve(_AUDIT)
        return measurement

    def _serve(self, plan: Pass) -> Frame:
        self._thread.begin(plan)
        cpu_start_ns = time.thread_time_ns()  # the process may hold a worker too
        measurement = self._thread.run() | {"cpu_ns": time.thread_time_ns() - cpu_start_ns}
        self._set_probe(None)
        self._take_markers()
        self._send_markers()
        return measurement


def runner_for(job: ClusterCase, end: End, describe: Callable[[int], str]) -> Runner:
    worker, server = (Pusher, Summer) if job.model_bytes else (Router, Shard)
    return (worker if end.role == WORKER else server)(job, end.index, describe)
