"""The same step as `pushpull`, by a real all-reduce among the workers, with no server.

The collective moves the bytes itself, so a case has no lane, and its transport is the collective.
"""

from lanebench.bench.engine.case import COLLECTIVE, MAX_SIZE_BYTES, WORKERS, Case
from lanebench.bench.engine.layers import PS
from lanebench.bench.engine.workload import Input, Workload
from lanebench.bench.workloads.training.settings import LAYER_SIZES
from lanebench.bench.workloads.training.workload import MODEL_SIZE
from lanebench.errors import ConfigurationError, require_extra

MPI = "mpi"


class AllReduce(Workload):
    layers = (PS,)
    settings = (MODEL_SIZE, LAYER_SIZES, COLLECTIVE)
    defaults = {COLLECTIVE: MPI}
    memory_flags = "--model-size"
    has_servers = False

    def settle(self, case: Case, given: Input) -> Case:
        if sizes := case.get(LAYER_SIZES):  # the whole model at once, with no compute
            case = case.replace(model_bytes=sum(sizes), layer_bytes=None)
        size_bytes = min(case[MODEL_SIZE], MAX_SIZE_BYTES)
        unused = dict.fromkeys(("wait", "slots", "rate"))
        return case.replace(**unused, transport=case[COLLECTIVE], size_bytes=size_bytes, depth=1)

    def check(self, case: Case) -> None:
        if (case.get(WORKERS) or 0) < 2:
            raise ConfigurationError(
                "allreduce needs two workers or more.",
                "Try: mpiexec -n 4 lanebench cluster --workload allreduce",
            )
        if case[COLLECTIVE] != MPI:
            require_extra("torch", "torch", f"--collective {case[COLLECTIVE]}")

    def runners(self, case: Case) -> tuple[str, str]:
        return "mpi" if case[COLLECTIVE] == MPI else "distributed", ""

    def apart(self, case: Case) -> object:
        return case[COLLECTIVE]

    def message_bytes(self, case: Case) -> int:
        return 0

    def client_bytes(self, case: Case) -> int:
        """Its own values, the right sums, the tensor, and as much again for the collective."""
        return 4 * case[MODEL_SIZE]

    def unsplit(self, case: Case) -> str | None:
        return "a collective is timed as a whole"
