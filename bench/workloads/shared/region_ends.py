"""The two ends of a one-sided pass, in which a client reaches into its server's region.

Their channel only opens the pass, and then carries the client's statement of what it did.
"""

import math
import struct
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from lanebench.bench.engine.case import Case
from lanebench.bench.engine.passes import Pass
from lanebench.bench.engine.run.protocol import Measurement, Turn
from lanebench.bench.engine.worker.client import Client
from lanebench.bench.engine.worker.runners import Connection, Post, Runner, wrong_payload
from lanebench.bench.engine.worker.scripts import Script, Storage
from lanebench.native.bindings import ffi, lib, private_memory
from lanebench.transports.interface import instruments
from lanebench.transports.interface.channel import Channel
from lanebench.transports.interface.region import Operation, Region
from lanebench.transports.interface.transport import Options
from lanebench.transports.library import registry

#: No longer than an order of one fragment, so every such channel can carry it.
_STATEMENT = struct.Struct("<4Q")
#: How a CorruptError ends when a region does not hold what it should.
DISTRUST = "The transport or this host's memory is at fault; do not trust this lane."


class Statement(NamedTuple):
    """What a client tells the owner after a pass."""

    client: int
    #: Its requests had the numbers [first, end).
    first: int
    end: int
    #: The sum of the values that its additions found, or what else its `Holding` is to check.
    fetched: int

    def packed(self) -> bytes:
        return _STATEMENT.pack(*self)

    @classmethod
    def read(cls, message: bytes, case: Case) -> "Statement":
        if len(message) == _STATEMENT.size:
            statement = cls(*_STATEMENT.unpack(message))
            if statement.client < case.clients and statement.first <= statement.end:
                return statement
        raise wrong_payload()


class Ordering(Script):
    """Its requests are orders, and its data lies in `near`."""

    near: memoryview
    #: For the Statement of its last pass.
    fetched = 0


class RegionScript(Ordering):
    """With a `near` of its own."""

    def __init__(self, struct: Any, near_bytes: int) -> None:
        super().__init__(struct)
        self.near = private_memory(near_bytes)
        struct.near = ffi.from_buffer(self.near)
        lib.payload_fill(struct.near, near_bytes, 0)


class Holding:
    """A region at its owner's end."""

    store: Storage | None = None

    def __init__(self, region: Region) -> None:
        self.region = region

    def verify(self, plan: Pass, statements: Sequence[Statement]) -> None:
        """Raise unless the region shows what the clients say that they did."""


def make_region(transport: str | None, host: str, size_bytes: int, op: int) -> Region:
    """A region that gives clients the right to that one operation. With no transport it is
    private memory, which no lane is going to offer."""
    if not transport:
        return Region(private_memory(size_bytes), Operation(op))
    return registry.load(transport).make_region(size_bytes, Operation(op), host)


class RegionClient(Client):
    """The usual client, with the region's orders as its lane."""

    def __init__(self, post: Post, script: Ordering) -> None:
        super().__init__(post, script)
        self._script, self._index, self._opener = script, post.index, Runner(post)

    def options(self, usual: Options) -> Options:
        return replace(usual, region_buffer=self._script.near)

    def attach(self, connections: Sequence[Connection]) -> None:
        self._opener.attach(connections)
        #: The ordinary channel, beside the one for orders.
        self.channel = connections[0].channel
        super().attach(
            [replace(each, channel=self.orders_beside(each.channel)) for each in connections]
        )

    def orders_beside(self, channel: Channel) -> Channel:
        return instruments.orders_of(channel)

    def meet(self, marker: bytes = b"") -> None:
        self._opener.meet()

    def run(self, plan: Pass) -> Turn:
        turn = super().run(plan)
        self.channel.send(self.statement().packed())
        return turn

    def statement(self) -> Statement:
        client = self._sender.struct
        return Statement(self._index, client.first, client.sent, self._script.fetched)


class RegionOwner(Runner):
    """It sleeps through a pass, and without a limit of its own, as a server waits."""

    def __init__(self, post: Post, holding: Holding) -> None:
        super().__init__(post)
        self._holding, self.store = holding, holding.store

    def options(self, usual: Options) -> Options:
        return replace(usual, wait="block", region=self._holding.region)

    def run(self, plan: Pass) -> Turn:
        for channel in self.channels:
            channel.recv(math.inf)
        for channel in self.channels:
            channel.send(b"")
        cpu_start_ns = time.process_time_ns()
        messages = self.await_statements()
        cpu_ns = time.process_time_ns() - cpu_start_ns
        statements = [Statement.read(message, self.case) for message in messages]
        self._holding.verify(plan, statements)
        requests = sum(each.end - each.first for each in statements)
        return Turn([], [Measurement(requests=requests, cpu_ns=cpu_ns)])

    def await_statements(self) -> list[bytes]:
        """On all channels at once, since an engine may serve its client only during a wait."""
        waiting, messages = list(self.channels), list[bytes]()
        while waiting:
            for channel in instruments.wait_any(waiting, math.inf):
                messages.append(channel.recv(math.inf))
                waiting.remove(channel)
        return messages
