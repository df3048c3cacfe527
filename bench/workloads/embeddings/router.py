"""The client of a cluster's lookups, which sends each key to the server that has its row."""

from collections.abc import Sequence

from lanebench.bench.engine.case import SERVERS
from lanebench.bench.engine.passes import Manner, Pass
from lanebench.bench.engine.run.protocol import Turn
from lanebench.bench.engine.worker import runners
from lanebench.bench.engine.worker.runners import Buffer, Connection, Post, Runner
from lanebench.bench.workloads.embeddings import stores
from lanebench.bench.workloads.embeddings.batches import VERSIONS, key_pool
from lanebench.bench.workloads.embeddings.settings import BATCH, READ_RATIO, STORE, VALUE_SIZE
from lanebench.bench.workloads.shared.fan import Fan
from lanebench.native.bindings import ffi, lib


class Router(Runner):
    def __init__(self, post: Post) -> None:
        super().__init__(post)
        case, batch, servers = post.case, post.case[BATCH], post.case[SERVERS]
        self._pool = key_pool(case, post.index, post.data)
        self._rows = Buffer(case.size_bytes, case.seed)
        self._router = router = ffi.new("struct router *")
        lib.router_init(router, case[VALUE_SIZE])
        self._routes = [ffi.new("uint64_t[]", case.depth * n) for n in (batch, batch, servers + 1)]
        router.keys, router.origins, router.edges = self._routes
        router.pool, router.rows = (
            ffi.from_buffer("uint64_t[]", self._pool.batches),
            self._rows.pointer,
        )
        router.batches, router.batch, router.servers = len(self._pool.batches), batch, servers
        router.sparse_keys = stores.load(case[STORE]).sparse_keys
        self._fan = Fan(ffi.addressof(router, "fan"), case.depth, case.depth)

    def attach(self, connections: Sequence[Connection]) -> None:
        super().attach(connections)
        self._fan.attach(connections)

    def run(self, plan: Pass) -> Turn:
        share = self._router.share
        share.version = share.version % VERSIONS + 1
        turn = self._measure(plan, self.case[READ_RATIO], self._pool.used)
        self._pool.used = self._router.next_batch
        return turn

    def audit(self) -> None:
        """Read the last batch again: its rows must be in order, and as this pass left them."""
        router, size, last = self._router, self.case[VALUE_SIZE], self._pool.used - 1
        self._measure(Pass(Manner.HEADLINE, None, 1), 1, last)
        for place, row in enumerate(self._pool.batch(last).tolist()):
            key = row // router.servers
            head = lib.row_head(lib.mix(key) if router.sparse_keys else key)
            word = int.from_bytes(
                self._rows.view[(place + 1) * size - 8 : (place + 1) * size], "little"
            )
            # Another case may have written the table that a lookup reads.
            if word ^ head > VERSIONS or not (
                self.case[READ_RATIO] or word ^ head == router.share.version
            ):
                raise runners.wrong_payload()

    def _measure(self, plan: Pass, read_ratio: float, first_batch: int) -> Turn:
        router = self._router
        router.share.read_ratio, router.share.script.omit = read_ratio, plan.manner.omit
        router.next_batch = first_batch
        return self._fan.measure(self, plan, self.case.size_bytes, self.case[BATCH])
