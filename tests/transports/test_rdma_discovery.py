"""Finding the system's pyverbs from a venv."""

import json
import os
import subprocess
from importlib.machinery import EXTENSION_SUFFIXES

import pytest
from lab_support import output, python, require_lab, shared_lab
from support import lanebench

from lanebench.transports.rdma.discovery import build_recipe, system_pyverbs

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
        (".cpython-39-x86_64-linux-gnu.so", "needs Python 3.10 or later"),
        (".pyx", "has no compiled modules"),
        (EXTENSION_SUFFIXES[0], "does not load"),
    ],
)
def test_an_unusable_pyverbs_names_the_cure(tmp_path, suffix, message):
    package(tmp_path, suffix)
    env = os.environ | {"PYTHONPATH": str(tmp_path)}
    assert message in subprocess.check_output(python(LOAD), env=env, text=True, timeout=120)


def test_doctor_knows_the_wheel_that_finds_no_device_and_prints_the_recipe(tmp_path):
    package(tmp_path, EXTENSION_SUFFIXES[0])
    (tmp_path / "pyverbs.libs").mkdir()
    (tmp_path / "pyverbs.libs/libibverbs-0123abcd.so.1").touch()
    done = lanebench("doctor", "--json", env=os.environ | {"PYTHONPATH": str(tmp_path)})
    check = json.loads(done.stdout)["checks"]["rdma"][0]
    assert (check["name"], check["fine"]) == ("pyverbs", False)
    assert "PyPI's wheel" in check["detail"] and "pip uninstall pyverbs" in check["mend"]
    assert check["mend"].splitlines()[-4:] == build_recipe()


@pytest.mark.lab
def test_the_lab_takes_a_pyverbs_that_was_built_for_this_python(tmp_path):
    require_lab()
    own = package(tmp_path, EXTENSION_SUFFIXES[0])
    done = lanebench("lab", "setup", "--json", env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert json.loads(done.stdout)["pyverbs"] == str(own)


@pytest.mark.parametrize(
    ("install", "expected"),
    [
        ("cp -r $REAL/. pyverbs; touch neighbour.py", ("dist-packages/pyverbs/qp.", ".so None")),
        ("true", ("pyverbs is not installed", "apt-get install python3-pyverbs")),
    ],
)
@pytest.mark.lab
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
