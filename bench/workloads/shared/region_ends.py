"""The two ends of a one-sided pass (workloads/regions.py).

Their channel only opens the pass, and then carries the client's statement of what it did.
"""

import math
import struct
import time
from collections.abc import Sequence
from dataclasses import replace

from lanebench.bench import workloads
from lanebench.bench.engine.passes import Pass
from lanebench.bench.engine.run.protocol import Measurement, Turn
from lanebench.bench.engine.worker.client import Client
from lanebench.bench.engine.worker.runners import Connection, Post, Runner, wrong_payload
from lanebench.bench.workloads.regions.workload import Ordering, Owning, Statement
from lanebench.transports.interface import instruments
from lanebench.transports.interface.transport import Options

#: No longer than an order of one fragment, so every such channel can carry it.
_STATEMENT = struct.Struct("<4Q")


class RegionClient(Client):
    """The usual client, with the region's orders as its lane."""

    def __init__(self, post: Post) -> None:
        super().__init__(post)
        script = self._sender.script
        assert isinstance(script, Ordering)
        self._script, self._index, self._opener = script, post.index, Runner(post)

    def options(self, usual: Options) -> Options:
        return replace(usual, region_buffer=self._script.near)

    def attach(self, connections: Sequence[Connection]) -> None:
        self._opener.attach(connections)
        super().attach(
            [replace(each, channel=instruments.orders_of(each.channel)) for each in connections]
        )

    def meet(self, marker: bytes = b"") -> None:
        self._opener.meet()

    def run(self, plan: Pass) -> Turn:
        turn, client = super().run(plan), self._sender.struct
        statement = Statement(self._index, client.first, client.sent, self._script.fetched)
        self._opener.channels[0].send(_STATEMENT.pack(*statement))
        return turn


class RegionOwner(Runner):
    """It sleeps through a pass, and without a limit of its own, as a server waits."""

    def __init__(self, post: Post) -> None:
        super().__init__(post)
        workload = workloads.load(self.case.workload)
        assert isinstance(workload, Owning)
        self._holding = workload.holding(self.case)
        self.store = self._holding.store

    def options(self, usual: Options) -> Options:
        return replace(usual, wait="block", region=self._holding.region)

    def run(self, plan: Pass) -> Turn:
        for channel in self.channels:
            channel.recv(math.inf)
        for channel in self.channels:
            channel.send(b"")
        cpu_start_ns = time.process_time_ns()
        messages = [channel.recv(math.inf) for channel in self.channels]
        cpu_ns = time.process_time_ns() - cpu_start_ns
        statements = list(map(self._read, messages))
        self._holding.verify(plan, statements)
        requests = sum(each.end - each.first for each in statements)
        return Turn([], [Measurement(requests=requests, cpu_ns=cpu_ns)])

    def _read(self, message: bytes) -> Statement:
        if len(message) == _STATEMENT.size:
            statement = Statement(*_STATEMENT.unpack(message))
            if statement.client < self.case.clients and statement.first <= statement.end:
                return statement
        raise wrong_payload()
