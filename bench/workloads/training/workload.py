"""A step of data-parallel training: each worker pushes its tensor, and gets back the sum.

An operation is one worker's step, and a message is a partition (native/workloads/pushpull.h).
"""

from lanebench.bench.engine.case import MAX_SIZE_BYTES, SERVERS, Case
from lanebench.bench.engine.layers import PS
from lanebench.bench.engine.workload import Input, Workload
from lanebench.bench.workloads.training import settings as training
from lanebench.bench.workloads.training.settings import LAYER_SIZES, SCHEDULE, VALUE_BYTES
from lanebench.errors import ConfigurationError, UsageError
from lanebench.native.bindings import lib
from lanebench.settings import Kind, Role, Setting
from lanebench.units import MIB, format_size

_FLOATS: Kind[int] = Kind("SIZE", int, training.parse_floats, format_size)
# fmt: off
MODEL_SIZE = Setting(
    "model_size", _FLOATS, "Each worker's tensor, in pushpull or allreduce.", "32MiB",
    limits=(VALUE_BYTES, training.MOST_MODEL_BYTES), role=Role.CASE, key="model_bytes",
    label="{} model")
#: It is the case's size.
PARTITION_SIZE = Setting(
    "partition_size", _FLOATS, "For pushpull: the most in one push.", "1MiB",
    limits=(VALUE_BYTES, MAX_SIZE_BYTES), role=Role.UNMATCHED, key="partition_bytes")
# fmt: on


def layer_bytes(case: Case) -> tuple[int, ...]:
    """A plain tensor is one layer."""
    sizes = case.get(LAYER_SIZES) or (case[MODEL_SIZE],)
    if sum(sizes) != case[MODEL_SIZE]:
        raise ConfigurationError("the case's layers do not add up to its model.")
    return sizes


class PushPull(Workload):
    layers = (PS,)
    settings = (MODEL_SIZE, PARTITION_SIZE, *training.SETTINGS)
    defaults = {Case.depth: "4", Case.loop: "native"}
    implied_by = settings
    memory_flags = "--model-size, --partition-size or --slots"

    def settle(self, case: Case, given: Input) -> Case:
        if layers := training.layers_of(case):
            model_bytes = sum(each.size_bytes for each in layers)
            case = case.replace(model_bytes=model_bytes, schedule=case.get(SCHEDULE) or "fifo")
        if (values := case[MODEL_SIZE] // VALUE_BYTES) < (servers := case.get(SERVERS) or 1):
            raise UsageError(
                f"{values} values cannot be shared by {servers} servers.", "Raise --model-size."
            )
        case = case.replace(
            size_bytes=case[PARTITION_SIZE], payload="copy", rate=None, think_time_s=0
        )
        fitting = max(min(case.depth, 2 * MIB // self.message_bytes(case)), 2)
        return case.replace(slots=case.slots or fitting, server_threads=1)

    def check(self, case: Case) -> None:
        if case.loop != "native" or case.is_null:
            raise ConfigurationError(
                "pushpull needs the native loop, between processes.", "Use shm, uds, tcp or rdma."
            )

    def runners(self, case: Case) -> tuple[str, str]:
        return "stepper" if case.get(LAYER_SIZES) else "pusher", "summer"

    def unsplit(self, case: Case) -> str | None:
        return "a training step has compute, and the rest" if case.get(LAYER_SIZES) else None

    def message_bytes(self, case: Case) -> int:
        shard_values = -(-case[MODEL_SIZE] // (VALUE_BYTES * (case.get(SERVERS) or 1)))
        return int(lib.PUSH_HEADER_BYTES + min(case.size_bytes, shard_values * VALUE_BYTES))

    def client_bytes(self, case: Case) -> int:
        return 2 * case[MODEL_SIZE]

    def server_bytes(self, case: Case) -> int:
        return 2 * case[MODEL_SIZE] // (case.get(SERVERS) or 1)

    def audits(self, case: Case) -> bool:
        return True

    def overlaps(self, case: Case) -> bool:
        return False
