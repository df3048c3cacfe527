"""The storage layer of the stores that hold tensors. What is looked up stays on their device."""

from typing import Any

import numpy as np
import torch
from torch.nn import functional

from lanebench.bench.engine.worker.runners import Post
from lanebench.bench.workloads.embeddings.keys import Batch
from lanebench.bench.workloads.embeddings.shape import Shape
from lanebench.bench.workloads.embeddings.stock import StockList, stocked
from lanebench.bench.workloads.embeddings.stores.fused import TorchRec
from lanebench.bench.workloads.embeddings.stores.python import Keys, Lengths
from lanebench.bench.workloads.embeddings.stores.tensor import Torch
from lanebench.bench.workloads.embeddings.torch_loop import TorchLoop, check_sums


class _Gatherer(TorchLoop):
    """One caller, with --server-threads threads inside torch."""

    def __init__(self, post: Post) -> None:
        super().__init__(post)
        self._stores: Any = stocked(StockList.of(post.case)).stores
        torch.set_num_threads(post.case.server_threads)

    def step(self) -> None:
        batch = self.pool.batch_at(self.pool.used)
        self.pool.used += 1
        self.mark("copy")
        self.done.bytes += self._look_up(batch)
        self.lap("lookup")
        self.mark("serve")
        self.done.requests += 1
        self.done.keys += len(batch.keys)

    def _look_up(self, batch: Batch) -> int:
        """Returns the bytes that the store gave."""
        raise NotImplementedError


class TensorGatherer(_Gatherer):
    def _look_up(self, batch: Batch) -> int:
        parts = zip(self._stores, batch.by_group(self.shape), strict=True)
        return sum(self._from(store, keys, lengths) for store, (keys, lengths) in parts)

    def _from(self, store: Torch, keys: Keys, lengths: Lengths) -> int:
        pool_at = self.shape.pool_at
        given = sums = store.sums_of(keys, lengths) if pool_at == "server" else store.rows_of(keys)
        if pool_at == "client":
            places = torch.arange(len(keys), device=self.on.device)
            sums = functional.embedding_bag(places, given, self.on.offsets(lengths), mode="sum")
        if self.manner.thorough:
            check_sums(keys, lengths, sums)
        return int(given.nbytes)


class FusedGatherer(_Gatherer):
    def _look_up(self, batch: Batch) -> int:
        store: TorchRec = self._stores[0]
        with torch.no_grad():
            sums = store.module(store.features(*batch)).values()
        if self.manner.thorough:
            check_fused(self.shape, batch, store.by_group(sums))
        return int(sums.nbytes)


def check_fused(shape: Shape, batch: Batch, sums: list[Any]) -> None:
    firsts = np.array([table.first_row for table in shape.tables], np.uint64)
    keys = batch.keys + firsts.repeat(shape.samples).repeat(batch.lengths)
    for part, values in zip(Batch(keys, batch.lengths).by_group(shape), sums, strict=True):
        check_sums(*part, values.transpose(0, 1).flatten(0, 1))
