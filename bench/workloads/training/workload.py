"""The cases of `pushpull` and `allreduce`, in which every worker gets the sum of all tensors.

An operation is one worker's step of data-parallel training.
"""

from lanebench.bench.engine.case import COLLECTIVE, MAX_SIZE_BYTES, SERVERS, WORKERS, Case
from lanebench.bench.engine.layers import PS
from lanebench.bench.engine.workload import Input, Seating, Spec, Workload
from lanebench.bench.workloads.training.settings import (
    LAYER_SIZES,
    MODEL_SIZE,
    PARTITION_SIZE,
    SCHEDULE,
    STEP_SETTINGS,
    VALUE_BYTES,
    layers_of,
)
from lanebench.errors import ConfigurationError, UsageError, require_extra
from lanebench.native.bindings import lib
from lanebench.units import MIB

MPI = "mpi"
#: The largest tensor with which a cluster's link is probed.
_PROBE_BYTES = 64 * MIB


def _message_bytes(case: Case) -> int:
    shard_values = -(-case[MODEL_SIZE] // (VALUE_BYTES * (case.get(SERVERS) or 1)))
    return int(lib.PUSH_HEADER_BYTES + min(case.size_bytes, shard_values * VALUE_BYTES))


class PushPull(Workload):
    """Each worker pushes its tensor to the servers, and pulls the sum. A message is a partition."""

    title = "summing on servers"
    layers = (PS,)
    settings = (MODEL_SIZE, PARTITION_SIZE, *STEP_SETTINGS)
    defaults = {Case.depth: "4", Case.loop: "native"}
    implied_by = cluster_settings = settings

    def settle(self, case: Case, given: Input) -> Case:
        if layers := layers_of(case):
            model_bytes = sum(each.size_bytes for each in layers)
            case = case.replace(model_bytes=model_bytes, schedule=case.get(SCHEDULE) or "fifo")
        if (values := case[MODEL_SIZE] // VALUE_BYTES) < (servers := case.get(SERVERS) or 1):
            raise UsageError(
                f"{values} values cannot be shared by {servers} servers.", "Raise --model-size."
            )
        case = case.replace(
            size_bytes=case[PARTITION_SIZE], payload="copy", rate=None, think_time_s=0
        )
        fitting = max(min(case.depth, 2 * MIB // _message_bytes(case)), 2)
        return case.replace(slots=case.slots or fitting, server_threads=1)

    def describe(self, case: Case) -> Spec:
        is_step, model_bytes = bool(case.get(LAYER_SIZES)), case[MODEL_SIZE]
        plain = case.replace(**dict.fromkeys(each.key for each in STEP_SETTINGS))
        return Spec(
            message_bytes=_message_bytes(case),
            client_bytes=2 * model_bytes,
            server_bytes=2 * model_bytes // (case.get(SERVERS) or 1),
            memory_flags="--model-size, --partition-size or --slots",
            all_take_part=True,
            in_lockstep=True,
            audits=True,
            unsplit="a training step has compute, and the rest" if is_step else None,
            link_probe=plain.replace(model_bytes=min(model_bytes, _PROBE_BYTES)),
        )

    def check(self, case: Case) -> None:
        if case.loop != "native" or case.is_null:
            raise ConfigurationError(
                "pushpull needs the native loop, between processes.", "Use shm, uds, tcp or rdma."
            )


class AllReduce(Workload):
    """The workers sum their tensors with no server. The collective moves the bytes itself, so a
    case has no lane, and its transport is the collective."""

    title = "all-reduce"
    layers = (PS,)
    settings = cluster_settings = (MODEL_SIZE, LAYER_SIZES, COLLECTIVE)
    defaults = {COLLECTIVE: MPI}
    seating = Seating.AMONG_WORKERS

    def settle(self, case: Case, given: Input) -> Case:
        if sizes := case.get(LAYER_SIZES):  # the whole model at once, with no compute
            case = case.replace(model_bytes=sum(sizes), layer_bytes=None)
        size_bytes = min(case[MODEL_SIZE], MAX_SIZE_BYTES)
        unused = dict.fromkeys(("wait", "slots", "rate"))
        return case.replace(**unused, transport=case[COLLECTIVE], size_bytes=size_bytes, depth=1)

    def describe(self, case: Case) -> Spec:
        return Spec(
            message_bytes=0,
            # Its own values, the right sums, the tensor, and as much again for the collective.
            client_bytes=4 * case[MODEL_SIZE],
            memory_flags="--model-size",
            process_key=case[COLLECTIVE],
            resident=case[COLLECTIVE] == MPI,
            # NCCL's proxy thread drives the network, and would have to share a worker's one CPU.
            unpinned=case[COLLECTIVE] == "nccl",
            all_take_part=True,
            in_lockstep=True,
            unsplit="a collective is timed as a whole",
        )

    def check(self, case: Case) -> None:
        if (case.get(WORKERS) or 0) < 2:
            raise ConfigurationError(
                "allreduce needs two workers or more.",
                "Try: mpiexec -n 4 lanebench cluster --workload allreduce",
            )
        if case[COLLECTIVE] != MPI:
            require_extra("torch", "torch", f"--collective {case[COLLECTIVE]}")
