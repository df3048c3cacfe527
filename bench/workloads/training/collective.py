"""An all-reduce's passes, and MPI's own. Each call is timed alone, and its whole sum is checked.

Before each, the workers vote on whether the pass is over, which also starts them together.
"""

import concurrent.futures
import functools
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from lanebench.bench.engine.passes import Pass
from lanebench.bench.engine.run.histogram import Recorder
from lanebench.bench.engine.run.protocol import Measurement, Turn
from lanebench.bench.engine.worker import runners
from lanebench.bench.engine.worker.runners import Post, Runner
from lanebench.bench.workloads.training.settings import MODEL_SIZE, VALUE_BYTES
from lanebench.errors import CorruptError, DeadlineError
from lanebench.native.bindings import ffi, lib

_T = TypeVar("_T")
Values = NDArray[np.float32]


class Reducer(Runner):
    """The values are those of `pushpull`. A collective gives the five steps below."""

    def __init__(self, post: Post) -> None:
        super().__init__(post)
        self.count, workers = self.case[MODEL_SIZE] // VALUE_BYTES, self.case.clients
        self._own = self._values(1, post.index + 1)
        self._sums = self._values(workers, workers * (workers + 1) // 2)
        self._latency, self._steps = Recorder(), 0
        self._thread = concurrent.futures.ThreadPoolExecutor(1)

    def form_group(self, addresses: Sequence[str]) -> None:
        raise NotImplementedError

    def load(self, values: Values) -> None:
        raise NotImplementedError

    def reduce(self) -> None:
        """In place. Returns when the sums are there."""
        raise NotImplementedError

    def result(self) -> Values:
        raise NotImplementedError

    def anyone(self, mine: bool) -> bool:
        raise NotImplementedError

    def join(self, addresses: Sequence[str]) -> None:
        self._watched(lambda: self.form_group(addresses))

    def run(self, plan: Pass) -> Turn:
        return Turn([self._watched(lambda: self._pass(*runners.limits_of(plan)))])

    def _values(self, a_times: int, b_times: int) -> Values:
        values = np.empty(self.count + lib.PUSH_SPARE_VALUES, np.float32)
        pointer, seed = ffi.from_buffer("float[]", values), runners.tag_seed(self.case)
        lib.tensor_fill(pointer, len(values), seed, a_times, b_times)
        return values

    def _pass(self, count: int, duration_ns: int) -> Measurement:
        done = Measurement(requests=0, start_ns=time.monotonic_ns())
        while True:
            first = lib.tensor_shift(self._steps)
            self.load(self._own[first : first + self.count])
            if self.anyone(done.ops > 0 and (done.ops >= count or done.window_ns >= duration_ns)):
                break
            cpu_start_ns, start_ns = time.process_time_ns(), time.monotonic_ns()
            self.reduce()
            took_ns = time.monotonic_ns() - start_ns
            done.cpu_ns += time.process_time_ns() - cpu_start_ns
            done.window_ns += took_ns
            done.ops += 1
            self._steps += 1
            lib.histogram_add(self._latency.pointer, took_ns)
            # A worker that is done must not take a CPU or a link from one that is not.
            self.anyone(False)
            if not np.array_equal(self.result(), self._sums[first : first + self.count]):
                raise CorruptError(
                    f"an all-reduce over {self.case.transport} gave a wrong sum.",
                    "The collective, the network or this host's memory is at fault.",
                )
        done.requests, done.bytes = done.ops, done.ops * self.case[MODEL_SIZE]
        done.latency = self._latency.take()
        return done

    def _watched(self, work: Callable[[], _T]) -> _T:
        """A collective's own wait has no limit, so it is made in another thread."""
        future, steps = self._thread.submit(work), None
        while steps != self._steps:
            steps = self._steps
            if concurrent.futures.wait([future], self.case.timeout_s).done:
                return future.result()
        raise DeadlineError(
            f"an all-reduce over {self.case.transport} took over {self.case.timeout_s:g} s.",
            "Check the links with --workload links, or raise --timeout.",
        )


class Mpi(Reducer):
    """It runs in the rank itself, which has started MPI."""

    def __init__(self, post: Post) -> None:
        from mpi4py import MPI

        super().__init__(post)
        self._mpi, self.address = MPI, str(MPI.COMM_WORLD.Get_rank())
        self._tensor, self._vote = np.empty(self.count, np.float32), np.zeros(1, np.int32)

    def form_group(self, addresses: Sequence[str]) -> None:
        self._group = _communicator(tuple(map(int, addresses)))

    def load(self, values: Values) -> None:
        self._tensor[:] = values

    def reduce(self) -> None:
        self._group.Allreduce(self._mpi.IN_PLACE, self._tensor, self._mpi.SUM)

    def result(self) -> Values:
        return self._tensor

    def anyone(self, mine: bool) -> bool:
        self._vote[0] = mine
        self._group.Allreduce(self._mpi.IN_PLACE, self._vote, self._mpi.MAX)
        return bool(self._vote[0])


@functools.cache  # MPI has only so many, and a run can have thousands of trials
def _communicator(ranks: tuple[int, ...]) -> Any:
    from mpi4py import MPI

    return MPI.COMM_WORLD.Create_group(MPI.COMM_WORLD.Get_group().Incl(ranks))
