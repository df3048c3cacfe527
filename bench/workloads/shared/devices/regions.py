"""The two ends of a one-sided pass, when the client's buffer or the region lies in --buffers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from lanebench.bench.engine.passes import Pass
from lanebench.bench.engine.run.protocol import Turn
from lanebench.bench.engine.worker import runners
from lanebench.bench.engine.worker.runners import Buffer, Connection, Post
from lanebench.bench.engine.workload import spec_of
from lanebench.bench.workloads.shared.devices import orders
from lanebench.bench.workloads.shared.devices.memory import EndMemory, Stopwatch, tell
from lanebench.bench.workloads.shared.devices.pages import Pages, Paging
from lanebench.bench.workloads.shared.devices.plan import (
    BUFFERS,
    DEVICE,
    DIRECT,
    HOST,
    PEER_BUFFERS,
    PINNED,
    ROUTE,
)
from lanebench.bench.workloads.shared.region_ends import (
    Holding,
    Ordering,
    RegionClient,
    RegionOwner,
    Statement,
)
from lanebench.native.bindings import address_of
from lanebench.transports.devices.device import Tensor, over
from lanebench.transports.devices.pool import Pool
from lanebench.transports.interface import instruments
from lanebench.transports.interface.channel import Channel
from lanebench.transports.interface.region import Operation
from lanebench.transports.interface.transport import Options
from lanebench.transports.library import registry

_T = TypeVar("_T")
_ROUTES: dict[str, type[orders.Orders]] = {
    HOST: orders.Staged,
    PINNED: orders.Mapped,
    DEVICE: orders.Mapped,
    DIRECT: orders.Direct,
}
#: Cases that share memory on the host share its copy too. Each entry keeps that memory alive.
_copies: dict[object, tuple[memoryview, Any]] = {}


def _once(original: memoryview, kind: object, make: Callable[[], _T]) -> _T:
    if (key := (address_of(original), kind)) not in _copies:
        _copies[key] = original, make()
    made: _T = _copies[key][1]
    return made


def _copy_of(original: memoryview, memory: EndMemory) -> Tensor:
    return _once(
        original, memory.place, lambda: memory.allocate(len(original)).copy_(over(original))
    )


def owner(post: Post, holding: Holding, paging: Paging | None = None) -> RegionOwner:
    if not spec_of(post.case).one_sided:
        return _Answerer(post, holding, paging)
    if post.case[ROUTE] != HOST:
        return _Owner(post, holding)
    EndMemory(post.case[PEER_BUFFERS])  # which raises if this host cannot have such memory
    return RegionOwner(post, holding)


class Client(RegionClient):
    """`tagged` says that the script writes or checks each fragment. With a `paging`, the fragments
    of an order are gathered on the device before they leave it."""

    def __init__(
        self, post: Post, script: Ordering, tagged: bool, paging: Paging | None = None
    ) -> None:
        super().__init__(post, script)
        case = post.case
        self._memory = memory = EndMemory(case[BUFFERS])
        route = _ROUTES[case[ROUTE]] if spec_of(case).one_sided else orders.Asked
        near = Pages(_copy_of(script.near, memory), paging)
        self._orders = route(case, memory, near, script.near if tagged else None)

    def options(self, usual: Options) -> Options:
        return self._orders.options(usual)

    def orders_beside(self, channel: Channel) -> Channel:
        self._orders.connect(channel)
        return self._orders

    def run(self, plan: Pass) -> Turn:
        self._memory.thorough = plan.manner.thorough
        return super().run(plan)


class _ReadBack(Holding):
    """The workload checks its region on the host, so what clients wrote is first read back."""

    def __init__(self, holding: Holding, tensor: Tensor) -> None:
        super().__init__(holding.region)
        self._holding, self._tensor = holding, tensor

    def verify(self, plan: Pass, statements: Sequence[Statement]) -> None:
        if self.region.rights != Operation.GET:
            over(self.region.memory).copy_(self._tensor)
        self._holding.verify(plan, statements)


class _Owner(RegionOwner):
    """Its memory is given to the engine, or else is a pool that each client opens."""

    def __init__(self, post: Post, holding: Holding) -> None:
        memory, region = EndMemory(post.case[PEER_BUFFERS]), holding.region
        self._region, self._pool = None, None
        if post.case[ROUTE] == DIRECT:
            tensor = _copy_of(region.memory, memory)
            self._region = registry.load(post.case.transport).adopt_region(
                orders.address_range(tensor), memory.device.gpu, region.rights, post.host
            )
        else:

            def filled() -> Pool:
                pool = Pool.make(memory.device, len(region.memory))
                pool.tensor.copy_(over(region.memory))
                return pool

            self._pool = _once(region.memory, memory.device, filled)
            tensor = self._pool.tensor
        super().__init__(post, _ReadBack(holding, tensor))

    def options(self, usual: Options) -> Options:
        return replace(super().options(usual), region=self._region)

    def attach(self, connections: Sequence[Connection]) -> None:
        super().attach(connections)
        if self._pool:
            for channel in self.channels:
                tell(channel, self._pool.description())


class _Answerer(RegionOwner):
    """It has no region, and carries out the orders that `orders.Asked` sends it."""

    def __init__(self, post: Post, holding: Holding, paging: Paging | None) -> None:
        self._memory = EndMemory(post.case[PEER_BUFFERS])
        self._pages = Pages(_copy_of(holding.region.memory, self._memory), paging)
        super().__init__(post, _ReadBack(holding, self._pages.tensor))
        spec = spec_of(self.case)
        self._inbox, self._marker = Buffer(spec.message_bytes, 0).view, bytes(spec.marker_bytes)
        self._stopwatch = Stopwatch(self._memory.on_device)

    def options(self, usual: Options) -> Options:
        return usual

    def run(self, plan: Pass) -> Turn:
        self._stopwatch.probe = probe = runners.probe_for(self.case, plan, client=False)
        turn = super().run(plan)
        runners.stamped(turn.answered[0], probe)
        return turn

    def await_statements(self) -> list[bytes]:
        if probe := self._stopwatch.probe:
            probe.restart()
        self.set_probe(probe)
        busy = list(self.channels)
        while busy:
            for channel in instruments.wait_any(busy, math.inf) if busy[1:] else busy[:]:
                if (size_bytes := channel.recv_into(self._inbox, math.inf)) == len(self._marker):
                    channel.send(self._marker, math.inf)
                    busy.remove(channel)
                    continue
                if size_bytes:
                    self._land(self._inbox[:size_bytes])
                channel.send(b"", math.inf)
        self.set_probe(None)
        return super().await_statements()

    def _land(self, message: memoryview) -> None:
        """The message is the peer's, so it is checked before a device is given its offsets."""
        end = 8 + int.from_bytes(message[:8], "little")
        if not (16 < end <= len(message) and end % 24 == 16):
            raise runners.wrong_payload()
        order, fragments = orders.Order.read(message[8:end]), message[end:]
        room_bytes = len(self._pages.tensor) - order.sizes
        within = (order.sizes > 0) & (order.far >= 0) & (order.far <= room_bytes)
        if not within.all() or order.sizes.sum() != len(fragments):
            raise runners.wrong_payload()
        with self._stopwatch:
            self._pages.unpack(over(fragments), order.far, order.sizes)
            self._memory.device.wait()
