"""An end of `get` or `put` with --bidirectional, where each end owns a region and uses the other's.

The client's clock starts before it lets the server begin, and stops when it has heard that the
server is done. So the window holds all the work of both directions, however the ends are scheduled.
"""

import math
import time
from collections.abc import Callable
from dataclasses import replace

from lanebench.bench.engine.passes import Pass
from lanebench.bench.engine.run.protocol import Measurement, Turn
from lanebench.bench.engine.worker.client import Client
from lanebench.bench.engine.worker.runners import Post
from lanebench.bench.workloads.shared.region_ends import Holding, Ordering, RegionClient, Statement
from lanebench.transports.interface.transport import Options


class MutualEnd(RegionClient):
    def __init__(self, post: Post, script: Ordering, holding: Holding, is_client: bool) -> None:
        super().__init__(post, script)
        self._holding, self._is_client = holding, is_client

    def options(self, usual: Options) -> Options:
        return replace(super().options(usual), region=self._holding.region)

    def meet(self, marker: bytes = b"") -> None:
        """Each end has checked its region by now, so the other may write to it again."""
        if self._is_client:
            self.channel.recv(math.inf)
            self._start_ns = time.monotonic_ns()
            self.channel.send(b"")
        else:
            self.channel.send(b"")
            self.channel.recv(math.inf)

    def play(self, loop: Callable[[], None]) -> None:
        loop()
        self.channel.send(self.statement().packed())
        # The other end's loop has a deadline of its own.
        self._theirs = self.channel.recv(math.inf)
        self._end_ns = time.monotonic_ns()

    def run(self, plan: Pass) -> Turn:
        (own,) = Client.run(self, plan).asked
        theirs = Statement.read(self._theirs, self.case)
        self._holding.verify(plan, [theirs])
        their_ops = theirs.end - theirs.first
        both = own.ops + their_ops
        if not self._is_client:
            return Turn([], [Measurement(requests=both, cpu_ns=own.cpu_ns)])
        # A get brings its bytes to the end that makes it, and a put takes them to the other.
        own.returned_ops = own.ops if self.case.workload == "get" else their_ops
        own.requests = own.ops = both
        own.bytes = both * self.case.size_bytes
        own.start_ns, own.window_ns = self._start_ns, self._end_ns - self._start_ns
        return Turn([own])
