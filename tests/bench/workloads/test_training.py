"""The training step's settings, its order of pushes, its calculation, and an all-reduce's check."""

import struct
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
from support import ALLOWED, QUICK, measure, plan_of

from lanebench.bench.engine.case import Case
from lanebench.bench.engine.passes import Manner, Pass
from lanebench.bench.engine.plan import needs
from lanebench.bench.engine.worker import runners
from lanebench.bench.workloads.training import settings as training
from lanebench.bench.workloads.training.collective import Reducer
from lanebench.bench.workloads.training.overlap import training_step_s
from lanebench.bench.workloads.training.pushpull import TrainingWorker
from lanebench.errors import CorruptError, DeadlineError, UsageError
from lanebench.transports.library import registry


def post_of(case):
    return runners.Post(case, 0, tuple(ALLOWED), memoryview(b""))


def case_of(**given):
    return plan_of(**QUICK | {"transport": "shm"} | given).cases[0]


def test_layers_repeat_and_backward_is_twice_forward():
    case = case_of(layer_sizes="1KiB, 2x4KiB", forward_time="2x1ms,3ms")
    assert training.layers_of(case) == [(1024, 1e-3, 2e-3), (4096, 1e-3, 2e-3), (4096, 3e-3, 6e-3)]
    assert (case.values["model_bytes"], case.values["schedule"]) == (9216, "fifo")


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"schedule": "priority"}, "needs the model's layers"),
        ({"layer_sizes": "4KiB"}, "--forward-time"),
        ({"layer_sizes": "3x4KiB", "forward_time": "1ms,2ms"}, "2 times, for 3 layers"),
        ({"layer_sizes": "4KiB,7"}, "multiple of 4"),
        ({"layer_sizes": "4KiB,0"}, "empty"),
        ({"layer_sizes": "999999999x4"}, "4,096"),
        ({"workload": "allreduce"}, "lanebench cluster"),
    ],
)
def test_bad_models_are_refused(given, said):
    with pytest.raises(UsageError, match=said):
        case_of(**given)


def test_the_calculation_agrees_with_one_by_hand():
    # Layer 1 is made at 1 and needs 4 to send; layer 0 is made at 2 and needs 1.
    layers = [(1, 3, 1), (4, 2, 1)]
    assert training_step_s(layers, 1, priority=False) == 6 + 3 + 2
    assert training_step_s(layers, 1, priority=True) == 6 + 2
    assert training_step_s(layers, 1e9, priority=False) == pytest.approx(7)


@pytest.mark.parametrize(
    ("schedule", "order"), [("fifo", [4, 5, 2, 3, 0, 1]), ("priority", [0, 1, 2, 3, 4, 5])]
)
def test_pushes_leave_in_the_schedules_order_and_receipts_alone_make_room(schedule, order):
    model = {"layer_sizes": "3x16", "partition_size": 8, "forward_time": 0, "backward_time": 0}
    stepper = TrainingWorker(post_of(case := case_of(**model, schedule=schedule, depth=1)))
    shm, options = registry.load("shm"), needs.options_for(case, "shm")

    def serve(listener):
        with listener.accept() as channel:
            channel.recv()
            channel.send(channel.recv())
            pushes = []
            for taken in range(1, 7):
                pushes.append(channel.recv())
                channel.send(struct.pack("=QQ", 0, taken << 1))
            for push in pushes:  # with one worker, a push is its own sum
                channel.send(push[:8] + struct.pack("=Q", 6 << 1) + push[16:])
            channel.send(channel.recv())
            return [struct.unpack_from("=Q", push)[0] for push in pushes]

    with shm.listen(shm.fresh_address(), options) as listener, ThreadPoolExecutor(1) as pool:
        served = pool.submit(serve, listener)
        with shm.connect(listener.address, options) as channel:
            stepper.attach([runners.Connection(channel, "shm", 0, 1)])
            assert stepper.run(Pass(Manner.WARMUP, None, 1)).asked[0].ops == 1
        assert served.result() == order


def test_a_step_is_its_compute_and_what_that_does_not_hide():
    model = {"layer_sizes": "3x64KiB", "forward_time": "1ms", "schedule": "fifo,priority"}
    for result in measure(**model, transport="uds", clients=2, partition_size="8KiB"):
        assert result["step_ns"] - result["unhidden_ns"] == pytest.approx(9e6)
        assert result["unhidden_ns"] > 0 and result["latency_ns"]["mean"] > 9e6
        assert result["algbw_bytes_per_s"] is None


class Alone(Reducer):
    """A collective that does nothing, which is right only for one worker."""

    def load(self, values):
        self.values = values

    def reduce(self):
        pass

    def result(self):
        return self.values

    def anyone(self, mine):
        return mine


def reducer(workers):
    values = {"model_bytes": 400, "clients": workers, "seed": 1, "transport": "mpi"}
    return Alone(post_of(Case(values | {"timeout_s": 10})))


def test_an_all_reduce_with_a_wrong_sum_or_no_end_is_an_error():
    plan = Pass(Manner.HEADLINE, None, 3)
    assert reducer(1).run(plan).asked[0].bytes == 1200
    with pytest.raises(CorruptError):
        reducer(2).run(plan)
    stuck, freed = reducer(1), Event()
    stuck.case, stuck.reduce = stuck.case.replace(timeout_s=0.05), lambda: freed.wait(30)
    with pytest.raises(DeadlineError):
        stuck.run(plan)
    freed.set()
