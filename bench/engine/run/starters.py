"""Which launcher started this rank, as its environment tells, and what that one needs."""

import os
from dataclasses import dataclass

from lanebench.errors import UsageError

_RANK_VARIABLES = ("PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID")
_SAME_MPI = (
    "Use the mpiexec of the MPI that mpi4py loads, or name the launcher's own library in "
    "MPI4PY_LIBMPI. A pip-installed mpich is found first: pip uninstall mpich"
)


@dataclass(frozen=True)
class Starter:
    name: str
    #: A variable that it sets in every rank, and the one that holds their number.
    mark: str
    size_variable: str
    #: For when MPI does not find the other ranks.
    remedy: str = _SAME_MPI
    #: Whether it gives ranks a terminal for standard output, wherever that goes in the end.
    feigns_terminal: bool = False

    @property
    def size(self) -> int:
        return _number(self.size_variable)

    def command(self, ranks: int) -> str:
        if self is not SLURM:
            return f"mpiexec -n {ranks}"
        kind = os.environ.get("SLURM_MPI_TYPE", "")
        return f"srun{f' --mpi={kind}' * kind.isidentifier()} -n {ranks}"

    def require_joined(self, size: int, library: str) -> None:
        """An MPI that cannot talk to the launcher makes each rank a job of its own."""
        if size == 1 and self.size > 1:
            raise UsageError(
                f"{self.name} started {self.size} ranks, but did not introduce them to each other "
                f"in a way that {library.partition(',')[0]} understands.",
                self.remedy,
            )


OPEN_MPI = Starter(
    "Open MPI's mpiexec", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", feigns_terminal=True
)
HYDRA = Starter("MPICH's mpiexec", "MPI_LOCALNRANKS", "PMI_SIZE")
SLURM = Starter(
    "srun",
    "SLURM_STEP_NUM_TASKS",
    "SLURM_STEP_NUM_TASKS",
    "Give srun --mpi=pmi2 for MPICH, or --mpi=pmix for Open MPI. `srun --mpi=list` shows those "
    "that it has.",
)
_OTHER = Starter("the launcher", "", "PMI_SIZE")


def starter() -> Starter:
    """Slurm comes last: inside an allocation, mpiexec has srun start its own daemons."""
    return next((each for each in (OPEN_MPI, HYDRA, SLURM) if each.mark in os.environ), _OTHER)


def launched_rank() -> int:
    """What the launcher says, for when MPI cannot be asked."""
    return _number(*_RANK_VARIABLES)


def _number(*variables: str) -> int:
    texts = (os.environ.get(name, "") for name in variables)
    return next((int(text) for text in texts if text.isdecimal()), 0)
