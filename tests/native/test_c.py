"""Builds and runs the C tests: under sanitizers, and for aarch64."""

import platform
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import ALLOWED, ROOT, require

from lanebench.native import sources

PROGRAMS = {"stress": 1000, "queue_property": 40, "hostile": 1000, "choices": 3, "carry": 400}
#: All that the program `stress` needs of the core.
STRESSED = ("core/*.c", "lanes/ring*.c", "lanes/tuner.c", "workloads/echo.c")
SANITIZE = {
    "address": ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"],
    "thread": ["-fsanitize=thread", "-Wno-tsan"],
}


def build(folder, flags, native=ROOT / "native", compiler="cc", programs=PROGRAMS, files=None):
    common = [compiler, "-std=gnu11", "-O1", "-g", "-D_GNU_SOURCE=1", f"-I{native}", *flags]

    def compile_one(source):
        subprocess.run([*common, "-c", source], cwd=folder, check=True)

    def link(name):
        inputs = [ROOT / "tests/native" / f"{name}.c", *folder.glob("*.o")]
        subprocess.run([*common, *inputs, "-pthread", "-lm", "-o", folder / name], check=True)

    with ThreadPoolExecutor(len(ALLOWED)) as pool:
        list(
            pool.map(compile_one, files or [*sources.core(".c", native), *native.glob("pool/*.c")])
        )
        list(pool.map(link, programs))
    return folder


def run(*command):
    # Older sanitizers cannot cope with the address randomisation of newer kernels.
    fixed = ["setarch", platform.machine(), "--addr-no-randomize"]
    fixed += ["env", "TSAN_OPTIONS=halt_on_error=1"]
    return subprocess.run([*fixed, *map(str, command)], capture_output=True, text=True, timeout=280)


def require_sanitizer(folder, flags):
    (folder / "empty.c").write_text("int main(void) { return 0; }")
    built = subprocess.run(["cc", *flags, "empty.c"], cwd=folder, capture_output=True)
    usable = (
        built.returncode == 0 and shutil.which("setarch") and not run(folder / "a.out").returncode
    )
    require(usable, f"cannot run programs built with {flags[0]}")


@pytest.fixture(scope="module", params=SANITIZE)
def sanitized(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    require_sanitizer(folder, SANITIZE[request.param])
    return build(folder, SANITIZE[request.param])


@pytest.fixture(scope="module")
def aarch64(tmp_path_factory):
    compiler = "aarch64-linux-gnu-gcc"
    require(
        shutil.which(compiler) and shutil.which("qemu-aarch64"), f"needs {compiler} and qemu-user"
    )
    return build(
        tmp_path_factory.mktemp("aarch64"),
        ["-static", "-O3", "-Wall", "-Werror"],
        compiler=compiler,
    )


@pytest.mark.parametrize("name", PROGRAMS)
def test_under_a_sanitizer(sanitized, name):
    done = run(sanitized / name, PROGRAMS[name])
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.full
@pytest.mark.parametrize("name", PROGRAMS)
def test_at_length(sanitized, name):
    done = run(sanitized / name, PROGRAMS[name] * 25)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("name", PROGRAMS)
def test_on_aarch64(aarch64, name):
    done = run("qemu-aarch64", aarch64 / name, PROGRAMS[name])
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("store", ["header, value", "released, count", "filled, bytes"])
def test_thread_sanitizer_fails_when_a_release_is_weakened(tmp_path, store):
    require_sanitizer(tmp_path, SANITIZE["thread"])
    native = shutil.copytree(ROOT / "native", tmp_path / "native")
    order = (native / "core/order.h").read_text()
    weakened = order.replace(f"{store}, memory_order_release", f"{store}, memory_order_relaxed")
    assert weakened != order
    (native / "core/order.h").write_text(weakened)
    files = [file for pattern in STRESSED for file in native.glob(pattern)]
    build(tmp_path, SANITIZE["thread"], native, programs=["stress"], files=files)
    done = run(tmp_path / "stress", 2000)
    assert done.returncode != 0
    assert "data race" in done.stderr
