"""The timed loop of the runners whose operations are calls to torch."""

import time
from collections import Counter
from typing import Any

import numpy as np

from lanebench.bench.engine.passes import Manner, Pass
from lanebench.bench.engine.run.histogram import Recorder
from lanebench.bench.engine.run.protocol import Measurement, Turn
from lanebench.bench.engine.worker import runners
from lanebench.bench.engine.worker.runners import Post, Runner
from lanebench.bench.workloads.embeddings.accelerator import Accelerator
from lanebench.bench.workloads.embeddings.batches import key_pool
from lanebench.bench.workloads.embeddings.settings import ACCELERATOR
from lanebench.bench.workloads.embeddings.shape import shape_of
from lanebench.bench.workloads.embeddings.stores.python import Keys, Lengths, bags
from lanebench.native.bindings import Probe, ffi, lib


class TorchLoop(Runner):
    #: At least.
    warmup_steps = 3

    def __init__(self, post: Post) -> None:
        super().__init__(post)
        self.on = Accelerator(post.case.get(ACCELERATOR))
        self.shape, self.pool = shape_of(post.case), key_pool(post.case, post.index, post.data)
        self.manner, self.steps = Manner.WARMUP, 0
        self.probe: Probe | None = None
        #: Of this pass. A step adds its requests, keys and bytes.
        self.done = Measurement(requests=0)
        self._latency, self._phases_ns, self._lap_ns = Recorder(), Counter[str](), 0

    def step(self) -> None:
        """Work on the batch numbered `steps`, and end with a lap."""
        raise NotImplementedError

    def finish(self, done: Measurement) -> None:
        """Add what only this kind of runner knows of a pass."""

    def run(self, plan: Pass) -> Turn:
        self.probe, self.manner = runners.probe_for(self.case, plan, client=True), plan.manner
        self._phases_ns.clear()
        count, duration_ns = runners.limits_of(plan)
        self.done = done = Measurement(requests=0)
        least = self.warmup_steps if plan.manner.thorough else 1
        self.meet()
        self.set_probe(self.probe)
        self.on.wait()
        cpu_start_ns = time.process_time_ns()
        done.start_ns = self._lap_ns = time.monotonic_ns()
        if self.probe:
            self.probe.restart()
        while done.ops < count and (done.ops < least or done.window_ns < duration_ns):
            began_ns = self._lap_ns
            self.step()
            lib.histogram_add(self._latency.pointer, self._lap_ns - began_ns)
            self.steps, done.ops = self.steps + 1, done.ops + 1
            done.window_ns = self._lap_ns - done.start_ns
        done.cpu_ns = time.process_time_ns() - cpu_start_ns
        done.latency, done.phases_ns = self._latency.take(), dict(self._phases_ns)
        self.finish(done)
        self.set_probe(None)
        self.meet()  # ends the server's loop
        return Turn([runners.stamped(done, self.probe)])

    def lap(self, phase: str) -> None:
        self.on.wait()
        now_ns = time.monotonic_ns()
        self._phases_ns[phase] += now_ns - self._lap_ns
        self._lap_ns = now_ns

    def mark(self, stage: str) -> None:
        if self.probe:
            self.probe.mark(stage)


def check_sums(keys: Keys, lengths: Lengths | None, values: Any) -> None:
    """`values` has a row for each bag, or without lengths for each key, as the tables began."""
    lengths = np.ones(len(keys), np.uint32) if lengths is None else lengths
    sums = values.detach().cpu().contiguous().numpy()
    size_bytes, asked = sums.shape[1] * sums.itemsize, bags(keys, lengths)
    if len(sums) != len(lengths) or not lib.sums_are_right(
        asked, size_bytes, ffi.from_buffer(sums)
    ):
        raise runners.wrong_payload()
