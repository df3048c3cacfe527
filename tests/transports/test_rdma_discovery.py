"""Finding the system's pyverbs from a venv."""

import os
import subprocess
import sys
from importlib.machinery import EXTENSION_SUFFIXES

import pytest
from lab_support import output, python, shared_lab

from lanebench.transports.rdma.discovery import system_pyverbs

LOAD = """
    import importlib.util
    from lanebench.errors import UnavailableError
    from lanebench.transports.rdma import discovery
    try:
        print(discovery.load("qp").__file__, importlib.util.find_spec("neighbour"))
    except UnavailableError as error:
        print(error)
"""


def package(folder, suffix):
    (folder / "pyverbs").mkdir(parents=True)
    for name in ("__init__.py", f"device{suffix}", f"qp{suffix}"):
        (folder / "pyverbs" / name).touch()
    return folder / "pyverbs"


def test_a_matching_abi_is_preferred(tmp_path):
    assert system_pyverbs(tmp_path) is None
    package(tmp_path / "usr/lib/python3/dist-packages", ".cpython-39-x86_64-linux-gnu.so")
    matching = package(tmp_path / "usr/lib64/python3.x/site-packages", EXTENSION_SUFFIXES[0])
    assert system_pyverbs(tmp_path) == matching


@pytest.mark.parametrize(
    ("suffix", "message"),
    [
        (".cpython-399-x86_64-linux-gnu.so", "/usr/bin/python3.99 -m venv"),
        (".cpython-39-x86_64-linux-gnu.so", f"-DPYTHON_EXECUTABLE={sys.executable}"),
        (".pyx", "has no compiled modules"),
        (EXTENSION_SUFFIXES[0], "does not load"),
    ],
)
def test_an_unusable_pyverbs_names_the_cure(tmp_path, suffix, message):
    package(tmp_path, suffix)
    env = os.environ | {"PYTHONPATH": str(tmp_path)}
    assert message in subprocess.check_output(python(LOAD), env=env, text=True, timeout=120)


@pytest.mark.parametrize(
    ("install", "expected"),
    [
        ("cp -r $REAL/. pyverbs; touch neighbour.py", ("dist-packages/pyverbs/qp.", ".so None")),
        ("true", ("pyverbs is not installed", "apt-get install python3-pyverbs")),
    ],
)
def test_the_system_package_and_nothing_beside_it(install, expected):
    script = f"""set -e
        REAL=$(realpath /run/lanebench/python/pyverbs)
        mkdir -p /usr/lib/python3/dist-packages; fresh=$(mktemp -d); cd $fresh
        {install}
        mount --bind $fresh /usr/lib/python3/dist-packages; cd /
        exec "$@"
    """
    command = ["unshare", "--mount", "sh", "-c", script, "sh", *python(LOAD)]
    printed = output(shared_lab().guests[0], command, env={"PYTHONPATH": ""})
    assert all(part in printed for part in expected), printed
