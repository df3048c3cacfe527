"""Messages whose payloads lie in --buffers. The workload's own ends run as usual, over a relay."""

import functools
import os
import struct
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from lanebench.bench.engine.case import Case
from lanebench.bench.engine.passes import Pass
from lanebench.bench.engine.run.protocol import Turn
from lanebench.bench.engine.worker import runners
from lanebench.bench.engine.worker.runners import Buffer, Connection, Post, Runner
from lanebench.bench.engine.workload import spec_of
from lanebench.bench.workloads.shared.devices import plan
from lanebench.bench.workloads.shared.devices.memory import EndMemory, Stopwatch, hear, tell
from lanebench.native.bindings import LINE_BYTES, Probe, whole_lines
from lanebench.transports.devices.device import device_named, over
from lanebench.transports.devices.pool import Count, Pool
from lanebench.transports.interface.channel import Channel
from lanebench.transports.interface.instruments import Relay
from lanebench.units import KIB

#: Where a payload lies in the pool, its size, and the sender's count of bytes before it.
_NOTE = struct.Struct("<3Q")
_PIECES, _LEAST_PIECE_BYTES = 8, 256 * KIB


class _Route:
    """One direction. `payload` is where its messages start or end."""

    def __init__(self, case: Case, memory: EndMemory, size_bytes: int) -> None:
        self.case, self.memory, self.payload = case, memory, memory.allocate(size_bytes)
        self.marker_bytes = spec_of(case).marker_bytes
        self.stopwatch = Stopwatch(memory.on_device)

    def description(self) -> object:
        """What the receiving end needs to know of the sending end."""

    def send(self, channel: Channel, size_bytes: int, timeout: float | None) -> None:
        raise NotImplementedError

    def receive(self, channel: Channel, timeout: float | None) -> int:
        """Returns the size of the next message, once it can be used where it lies."""
        raise NotImplementedError


class _ThroughHost(_Route):
    """Each end copies between its device and ordinary memory, and the lane carries the bytes."""

    def __init__(self, case: Case, memory: EndMemory, size_bytes: int) -> None:
        super().__init__(case, memory, size_bytes := max(size_bytes, spec_of(case).marker_bytes))
        self._staging = over(Buffer(size_bytes, 0).view) if memory.on_device else self.payload
        self._view = self._staging.numpy().data

    def send(self, channel: Channel, size_bytes: int, timeout: float | None) -> None:
        if self.memory.on_device:
            with self.stopwatch:
                self._staging[:size_bytes].copy_(self.payload[:size_bytes])
        channel.send(self._view[:size_bytes], timeout)

    def receive(self, channel: Channel, timeout: float | None) -> int:
        size_bytes = channel.recv_into(self._view, timeout)
        if self.memory.on_device and size_bytes != self.marker_bytes:
            with self.stopwatch:
                self.payload[:size_bytes].copy_(self._staging[:size_bytes])
        return size_bytes


class _IntoPool(_Route):
    """The sender copies into its pool, and the lane carries a note. Through pinned memory the note
    leaves after the first piece, so the receiver's copies overlap with the sender's."""

    def __init__(self, case: Case, memory: EndMemory, size_bytes: int) -> None:
        super().__init__(case, memory, size_bytes)
        self._places = plan.places_of(case, spec_of(case).overlaps)
        self._stride = whole_lines(size_bytes)
        host, self._in_pieces = device_named("cpu"), case[plan.ROUTE] == plan.PINNED
        home = host if self._in_pieces else memory.device
        self._pool = Pool.make(home, self._places * self._stride)
        if self._in_pieces:
            memory.device.pin(self._pool.tensor, self)
        self._page = Pool.make(host, LINE_BYTES)
        self._filled, self._sent, self._sent_bytes = Count(self._page), 0, 0

    def description(self) -> object:
        return [self._pool.description(), self._page.description()]

    def send(self, channel: Channel, size_bytes: int, timeout: float | None) -> None:
        offset, before = self._sent % self._places * self._stride, self._sent_bytes
        pieces = self.memory.device.copy_in_pieces(
            self._pool.tensor[offset : offset + size_bytes],
            self.payload[:size_bytes],
            max(size_bytes // (_PIECES if self._in_pieces else 1), _LEAST_PIECE_BYTES),
        )
        with self.stopwatch:
            self._filled.write(before + (filled := next(pieces, 0)))
        channel.send(_NOTE.pack(offset, size_bytes, before), timeout)
        if filled < size_bytes:
            with self.stopwatch:
                for filled in pieces:
                    self._filled.write(before + filled)
        self._sent, self._sent_bytes = self._sent + 1, before + size_bytes


class _OutOfPool(_Route):
    def open(self, pid: int | None, description: Any) -> None:
        host, pinned = device_named("cpu"), self.case[plan.ROUTE] == plan.PINNED
        self._pool = Pool.open(host if pinned else self.memory.device, pid, description[0])
        if pinned:
            self.memory.device.pin(self._pool.tensor, self)
        self._filled = Count(Pool.open(host, pid, description[1]))

    def receive(self, channel: Channel, timeout: float | None) -> int:
        if len(note := channel.recv(timeout)) == self.marker_bytes:
            return self.marker_bytes
        if len(note) != _NOTE.size:
            raise runners.wrong_payload()
        offset, size_bytes, before = _NOTE.unpack(note)
        source, done = self._pool.tensor[offset : offset + size_bytes], 0
        if not source.numel() == size_bytes <= self.payload.numel():
            raise runners.wrong_payload()
        while done < size_bytes:
            filled = min(self._await(before + done) - before, size_bytes)
            with self.stopwatch:
                self.payload[done:filled].copy_(source[done:filled], non_blocking=True)
                if (done := filled) == size_bytes:
                    self.memory.device.wait()
        return int(size_bytes)

    def _await(self, count: int) -> int:
        """The next piece is already being copied, so this does not sleep."""
        deadline = time.monotonic() + self.case.timeout_s
        while (filled := self._filled.read()) <= count:
            if time.monotonic() > deadline:
                raise runners.no_progress(self.case)
            os.sched_yield()
        return filled


class _Payloads(Relay):
    """Markers, and all that goes in a direction with no route, pass through unchanged."""

    def __init__(self, inner: Channel, outward: _Route | None, inward: _Route | None) -> None:
        super().__init__(inner)
        self._outward, self._inward = outward, inward

    def send(self, data: Any, /, timeout: float | None = None) -> None:
        if not (route := self._outward) or len(data) == route.marker_bytes:
            return self.inner.send(data, timeout)
        route.memory.write(route.payload[: len(data)], data)
        return route.send(self.inner, len(data), timeout)

    def recv_into(self, buffer: Any, /, timeout: float | None = None) -> int:
        if not (route := self._inward):
            return self.inner.recv_into(buffer, timeout)
        if (size_bytes := route.receive(self.inner, timeout)) != route.marker_bytes:
            route.memory.read(route.payload[:size_bytes], buffer[:size_bytes])
        return size_bytes

    def watch(self, probe: Probe | None) -> None:
        for route in filter(None, (self._outward, self._inward)):
            route.stopwatch.probe = probe


class BufferedEnd(Runner):
    """Runs `runner` with its payloads in this end's buffers.

    Each size is that of the largest payload in its direction, or None if only acknowledgements go
    that way. With `fans_out`, all its channels are sent the same payloads at once.
    """

    def __init__(
        self,
        post: Post,
        runner: Runner,
        is_client: bool,
        sent_bytes: int | None = None,
        received_bytes: int | None = None,
        fans_out: bool = False,
    ) -> None:
        super().__init__(post)
        self._runner, self._fans_out = runner, fans_out
        self._sent_bytes, self._received_bytes = sent_bytes, received_bytes
        self._memory = EndMemory(self.case[plan.BUFFERS if is_client else plan.PEER_BUFFERS])

    def attach(self, connections: Sequence[Connection]) -> None:
        pooled = self.case[plan.ROUTE] != plan.HOST

        def route(kind: type[_Route], size_bytes: int | None) -> _Route | None:
            kind = kind if pooled else _ThroughHost
            return None if size_bytes is None else kind(self.case, self._memory, size_bytes)

        def new_outward() -> _Route | None:
            return route(_IntoPool, self._sent_bytes)

        outward_of, relayed = functools.cache(new_outward) if self._fans_out else new_outward, []
        for each in connections:
            outward, inward = outward_of(), route(_OutOfPool, self._received_bytes)
            tell(each.channel, outward and outward.description())
            theirs = hear(each.channel, self.case)
            if isinstance(inward, _OutOfPool):
                inward.open(each.channel.peer.pid, theirs)
            relayed.append(replace(each, channel=_Payloads(each.channel, outward, inward)))
        self._runner.attach(relayed)

    def run(self, plan: Pass) -> Turn:
        self._memory.thorough = plan.manner.thorough
        return self._runner.run(plan)
