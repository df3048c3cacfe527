import os
import subprocess
import sys
from pathlib import Path

import pytest

from lanebench.bench.inputs.keys import read_keys
from lanebench.errors import UsageError

LIMITED = """
import resource, sys
from lanebench.bench.inputs.keys import read_keys
from lanebench.errors import UsageError
resource.setrlimit(resource.RLIMIT_AS, (int(sys.argv[2]) << 20,) * 2)
try:
    print(read_keys(sys.argv[1]).summary)
except UsageError as error:
    print(error)
assert "pyarrow" not in sys.modules
"""


def read_within(path, limit_mib):
    command = [sys.executable, "-c", LIMITED, path, str(limit_mib)]
    env = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    return subprocess.check_output(command, env=env, text=True, timeout=120)


def test_too_little_memory_to_import_the_library(tmp_path):
    (path := tmp_path / "keys").write_text("1\n2\n")
    assert read_within(path, 160).startswith(f"{path}: reading it failed, probably for want of")


@pytest.mark.full
@pytest.mark.parametrize("limit_mib", range(180, 420, 20))
def test_any_limit_on_memory_gives_the_keys_or_the_cause(tmp_path, limit_mib):
    (path := tmp_path / "keys").write_text("".join(f"{n}\n" for n in range(10**6)))
    said = read_within(path, limit_mib)
    assert said.startswith((f"{path}: read 1,000,000 lookups", f"{path}: reading it failed"))


def test_a_pipe_and_its_refusal():
    source, sink = os.pipe()
    os.write(sink, b"a,b\n1,2\n")
    os.close(sink)
    with os.fdopen(source), pytest.raises(UsageError, match="line 1: cannot tell which of its 2"):
        read_keys(Path(f"/dev/fd/{source}"))


PEAKS = """
import resource, sys
from lanebench.bench.inputs.keys import read_keys
for path in sys.argv[1:]:
    assert read_keys(path, ["key"]).lookups == 6000
    print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024)
"""


def test_fields_that_are_not_wanted_take_no_memory_in_the_other_rows(tmp_path):
    lines = {"dense": '{"key": N, "tag": 1}\n', "sparse": '{"key": N, "aN": 1, "b": {"cN": 1}}\n'}
    for name, line in lines.items():
        (tmp_path / name).write_text("".join(line.replace("N", str(n)) for n in range(6000)))
    said = subprocess.check_output([sys.executable, "-c", PEAKS, *lines], cwd=tmp_path, timeout=120)
    dense_mib, sparse_mib = map(int, said.split())
    assert sparse_mib < dense_mib + 50
