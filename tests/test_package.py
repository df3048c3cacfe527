"""The shape of the package, and installs outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest
from support import QUICK, ROOT, flags, require

from lanebench import __version__

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    ignored = shutil.ignore_patterns(
        ".*", "build", "dist", "results", "*.so", "*.egg-info", "__pycache__"
    )
    return shutil.copytree(ROOT, tmp_path_factory.mktemp("copy") / "lanebench", True, ignored)


def assert_runs(python, folder, **options):
    arguments = flags(**QUICK | {"transport": "shm", "size": 8})
    made = json.loads(
        call(*python, "-m", "lanebench", "run", "--json", *arguments, cwd=folder, **options)
    )
    assert made["results"][0]["status"] == "ok"


@pytest.fixture(scope="module")
def sdist(copy):
    build = "import sys, setuptools.build_meta as b; b.build_sdist(sys.argv[1])"
    call(sys.executable, "-c", build, copy.parent, cwd=copy)
    return next(copy.parent.glob("*.tar.gz"))


def build_wheel(python, sdist, folder, *options):
    call(python, "-m", "pip", "wheel", "--no-deps", "--no-cache-dir", *options, "-w", folder, sdist)
    return next(folder.glob("*.whl"))


def test_a_wheel_made_from_the_sdist_holds_every_file_and_runs(copy, sdist, tmp_path):
    built = build_wheel(sys.executable, sdist, tmp_path, "--no-build-isolation")
    with zipfile.ZipFile(built) as wheel:
        wheel.extractall(site := tmp_path / "site")
    files = [
        file
        for layer in ("native", "transports", "bench", "tools")
        for file in (copy / layer).rglob("*.*")
        if "__pycache__" not in file.parts
    ]
    assert [
        file for file in files if not (site / "lanebench" / file.relative_to(copy)).exists()
    ] == []
    assert {each.name.split("-")[0] for each in site.iterdir()} == {"lanebench"}
    assert (site / "lanebench/py.typed").exists()

    environment = os.environ | {"PYTHONPATH": str(site)}
    where = call(
        sys.executable, "-c", "import lanebench.bench as b; print(b.__file__)", env=environment
    )
    assert where.startswith(str(site))
    assert_runs([sys.executable], tmp_path, env=environment)

    with (site / "lanebench/native/lanes/ring.h").open("a") as header:
        header.write("/* changed */")
    stale = subprocess.run(
        [sys.executable, "-m", "lanebench", "run"], env=environment, capture_output=True, text=True
    )
    assert stale.returncode == 1 and "make build" in stale.stderr


@pytest.mark.full
def test_an_install_from_a_git_url_runs(copy, tmp_path):
    call("git", "init", cwd=copy)
    call("git", "add", ".", cwd=copy)
    call(
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.org",
        "commit",
        "-m",
        "all",
        cwd=copy,
    )
    call(sys.executable, "-m", "venv", tmp_path / "venv")
    call(tmp_path / "venv/bin/pip", "install", f"git+file://{copy}")
    assert_runs([tmp_path / "venv/bin/python"], tmp_path)


def test_make_replaces_a_venv_of_the_wrong_python(tmp_path):
    def make(*words):
        command = ["make", "-C", ROOT, f"VENV={venv}", f"{venv}/pyvenv.cfg", *words]
        clean = {name: value for name, value in os.environ.items() if "MAKE" not in name}
        return subprocess.run(command, capture_output=True, text=True, env=clean)

    def pretend(path, statement):
        """This Python, but for what it says of itself. Its venvs have no pip, which is slow."""
        path.unlink(missing_ok=True)
        path.write_text(
            f'#!/bin/sh\n[ "$1" = -c ] && exec {sys.executable} -c "import sys; {statement}; $2"\n'
            f'{sys.executable} "$@" --without-pip && install /dev/null {venv}/bin/pip\n'
        )
        path.chmod(0o755)
        return f"PYTHON={path}"

    def is_made_again(python):
        (venv / "left-over").touch()
        assert make(python).returncode == 0
        return not (venv / "left-over").exists()

    venv, too_old = tmp_path / "venv", "sys.version_info = (3, 9)"
    refused = make(pretend(tmp_path / "old", too_old))
    assert refused.returncode and "needs Python 3.10" in refused.stderr and not venv.exists()
    good = pretend(tmp_path / "good", "pass")
    assert make(good).returncode == 0 and not is_made_again(good)
    pretend(venv / "bin/python", too_old)
    assert is_made_again(good)
    assert is_made_again(pretend(tmp_path / "other", "sys.version = 'other'"))


CONDA = next(filter(None, map(shutil.which, ["micromamba", "mamba", "conda"])), None)
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
OLDEST_PYTHON = "python=" + PROJECT["requires-python"].removeprefix(">=")
EXCHANGE = """if True:
    import subprocess, sys, lanebench
    echo = "import sys, lanebench\\nwith lanebench.connect(sys.argv[1]) as c: c.send(c.recv())"
    with lanebench.listen(sys.argv[1]) as listener:
        url = sys.argv[1].partition("//")[0] + "//" + listener.address.rpartition("//")[2]
        with subprocess.Popen([sys.executable, "-c", echo, url]), listener.accept() as channel:
            channel.send(b"there and back")
            print(channel.recv().decode())
"""


def conda_python(package, folder):
    require(CONDA, "needs micromamba, mamba or conda")
    channel = ["--override-channels", "--channel", "conda-forge"]
    call(CONDA, "create", "--yes", "--quiet", "--prefix", folder, *channel, package, "pip")
    return folder / "bin/python"


def assert_works(python, folder, lanes):
    """The main jobs, by an installed lanebench, far from the checkout."""

    def command(*words, **settings):
        return call(python.with_name("lanebench"), *words, *flags(**settings), cwd=folder)

    def results(*words, **settings):
        found = json.loads(command("run", "--json", *words, **QUICK | settings))["results"]
        assert {each["status"] for each in found} == {"ok"}
        return found

    where = call(python, "-c", "import lanebench; print(lanebench.__file__)", cwd=folder)
    assert where.startswith(str(python.parent.parent))
    assert command("--version") == f"lanebench {__version__}\n"
    assert "--transport" in command("run", "--help")
    assert json.loads(command("doctor", "--json"))["host"]["clock"]["step_ns"]
    (folder / "job.toml").write_text("size = 64")
    found = results("job.toml", transport=",".join(lanes), out="made")
    assert {each["transport"] for each in found} == set(lanes)
    (folder / "trace.csv").write_text("bytes\n64\n4096\n")
    results(transport="shm", workload="replay", trace="trace.csv", duration=None)
    assert "shm" in command("report", "made") and "shm" in command("compare", "made", "made")
    for url in (f"shm://install-{os.getpid()}", "tcp://127.0.0.1:0"):
        assert call(python, "-c", EXCHANGE, url, cwd=folder) == "there and back\n"
    return command, results


@pytest.mark.full
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("package", [OLDEST_PYTHON, "python"], ids=["oldest", "newest"])
def test_the_wheel_works_on_conda_forge(package, sdist, tmp_path):
    python = conda_python(package, tmp_path / "env")
    call(python, "-m", "pip", "install", build_wheel(python, sdist, tmp_path))
    assert_works(python, tmp_path, ["shm", "uds", "tcp"])


@pytest.mark.full
@pytest.mark.ci
@pytest.mark.timeout(1200)
def test_the_wheel_works_with_the_lowest_versions(sdist, tmp_path):
    """Without conda this Python serves, though the oldest releases have no wheels past 3.12."""
    base = conda_python(OLDEST_PYTHON, tmp_path / "base") if CONDA else sys.executable
    call(base, "-m", "venv", tmp_path / "env")
    python, extras = tmp_path / "env/bin/python", PROJECT["optional-dependencies"]
    wanted = [*PROJECT["dependencies"], *extras["grpc"], *extras["plot"], *extras["rocksdb"]]
    assert all(re.match(r"[\w-]+>=", each) for each in wanted), "each needs a floor"
    pins = [each.replace(">=", "==", 1) for each in wanted]
    call(python, "-m", "pip", "install", "--no-compile", "wheel", *pins)
    wheel = build_wheel(python, sdist, tmp_path, "--no-build-isolation")
    call(python, "-m", "pip", "install", wheel, *pins)
    command, results = assert_works(python, tmp_path, ["shm", "uds", "tcp", "grpc"])
    results(transport="shm", workload="lookup", store="rocksdb", rows=1000)
    command("report", "made", output="report.html")
    assert "<svg" in (tmp_path / "report.html").read_text()
