"""The shape of the package, and installs outside the checkout."""

import ast
import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest
from support import QUICK, ROOT, flags

LAYERS = ["native", "transports", "bench", "tools"]


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_run_one_way(layer):
    allowed = {"errors", "units", "__version__", *LAYERS[: LAYERS.index(layer) + 1]}
    for file in (ROOT / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                names = [f"{prefix}{alias.name}".split(".") for alias in node.names]
                ours = {name[1] for name in names if name[0] == "lanebench" and len(name) > 1}
                assert ours <= allowed, file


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


def test_a_wheel_made_from_the_sdist_holds_every_file_and_runs(copy, tmp_path):
    sdist = "import sys, setuptools.build_meta as b; b.build_sdist(sys.argv[1])"
    call(sys.executable, "-c", sdist, tmp_path, cwd=copy)
    pip = [
        sys.executable,
        "-m",
        "pip",
        "wheel",
        "--no-deps",
        "--no-build-isolation",
        "--no-cache-dir",
    ]
    call(*pip, "-w", tmp_path, *tmp_path.glob("*.tar.gz"))
    with zipfile.ZipFile(*tmp_path.glob("*.whl")) as wheel:
        wheel.extractall(site := tmp_path / "site")
    files = [
        file
        for layer in LAYERS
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

    with (site / "lanebench/native/ring.h").open("a") as header:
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
