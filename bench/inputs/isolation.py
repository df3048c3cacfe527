"""Runs a reader of key files or traces in a process of its own.

Arrow and OpenBLAS abort when they cannot get memory or start a thread, which only another process
can report. Their threads and pools then also end before anything is measured.
"""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar, cast

from lanebench.bench.inputs.files import SHORTEN, open_file, problem
from lanebench.errors import UsageError
from lanebench.native.bindings import memory_file

TIMEOUT_S = 600

_Result = TypeVar("_Result")
_START = f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as reader; reader.answer()"
# Each of these would otherwise reserve address space by the core, or by the gigabyte.
_FRUGAL = {
    "OPENBLAS_NUM_THREADS": "1",
    "MALLOC_ARENA_MAX": "1",
    "ARROW_DEFAULT_MEMORY_POOL": "system",
}


def read_isolated(read: Callable[..., _Result], path: Path, *options: object) -> _Result:
    """Returns `read(path, file, *options)`. The file is opened here, so that it can be a pipe."""
    job = pickle.dumps((read, path, options)).hex()
    command, env = [sys.executable, "-c", _START, job, *sys.path], os.environ | _FRUGAL
    try:
        # From a pipe, the answer would be held in pieces, joined, and then copied again.
        with open_file(path) as file, os.fdopen(memory_file(), "w+b") as out:
            done = subprocess.run(
                command, stdin=file, stdout=out, stderr=subprocess.PIPE, env=env, timeout=TIMEOUT_S
            )
            if status := done.returncode:
                said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
                raise ChildProcessError(signal.strsignal(-status) if status < 0 else said)
            out.seek(0)
            result = pickle.load(out)
    except subprocess.TimeoutExpired:
        raise problem(path, None, f"reading it took over {TIMEOUT_S} s.", SHORTEN) from None
    except (MemoryError, OSError) as error:
        cause = f"reading it failed, probably for want of memory ({str(error) or 'none left'})."
        raise problem(path, None, cause, f"{SHORTEN} Or allow more memory (ulimit -v).") from None
    if isinstance(result, UsageError):
        raise result
    return cast(_Result, result)


def answer() -> None:
    read, path, options = pickle.loads(bytes.fromhex(sys.argv[1]))
    try:
        result = read(path, sys.stdin.buffer, *options)
    except UsageError as error:
        result = error
    pickle.dump(result, sys.stdout.buffer, pickle.HIGHEST_PROTOCOL)
