"""The time and memory that it takes to read, or refuse, 10 million trace rows or keys."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.harness import Bench, Target
from lanebench.bench.inputs.trace import MAX_MESSAGES

ROWS = MAX_MESSAGES

# The caller and its reader peak at different moments, so their sum is an upper bound.
_READ = """
import resource, sys
from lanebench.bench.inputs import keys, trace
from lanebench.errors import UsageError
try:
    print((keys.read_keys if sys.argv[1] == "keys" else trace.read_trace)(sys.argv[2]).summary)
except UsageError as error:
    print(error)
whose = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
print(sum(resource.getrusage(each).ru_maxrss for each in whose) / 1024)
"""
#: By name: the reader, the header, and each row.
_FILES: dict[str, tuple[str, str, Callable[[int], str]]] = {
    "distinct keys": ("keys", "key\n", lambda n: f"{n * 2654435761 % 2**32:08x}\n"),
    "trace rows": ("trace", "time_us,size\n", lambda n: f"{n * 2.5},{64 + n % 4000}\n"),
    "trace rows with Unix times": (
        "trace",
        "time,size\n",
        lambda n: f"{1_700_000_000 + n // 10**5}.{n % 10**5:05}1234,{64 + n % 4000}\n",
    ),
}


def _measure(bench: Bench, name: str, reader: str, path: Path, expected: str) -> None:
    start = time.perf_counter()
    output = subprocess.check_output([sys.executable, "-c", _READ, reader, path], text=True)
    wall_s = time.perf_counter() - start
    if expected not in output:
        raise RuntimeError(f"{name}: {output}")
    bench.report(f"{name}, s", wall_s, Target(most=8))
    bench.report(f"{name}, MiB", float(output.split()[-1]), Target(most=1024))


def run(bench: Bench) -> None:
    for name, (reader, header, row) in _FILES.items():
        with tempfile.NamedTemporaryFile("w") as file:
            file.write(header)
            file.writelines(map(row, range(ROWS)))
            file.flush()
            _measure(bench, f"reading 10M {name}", reader, Path(file.name), f"read {ROWS:,} ")
            file.write(row(ROWS))
            file.flush()
            _measure(bench, f"refusing one more of {name}", reader, Path(file.name), "are over")
