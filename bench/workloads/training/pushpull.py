"""The workers and servers of `pushpull` (native/workloads/pushpull.h and training.h)."""

import functools
import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanebench.bench.engine.case import SERVERS, Case
from lanebench.bench.engine.passes import Pass
from lanebench.bench.engine.run.protocol import Measurement, Turn
from lanebench.bench.engine.worker import runners
from lanebench.bench.engine.worker.runners import CHUNK_NS, Buffer, Connection, Post, Runner
from lanebench.bench.workloads.shared.fan import Fan
from lanebench.bench.workloads.training import settings as training
from lanebench.bench.workloads.training.settings import MODEL_SIZE, VALUE_BYTES, layer_bytes
from lanebench.native.bindings import ffi, lib
from lanebench.transports.interface import instruments


class _Partitions:
    """A `struct tensor_shape` with its tables. If `empty`, each partition has one value."""

    def __init__(self, case: Case, empty: bool) -> None:
        servers, most = case.get(SERVERS) or 1, case.size_bytes // VALUE_BYTES
        layers = np.array(layer_bytes(case)) // VALUE_BYTES
        # By server, and then by layer.
        pieces = np.diff(np.outer(np.arange(servers + 1), layers) // servers, axis=0).ravel()
        counts = -(-pieces // most)
        self.starts = np.cumsum([0, *counts])
        sizes = np.full(self.starts[-1], most)
        sizes[self.starts[1:][counts > 0] - 1] = (pieces[counts > 0] - 1) % most + 1
        self.edges = np.arange(len(sizes) + 1) if empty else np.append(0, np.cumsum(sizes))
        self.layer_of = np.repeat(np.tile(np.arange(len(layers)), servers), counts)
        tables = map(_words, (self.edges, self.starts))
        self.struct = ffi.new(
            "struct tensor_shape *", (int(self.edges[-1]), case.clients, len(layers), *tables)
        )

    def shard(self, server: int) -> tuple[int, int]:
        """How many partitions it has, and how many values."""
        first, end = self.starts[:: self.struct.layers][server : server + 2]
        return int(end - first), int(self.edges[end] - self.edges[first])


def _words(table: Any) -> Any:
    return ffi.from_buffer("uint64_t[]", table)


def _shapes(case: Case) -> list[_Partitions]:
    """The tensor, and if the case has stages, one for the passes that omit the payload."""
    return [
        _Partitions(case, empty) for empty in (False, True)[: 1 if training.layers_of(case) else 2]
    ]


def _floats(values: int, kept: list[object]) -> Any:
    kept.append(buffer := Buffer(values * VALUE_BYTES, 0))
    return ffi.cast("float *", buffer.pointer)


class GradientWorker(Runner):
    def __init__(self, post: Post) -> None:
        super().__init__(post)
        self._kept: list[object] = []
        self._shapes, self._pushers, self._fans = _shapes(self.case), [], []
        for shape in (each.struct for each in self._shapes):
            pusher, seed = self._new_pusher(), runners.tag_seed(self.case)
            sizes = (shape.values + lib.PUSH_SPARE_VALUES, shape.values)
            lib.pusher_init(
                pusher, shape[0], seed, post.index, *(_floats(n, self._kept) for n in sizes)
            )
            self._pushers.append(pusher)
            self._fans.append(Fan(ffi.addressof(pusher, "fan"), 1, self.case.depth))

    def attach(self, connections: Sequence[Connection]) -> None:
        super().attach(connections)
        for fan in self._fans:
            fan.attach(connections)
        self._greeted = False

    def run(self, plan: Pass) -> Turn:
        if not self._greeted:  # not sooner: a send may wait for a server that is still accepting
            self._greeted, fan = True, self._fans[0].struct
            for channel, link in zip(self.channels, fan.links[0 : fan.link_count], strict=True):
                channel.send(bytes([link.stripe, link.stripes - 1]))
        return self._fans[bool(plan.manner.omit)].measure(self, plan, self.case[MODEL_SIZE], 0)

    def audit(self) -> None:
        if not lib.pusher_audit(self._pushers[0]):
            raise runners.wrong_payload()

    def _new_pusher(self) -> Any:
        return ffi.new("struct pusher *")


class TrainingWorker(GradientWorker):
    """Its pushes wait for backward, and its forward for the sums."""

    def __init__(self, post: Post) -> None:
        self._training_step = training_step = ffi.new("struct training_step *")
        super().__init__(post)
        layers, layer_of = training.layers_of(self.case), self._shapes[0].layer_of
        training_step.layers = self._layers = ffi.new("struct layer[]", len(layers))
        for own, layer, count in zip(self._layers, layers, np.bincount(layer_of), strict=True):
            own.forward_ns, own.backward_ns = (round(time_s * 1e9) for time_s in layer[1:])
            own.partitions = int(count)
        training_step.layer_of = _words(layer_of)
        training_step.priority = self.case[training.SCHEDULE] == "priority"
        self._fans[0].advance = functools.partial(lib.training_step_run, training_step)
        self._fans[0].quiet_s = training.compute_s(self.case) or 0

    def attach(self, connections: Sequence[Connection]) -> None:
        super().attach(connections)
        self._next = ffi.new("uint64_t[]", len(connections) * len(self._layers))
        self._training_step.next = self._next

    def _new_pusher(self) -> Any:
        return ffi.addressof(self._training_step, "pusher")


class SumServer(Runner):
    def __init__(self, post: Post) -> None:
        super().__init__(post)
        self._kept: list[object] = []
        self._sum_servers = []
        for shape in _shapes(self.case):
            sum_server = ffi.new(
                "struct sum_server *", {"shape": shape.struct[0], "server": post.index}
            )
            partitions, values = shape.shard(post.index)
            sum_server.sums = _floats(2 * values, self._kept)
            tables = [ffi.new(kind, 2 * partitions) for kind in ("struct tally[]", "uint64_t[]")]
            sum_server.tallies, sum_server.finished = tables
            sum_server.receipts = bool(training.layers_of(self.case))
            self._kept += [shape, *tables]
            self._sum_servers.append(sum_server)

    def run(self, plan: Pass) -> Turn:
        sum_server, result = self._sum_servers[bool(plan.manner.omit)], lib.LB_TIMEOUT
        if not sum_server.link_count:
            self._learn_stripes()
        for link in sum_server.links[0 : sum_server.link_count]:
            link.ended = False
        for channel in self.channels:
            channel.recv(math.inf)
        cpu_start_ns = time.process_time_ns()
        self._send_markers()
        probe = runners.probe_for(self.case, plan, client=False)
        sum_server.served, sum_server.probe = 0, probe.pointer if probe else ffi.NULL
        self.set_probe(probe)
        while result == lib.LB_TIMEOUT:
            result = lib.sum_server_run(sum_server, time.monotonic_ns() + CHUNK_NS)
        if result != lib.LB_OK:
            raise runners.native_failure(self.channels[sum_server.culprit], result)
        served = Measurement(
            requests=sum_server.served, cpu_ns=time.process_time_ns() - cpu_start_ns
        )
        self.set_probe(None)
        self._send_markers()
        return Turn([], [runners.stamped(served, probe)])

    def _send_markers(self) -> None:
        for channel in self.channels:
            channel.send(b"")

    def _learn_stripes(self) -> None:
        """Connections arrive in any order, so each says which of its link's partitions it takes."""
        stripes = [channel.recv(math.inf) for channel in self.channels]
        for sum_server in self._sum_servers:
            self._kept.append(links := ffi.new("struct sum_server_link[]", len(self.channels)))
            for link, channel, (stripe, last) in zip(links, self.channels, stripes, strict=True):
                link.lane, link.stripe, link.stripes = (
                    instruments.lane_of(channel),
                    stripe,
                    last + 1,
                )
            sum_server.links, sum_server.link_count = links, len(links)
