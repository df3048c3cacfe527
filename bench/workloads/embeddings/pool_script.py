"""What the scripts that send batches of keys have in common."""

from typing import TYPE_CHECKING, Any

from lanebench.bench.engine.passes import Pass
from lanebench.bench.engine.worker.scripts import Script, Work

if TYPE_CHECKING:
    from lanebench.bench.workloads.embeddings.keys import Pool


class PoolScript(Script):
    """Each pass goes on through the pool from where the last one left it, whichever case that was.

    `struct` has a `skip`, which turns a request's sequence number into its batch's.
    """

    pool: "Pool"

    def begin(self, plan: Pass, client: Any) -> Pass:
        self.struct.skip = (self.pool.used - client.sent) % len(self.pool)
        return plan

    def end(self, requests: int) -> Work:
        self.pool.used += requests
        return Work(requests, self.pointer.items, self.pointer.bytes)
