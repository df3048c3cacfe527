"""Carrying out a client's orders (native/lanes/region.h) when its fragments lie in --buffers."""

import ctypes
from collections import deque
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lanebench.bench.engine.case import Case
from lanebench.bench.engine.worker.runners import Buffer
from lanebench.bench.workloads.shared.devices import plan
from lanebench.bench.workloads.shared.devices.memory import EndMemory, Stopwatch, hear
from lanebench.bench.workloads.shared.devices.pages import Numbers, Pages, copy_each, packed
from lanebench.native.bindings import Probe, lib, whole_lines
from lanebench.transports.devices.device import Tensor, device_named, over
from lanebench.transports.devices.pool import Pool
from lanebench.transports.interface import instruments
from lanebench.transports.interface.channel import Channel
from lanebench.transports.interface.transport import Options

_GET, _PUT = int(lib.REGION_GET), int(lib.REGION_PUT)


class Order(NamedTuple):
    op: int
    far: Numbers
    near: Numbers
    sizes: Numbers

    @classmethod
    def read(cls, message: Any) -> "Order":
        words = np.frombuffer(bytes(message), np.int64)
        return cls(int(words[0]), words[1::3], words[2::3], words[3::3])

    def packed(self) -> bytes:
        return self.op.to_bytes(8, "little") + np.stack(self[1:], axis=1).tobytes()


def address_range(tensor: Tensor) -> memoryview:
    """Names the tensor's memory to an engine. On a GPU, it must never be read or written."""
    return memoryview((ctypes.c_char * len(tensor)).from_address(tensor.data_ptr())).cast("B")


class Orders(instruments.Relay):
    """What the client's loop takes for the lane of orders. A subclass is a route.

    `tagged` is the host's copy of `near`, if the script writes and checks each fragment there.
    """

    def __init__(
        self, case: Case, memory: EndMemory, near: Pages, tagged: memoryview | None
    ) -> None:
        self.case, self.memory, self.near, self._tagged = case, memory, near, tagged
        self.stopwatch = Stopwatch(memory.on_device or plan.is_device(case[plan.PEER_BUFFERS]))
        self._under_way: deque[Order | None] = deque()

    def options(self, usual: Options) -> Options:
        return usual

    def connect(self, channel: Channel) -> None:
        super().__init__(channel)

    def start(self, order: Order, timeout: float | None) -> None:
        raise NotImplementedError

    def start_nothing(self, message: Any, timeout: float | None) -> None:
        """For an order with no fragments, and for the marker that ends a pass."""
        self.inner.send(message, timeout)

    def finish(self, order: Order | None, buffer: Any, timeout: float | None) -> int:
        """Waits for the oldest order, and returns the size of the answer to it."""
        return self.inner.recv_into(buffer, timeout)

    def send(self, data: Any, /, timeout: float | None = None) -> None:
        if order := Order.read(data) if len(data) >= lib.order_size(1) else None:
            if order.op == _PUT:
                self._each_tagged(order, self.memory.write)
            self.start(order, timeout)
        else:
            self.start_nothing(data, timeout)
        self._under_way.append(order)

    def recv_into(self, buffer: Any, /, timeout: float | None = None) -> int:
        size_bytes = self.finish(self._under_way[0], buffer, timeout)
        if (order := self._under_way.popleft()) and order.op == _GET:
            self._each_tagged(order, self.memory.read)
        return size_bytes

    def watch(self, probe: Probe | None) -> None:
        self.stopwatch.probe = probe

    def _each_tagged(self, order: Order, copy: Any) -> None:
        if self._tagged is not None:
            for start, size in zip(order.near.tolist(), order.sizes.tolist(), strict=True):
                copy(self.near.tensor[start : start + size], self._tagged[start : start + size])


class Staged(Orders):
    """The route `host`: the lane moves fragments to and from ordinary memory at this end."""

    def options(self, usual: Options) -> Options:
        # An order's place is filled before the lane is asked for a slot, so there is one more.
        self._places, self._started = usual.slots + 1, 0
        self._stride = whole_lines(self.case.size_bytes)
        self._offsets: deque[int] = deque()
        view = Buffer(self._places * self._stride, 0).view
        self._staging = over(view)
        return replace(usual, region_buffer=view)

    def connect(self, channel: Channel) -> None:
        super().connect(instruments.orders_of(channel))

    def start(self, order: Order, timeout: float | None) -> None:
        offset = self._started % self._places * self._stride
        if order.op == _PUT:
            with self.stopwatch:
                self.near.pack(self._staging[offset:], order.near, order.sizes)
                self.memory.device.wait()
        self.inner.send(order._replace(near=offset + packed(order.sizes)).packed(), timeout)
        self._offsets.append(offset)
        self._started += 1

    def finish(self, order: Order | None, buffer: Any, timeout: float | None) -> int:
        size_bytes = super().finish(order, buffer, timeout)
        offset = self._offsets.popleft() if order else 0
        if order and order.op == _GET:
            with self.stopwatch:
                self.near.unpack(self._staging[offset:], order.near, order.sizes)
                self.memory.device.wait()
        return size_bytes


class Mapped(Orders):
    """The routes `pinned` and `device`: this end opens the owner's memory, and copies by itself."""

    def connect(self, channel: Channel) -> None:
        super().connect(channel)
        far_place, self._device = self.case[plan.PEER_BUFFERS], self.memory.device
        pinned = self.case[plan.ROUTE] == plan.PINNED
        home = device_named("cpu" if pinned else far_place)
        if home.gpu is not None:  # its memory is opened on the GPU that makes the copies
            home = self._device = home if self._device.gpu is None else self._device
        pool = Pool.open(home, channel.peer.pid, hear(channel, self.case))
        if home.gpu is None:
            self._device.pin(pool.tensor, self)
        self._far = Pages(pool.tensor, self.near.paging)
        # What is gathered for host memory comes over in one copy, and the CPU scatters it.
        bounces = self.near.paging and (pinned or self._device is not home)
        self._bounce = self._device.pinned(self.case.size_bytes).fill_(1) if bounces else None

    def start(self, order: Order, timeout: float | None) -> None:
        near, far = self.near, self._far
        with self.stopwatch:
            if order.op == _GET:
                copy_each(near.tensor, order.near, far.tensor, order.far, order.sizes)
            elif not near.paging:
                copy_each(far.tensor, order.far, near.tensor, order.near, order.sizes)
            elif self._bounce is None:
                far.unpack(near.gathered(order.near, order.sizes), order.far, order.sizes)
            else:
                near.pack(self._bounce, order.near, order.sizes)
                self._device.wait()
        if self._bounce is not None:
            far.unpack(self._bounce, order.far, order.sizes)

    def start_nothing(self, message: Any, timeout: float | None) -> None:
        """The owner hears nothing during a pass."""

    def finish(self, order: Order | None, buffer: Any, timeout: float | None) -> int:
        with self.stopwatch:
            self._device.wait()
        return 0


class Direct(Orders):
    """The route `direct`: the engine is given this end's memory, wherever it lies."""

    def options(self, usual: Options) -> Options:
        buffer = address_range(self.near.tensor)
        return replace(usual, region_buffer=buffer, region_buffer_gpu=self.memory.device.gpu)

    def connect(self, channel: Channel) -> None:
        super().connect(instruments.orders_of(channel))

    def start(self, order: Order, timeout: float | None) -> None:
        self.memory.device.wait()  # the engine does not wait for the tags that torch has queued
        self.inner.send(order.packed(), timeout)


class Asked(Orders):
    """The route `host` with no region. Each order to put goes to the owner as a message:

    the order's size in 8 bytes | the order | its fragments, one after another
    """

    def connect(self, channel: Channel) -> None:
        super().connect(channel)
        self._view = Buffer(self.case.size_bytes, 0).view
        self._staging = over(self._view)

    def start(self, order: Order, timeout: float | None) -> None:
        with self.stopwatch:
            self.near.pack(self._staging, order.near, order.sizes)
            self.memory.device.wait()
        listed, size_bytes = order.packed(), int(order.sizes.sum())
        parts = [len(listed).to_bytes(8, "little"), listed, self._view[:size_bytes]]
        self.inner.send(parts, timeout)
