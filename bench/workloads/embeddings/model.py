"""The model layer: a training step, whose tables are behind a channel or are TorchRec's own."""

import math
from typing import Any, cast

import numpy as np
import torch
from torch.nn import functional

from lanebench.bench.engine.run.protocol import Measurement
from lanebench.bench.engine.worker import runners
from lanebench.bench.engine.worker.runners import Post
from lanebench.bench.workloads.embeddings.dlrm import DENSE_FEATURES, DenseModel
from lanebench.bench.workloads.embeddings.gather import check_fused
from lanebench.bench.workloads.embeddings.keys import Batch
from lanebench.bench.workloads.embeddings.settings import (
    ACCELERATOR,
    LEARNING_RATE,
    PREFETCH,
    SAMPLES,
)
from lanebench.bench.workloads.embeddings.shape import OP_BYTES, value_bytes
from lanebench.bench.workloads.embeddings.stock import StockList, stocked
from lanebench.bench.workloads.embeddings.stores.fused import TorchRec
from lanebench.bench.workloads.embeddings.tables import FLOAT_BYTES
from lanebench.bench.workloads.embeddings.torch_loop import TorchLoop, check_sums
from lanebench.native.bindings import lib

#: As in Criteo's click logs.
_MOST_SPARSE_FEATURES = 26
#: The phases that are spent on the tables. The others are the program's own work.
_ON_TABLES = ("prefetch", "lookup", "update")


class _Trainer(TorchLoop):
    """Each table is a sparse feature. Plain keys for one table are shared out among several."""

    #: The loss is that of the last of these, which depends on no clock and so can be compared.
    warmup_steps = 10

    def __init__(self, post: Post) -> None:
        super().__init__(post)
        torch.set_num_threads(1)
        torch.manual_seed(post.case.seed)
        bags, device = self.shape.bags, self.on.device
        divisors = (n for n in range(1, _MOST_SPARSE_FEATURES + 1) if bags % n == 0)
        self.features = len(self.shape.tables) if post.case.get(SAMPLES) else max(divisors)
        self.samples = bags // self.features
        self.widths = [group.value_bytes // FLOAT_BYTES for group in self.shape.groups]
        self.model = DenseModel(self.features, self.widths).to(device)
        self.dense = torch.rand(self.samples, DENSE_FEATURES).to(device)
        self.labels = torch.randint(2, (self.samples,)).float().to(device)
        self._optimiser = torch.optim.SGD(self.model.parameters(), LEARNING_RATE)

    def step(self) -> None:
        batch = self.pool.batch_at(self.steps)
        loss = self.model(self.dense, self._forward(batch), self.labels)
        self.lap("dense")
        self._optimiser.zero_grad()
        loss.backward()
        self._optimiser.step()
        self.lap("backward")
        self._update(batch)
        self.lap("update")
        self.done.keys += len(batch.keys)
        if self.steps < self.warmup_steps:
            self._loss = float(loss.item())

    def finish(self, done: Measurement) -> None:
        loss = self._loss if math.isfinite(self._loss) else None
        done.outside_ns = done.window_ns - sum(done.phases_ns.get(it, 0) for it in _ON_TABLES)
        done.facts = {"batch_size": self.samples, "sparse_features": self.features}
        done.facts |= {"loss": loss, "device": self.on.name}

    def _forward(self, batch: Batch) -> list[Any]:
        """The pooled rows, as DenseModel takes them. Their gradients stop short of the tables."""
        raise NotImplementedError

    def _update(self, batch: Batch) -> None:
        raise NotImplementedError


class FusedTrainer(_Trainer):
    def __init__(self, post: Post) -> None:
        super().__init__(post)
        self._store = cast(TorchRec, stocked(StockList.of(post.case)).stores[0])

    def _forward(self, batch: Batch) -> list[Any]:
        features = self._store.features(*batch)
        self.lap("prepare")
        self._sums = self._store.module(features).values()
        self._leaf = self._sums.detach().requires_grad_()
        pooled = self._store.by_group(self._leaf)
        if not self.steps:
            check_fused(self.shape, batch, pooled)
        self.lap("lookup")
        self.done.requests += 1
        self.done.bytes += self._sums.nbytes
        return pooled

    def _update(self, batch: Batch) -> None:
        self._sums.backward(self._leaf.grad)


class Trainer(_Trainer):
    """Keys are sent as they are, repeats included, so the request is the one that ps-network times.

    Only one request is ever in flight, as a socket could not take an update while the server
    waits to send rows. In a pass without the payload, it trains on the last rows that came.
    """

    def __init__(self, post: Post) -> None:
        super().__init__(post)
        floats = value_bytes(post.case) // FLOAT_BYTES
        self._prefetches = post.case.get(PREFETCH) == "on"
        #: Where rows arrive, and with --accelerator where the model has them and puts gradients.
        self._arrived, self._rows = self.on.pinned(floats), None
        if post.case.get(ACCELERATOR):
            self._rows = torch.zeros(floats, device=self.on.device)
            self._leaving = self.on.pinned(floats)

    def _forward(self, batch: Batch) -> list[Any]:
        shape, parts, sizes = self.shape, list(batch.by_group(self.shape)), self._floats(batch)
        bags = [
            (torch.arange(len(keys), device=self.on.device), self.on.offsets(lengths))
            for keys, lengths in parts * (shape.pool_at != "server")
        ]
        self.lap("prepare")
        if not (self._prefetches and self.steps):
            self._request(lib.OP_LOOKUP, batch)
            self._receive(batch)
        if self._prefetches:
            self._request(lib.OP_LOOKUP, self.pool.batch_at(self.steps + 1))
            self.lap("prefetch")
        rows = self._arrived[: sum(sizes)]
        if self._rows is not None:
            rows = self._rows[: len(rows)].copy_(rows, non_blocking=True)
            self.lap("transfer")
        self.done.bytes += rows.nbytes
        self._leaves = sums = [
            part.view(-1, width).detach().requires_grad_()
            for part, width in zip(rows.split(sizes), self.widths, strict=True)
        ]
        if bags:
            sums = [
                functional.embedding_bag(places, leaf, offsets, mode="sum")
                for leaf, (places, offsets) in zip(self._leaves, bags, strict=True)
            ]
            self.lap("pooling")
        if not self.steps and self.case.clients == 1:  # later, training has changed the rows
            for part, values in zip(parts, sums, strict=True):
                check_sums(*part, values)
        return [values.unflatten(0, (-1, shape.samples)).transpose(0, 1) for values in sums]

    def _update(self, batch: Batch) -> None:
        if self._prefetches:
            self._receive(self.pool.batch_at(self.steps + 1))
        terms = [leaf.grad.mul_(-LEARNING_RATE).reshape(-1) for leaf in self._leaves]
        if self._rows is not None:
            sizes = list(map(len, terms))
            places = self._leaving[: sum(sizes)].split(sizes)
            terms = [place.copy_(term) for place, term in zip(places, terms, strict=True)]
        self._request(lib.OP_ADD, batch, *(term.numpy() for term in terms))
        added = int.from_bytes(self.channels[0].recv(), "little")
        if added != len(batch.keys) and not self.manner.omit:
            raise runners.wrong_payload()

    def _floats(self, batch: Batch) -> list[int]:
        """What each group's rows, or their sums, come to."""
        pooled, parts = self.shape.pool_at == "server", batch.by_group(self.shape)
        return [
            len(part.lengths if pooled else part.keys) * width
            for part, width in zip(parts, self.widths, strict=True)
        ]

    def _receive(self, batch: Batch) -> None:
        if self.manner.omit:
            self.channels[0].recv()
        else:
            size_bytes = self.channels[0].recv_into(self._arrived.numpy())
            if size_bytes != FLOAT_BYTES * sum(self._floats(batch)):
                raise runners.wrong_payload()
        self.lap("lookup")

    def _request(self, op: int, batch: Batch, *values: Any) -> None:
        head, omit = self.shape.head_bytes, self.manner.omit
        parts = [batch.keys, *values * (not omit)]
        if omit == lib.OMIT_ALL:
            head, parts = OP_BYTES, []
        self.mark("idle")  # the model's own work is no stage of the transport
        with self.channels[0].reserve(head + sum(part.nbytes for part in parts)) as slot:
            slot[:OP_BYTES], at = op.to_bytes(OP_BYTES, "little"), head
            if head > OP_BYTES:
                slot[OP_BYTES : OP_BYTES + batch.lengths.nbytes] = batch.lengths.view(np.uint8).data
            for part in parts:
                slot[at : (at := at + part.nbytes)] = part.view(np.uint8).data
        self.done.requests += 1
