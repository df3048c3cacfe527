"""What a cluster asks of MPI. MPI's own waits spin and have no limit, so these poll and sleep."""

import array
import itertools
import json
import os
import signal
import time
from typing import Any, NoReturn

from lanebench.errors import DeadlineError, UnavailableError, UsageError, require_extra

_FIRST_NAP_S, _LONGEST_NAP_S = 0.0002, 0.01
_FINALIZE_S = 30


def load_mpi() -> Any:
    """The module `mpi4py.MPI`, not yet initialised."""
    try:
        require_extra("mpi4py", "mpi", "lanebench cluster")
    except UnavailableError as error:
        raise UsageError(str(error)) from None
    try:
        import mpi4py

        mpi4py.rc(initialize=False, finalize=False)
        from mpi4py import MPI
    except (ImportError, RuntimeError, OSError) as error:
        reason = str(error).partition("\n")[0]
        raise UsageError(
            f"there is no MPI that mpi4py can use ({reason}).",
            'Load your cluster\'s MPI module, or run: pip install ".[mpi]" mpich',
        ) from None
    return MPI


class World:
    def __init__(self, mpi: Any) -> None:
        mpi.Init_thread(mpi.THREAD_MULTIPLE)  # another thread may abort
        self._mpi, self._ranks = mpi, mpi.COMM_WORLD
        self.rank: int = self._ranks.Get_rank()
        self.size: int = self._ranks.Get_size()
        self.library = " ".join(mpi.Get_library_version().strip("\0").partition("\n")[0].split())

    def share(self, value: Any, timeout_s: float) -> list[Any]:
        """Every rank's value, on every rank. No rank leaves before all have come."""
        mine, sizes = json.dumps(value).encode(), array.array("q", [0] * self.size)
        length = array.array("q", [len(mine)])
        self._await(self._ranks.Iallgather(length, sizes), timeout_s)
        data = bytearray(sum(sizes))
        self._await(self._ranks.Iallgatherv(mine, [data, sizes.tolist()]), timeout_s)
        edges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
        return [json.loads(data[first:last]) for first, last in edges]

    def finish(self) -> None:
        signal.alarm(_FINALIZE_S)
        self._mpi.Finalize()
        signal.alarm(0)

    def abort(self, status: int) -> NoReturn:
        """Have the launcher end every rank, even one that is stopped."""
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # or each rank's MPI would announce it
        try:
            self._ranks.Abort(status)
        finally:
            os._exit(status)

    def _await(self, request: Any, timeout_s: float) -> None:
        deadline, nap_s = time.monotonic() + timeout_s, _FIRST_NAP_S
        while not request.Test():
            if time.monotonic() > deadline:
                raise DeadlineError(
                    f"the ranks did not all meet in MPI within {timeout_s:g} s.",
                    "Check that every host is running, and that `mpiexec hostname` works.",
                )
            time.sleep(nap_s)
            nap_s = min(nap_s * 1.2, _LONGEST_NAP_S)
