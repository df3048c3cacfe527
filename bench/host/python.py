"""Starting Python again: this same one, or another that a variant names."""

import os
import subprocess
import sys
from typing import NamedTuple

from lanebench import __version__
from lanebench.errors import UsageError

# What `-P` does from Python 3.11: a file in the user's folder must not stand in for a module.
_SAFE_PATH = "import sys; sys.path[:] = filter(None, sys.path); "
_RUN_MODULE = "import runpy; runpy.run_module(sys.argv.pop(1), run_name='__main__', alter_sys=True)"
_SAY_VERSION = "import lanebench.native.bindings; print('lanebench', lanebench.__version__)"
_PATIENCE_S = 60


class Interpreter(NamedTuple):
    """A Python, and the environment variables that it is to get beside ours."""

    path: str = sys.executable
    variables: tuple[tuple[str, str], ...] = ()

    def module_command(self, module: str) -> list[str]:
        return [self.path, "-c", _SAFE_PATH + _RUN_MODULE, module]

    def require_lanebench(self) -> None:
        """Workers speak the protocol of one version, so it must have the very same."""
        remedy = f"Install lanebench {__version__} there: {self.path} -m pip install PATH-OR-URL"
        try:
            done = subprocess.run(
                [self.path, "-c", _SAFE_PATH + _SAY_VERSION],
                env=os.environ | dict(self.variables),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=_PATIENCE_S,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            cause = getattr(error, "strerror", f"it gave no answer in {_PATIENCE_S} s")
            raise UsageError(
                f"cannot run {self.path}: {cause}.", "Name a working Python."
            ) from None
        said = done.stdout.split()[-2:]
        if done.returncode or said[:1] != ["lanebench"]:
            last = done.stderr.strip().rpartition("\n")[2] or "it does not seem to be a Python"
            raise UsageError(f"{self.path} cannot import lanebench: {last:.200}", remedy)
        if said[-1] != __version__:
            cause = f"{self.path} has lanebench {said[-1]}, and this command is of {__version__}."
            raise UsageError(cause, remedy)


OURS = Interpreter()
module_command = OURS.module_command
