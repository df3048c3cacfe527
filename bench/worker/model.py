"""The model layer: a DLRM-shaped PyTorch step, whose embedding table lives behind a channel."""

import math
import time
from collections import Counter
from typing import Any, Self

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from lanebench.bench.case import Case
from lanebench.bench.histogram import Histogram
from lanebench.bench.worker import common
from lanebench.bench.worker.client import probe_for
from lanebench.bench.workloads.base import Pass
from lanebench.bench.workloads.embedding import key_pool
from lanebench.native.core import Probe, ffi, lib
from lanebench.transports.channel import Channel
from lanebench.transports.wire import Frame

#: As in Criteo's click logs.
DENSE_FEATURES, MOST_SPARSE_FEATURES = 13, 26
HIDDEN = 256
LEARNING_RATE = 0.01
_WARMUP_STEPS = 3


class DenseModel(nn.Module):  # type: ignore[misc]
    """All of DLRM but its tables: a bottom MLP, pairwise dot products, and a top MLP."""

    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self._pairs = torch.tril_indices(features + 1, features + 1, -1)
        inputs = width + self._pairs.shape[1]
        self.bottom = nn.Sequential(
            nn.Linear(DENSE_FEATURES, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, width), nn.ReLU()
        )
        self.top = nn.Sequential(nn.Linear(inputs, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 1))

    def forward(self, dense: Any, pooled: Any, labels: Any) -> Any:
        bottom = self.bottom(dense)
        vectors = torch.cat([bottom.unsqueeze(1), pooled.view(len(dense), -1, bottom.shape[1])], 1)
        dots = torch.bmm(vectors, vectors.transpose(1, 2))[:, self._pairs[0], self._pairs[1]]
        logits = self.top(torch.cat([bottom, dots], 1)).squeeze(1)
        return functional.binary_cross_entropy_with_logits(logits, labels)


class Trainer:
    """A step has --batch ids, one for each sample and sparse feature."""

    def __init__(self, case: Case, index: int, data: memoryview) -> None:
        torch.set_num_threads(1)
        torch.manual_seed(case.seed)
        self._case, batch = case, case.need("batch")
        width = case.need("value_size_bytes") // 4
        self.features = max(n for n in range(1, MOST_SPARSE_FEATURES + 1) if batch % n == 0)
        self.samples = batch // self.features
        self.batches = key_pool(case, index, data).reshape(-1, batch)
        self.model = DenseModel(self.features, width)
        self.dense = torch.rand(self.samples, DENSE_FEATURES)
        self.labels = torch.randint(2, (self.samples,)).float()
        self._optimiser = torch.optim.SGD(self.model.parameters(), LEARNING_RATE)
        self._offsets = torch.arange(batch)
        self._rows = torch.empty(batch, width)
        self._steps = 0
        self._phases_ns: Counter[str] = Counter()
        self._lap_ns = 0
        self._probe: Probe | None = None

    def over(self, channel: Channel) -> Self:
        self._channel = channel
        return self

    def step(self) -> float:
        """Train on the next batch, and return its loss."""
        keys = self.batches[self._steps % len(self.batches)]
        # Sent as they are, repeats included, so that the request is the one that ps-network times.
        ids = torch.from_numpy(keys.view(np.int64)).view(self.samples, self.features).flatten()
        places = torch.arange(len(ids))
        self._lap("prepare")
        self._request(lib.OP_LOOKUP, ids.numpy())
        if self._channel.recv_into(self._rows.numpy()) != self._rows.nbytes:
            raise common.wrong_payload()
        if self._steps == 0 and self._case.clients == 1:  # later, training has changed the rows
            heads = self._rows.numpy().view(np.uint64)[:, 0].tolist()
            if heads != list(map(lib.row_head, keys.tolist())):
                raise common.wrong_payload()
        self._lap("lookup")
        rows = self._rows.detach().requires_grad_()
        pooled = functional.embedding_bag(places, rows, self._offsets, mode="sum")
        self._lap("pooling")
        loss = self.model(self.dense, pooled, self.labels)
        self._lap("dense")
        self._optimiser.zero_grad()
        loss.backward()
        self._optimiser.step()
        self._lap("backward")
        self._request(lib.OP_ADD, ids.numpy(), rows.grad.mul_(-LEARNING_RATE).numpy())
        if int.from_bytes(self._channel.recv(), "little") != len(keys):
            raise common.wrong_payload()
        self._lap("update")
        self._steps += 1
        return float(loss.item())

    def run(self, plan: Pass) -> list[Frame]:
        channel, probe = self._channel, probe_for(self._case, plan)
        latency = ffi.new("struct histogram *")
        channel.send(b"")
        channel.recv(math.inf)
        channel._set_probe(probe)
        self._probe = probe
        self._phases_ns.clear()
        steps, least = 0, _WARMUP_STEPS if plan.thorough else 1
        cpu_start_ns = time.process_time_ns()
        start_ns = self._lap_ns = time.monotonic_ns()
        if probe:
            probe.restart()
        stop_ns = math.inf if plan.duration_s is None else start_ns + plan.duration_s * 1e9
        while steps < least or (steps != plan.count and self._lap_ns < stop_ns):
            began_ns = self._lap_ns
            loss = self.step()
            lib.histogram_add(latency, self._lap_ns - began_ns)
            steps += 1
        measurement = {
            "cpu_ns": time.process_time_ns() - cpu_start_ns,
            "start_ns": start_ns,
            "end_ns": self._lap_ns,
            "ops": steps,
            "requests": 2 * steps,
            "items": steps * len(self._rows),
            "bytes": steps * self._rows.nbytes,
            "lag_ns": 0,
            "histogram": Histogram.from_native(latency).to_json(),
            "model": {
                "phases_ns": dict(self._phases_ns),
                "batch_size": self.samples,
                "sparse_features": self.features,
                "loss": loss if math.isfinite(loss) else None,
            },
            **common.stamps_of(probe),
        }
        channel._set_probe(None)
        channel.send(b"")
        channel.recv()
        return [measurement]

    def _request(self, op: int, *parts: Any) -> None:
        if self._probe:
            self._probe.mark("idle")  # the model's own work is no stage of the transport
        with self._channel.reserve(8 + sum(part.nbytes for part in parts)) as slot:
            slot[:8], at = op.to_bytes(8, "little"), 8
            for part in parts:
                slot[at : at + part.nbytes] = memoryview(part).cast("B")
                at += part.nbytes

    def _lap(self, phase: str) -> None:
        now_ns = time.monotonic_ns()
        self._phases_ns[phase] += now_ns - self._lap_ns
        self._lap_ns = now_ns
