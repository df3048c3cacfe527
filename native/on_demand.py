"""Compiles C or C++ on first use, and caches it, for code whose headers a host may lack."""

import ctypes
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from lanebench.errors import UnavailableError
from lanebench.native import sources as core_sources

_TIMEOUT_S = 600


def library(
    name: str,
    sources: Sequence[Path],
    *,
    headers: Sequence[Path] = (),
    flags: Sequence[str] = (),
    remedy: str,
) -> Path:
    """The shared library made of `sources`, for `ffi.dlopen`. It is C++ if any of them is.

    It is built again when a source, one of `headers` or a flag changes. `flags` follow the sources,
    so they can name libraries. `remedy` tells the user what to install if the build fails.
    """
    plain_c = all(source.suffix == ".c" for source in sources)
    variable, default = ("CC", "cc") if plain_c else ("CXX", "c++")
    compiler = shlex.split(os.environ.get(variable) or default)
    digest = hashlib.sha256(repr((platform.machine(), platform.libc_ver(), *flags)).encode())
    for file in (*sources, *headers):
        digest.update(hashlib.sha256(file.read_bytes()).digest())
    file_name = f"{name}-{digest.hexdigest()[:16]}.so"
    usual = _usual_folder()
    if os.access(usual / file_name, os.R_OK):
        return usual / file_name
    target = _writable_folder(usual) / file_name
    if not target.exists():
        command = [*compiler, "-shared", "-fPIC", *map(str, sources), *flags]
        _build(name, command, target, remedy)
    return target


def compile_lane(
    name: str, *folders: Path, packages: Sequence[str] = (), flags: Sequence[str] = (), remedy: str
) -> ctypes.CDLL:
    """Compiles the C files of `folders` against the core's headers, and loads the result.

    `packages` are libraries as pkg-config names them. Each is loaded from where it was found, so
    PKG_CONFIG_PATH alone chooses among several installations.
    """

    def files(pattern: str) -> list[Path]:
        return [file for folder in folders for file in sorted(folder.glob(pattern))]

    path = library(
        name,
        files("*.c"),
        headers=[*files("*.h"), *core_sources.core(".h")],
        flags=[
            *core_sources.FLAGS,
            *(f"-I{folder}" for folder in (core_sources.FOLDER, *folders)),
            *(flag for package in packages for flag in _package_flags(package, remedy)),
            *flags,
        ],
        remedy=remedy,
    )
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise UnavailableError(
            f"{name} does not load: {error}.", f"Delete {path}. {remedy}"
        ) from None


def _package_flags(package: str, remedy: str) -> list[str]:
    if not shutil.which("pkg-config"):
        raise UnavailableError(f"pkg-config is needed to find {package}, and is absent.", remedy)

    def ask(*questions: str) -> str:
        command = ["pkg-config", *questions, package]
        done = subprocess.run(command, capture_output=True, text=True, timeout=_TIMEOUT_S)
        if done.returncode:
            raise UnavailableError(f"pkg-config does not find {package}.", remedy)
        return done.stdout.strip()

    # The version is among the flags so that an upgrade of the package compiles the lane again.
    return [
        *shlex.split(ask("--cflags", "--libs")),
        f"-Wl,-rpath,{ask('--variable=libdir')}",
        f'-DPACKAGE_VERSION="{ask("--modversion")}"',
    ]


def _usual_folder() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(base, "lanebench", "native")


def _writable_folder(usual: Path) -> Path:
    """A home may be absent or read-only, as on a cluster's compute nodes."""
    spare = Path(tempfile.gettempdir(), f"lanebench-{os.geteuid()}")
    for folder in filter(Path.is_absolute, (usual, spare)):
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            status = folder.lstat()
        except OSError:
            continue
        # Code is loaded from here, and anybody could have made that name in the temporary folder.
        private = status.st_uid == os.geteuid() and not status.st_mode & 0o022
        if os.access(folder, os.W_OK) and (folder == usual or private):
            return folder
    raise UnavailableError(
        f"there is nowhere to keep compiled code: {usual} and {spare} are not ours to write.",
        "Set XDG_CACHE_HOME to a folder of your own.",
    )


def _build(name: str, command: list[str], target: Path, remedy: str) -> None:
    if not shutil.which(command[0]):
        raise UnavailableError(
            f"{name} is compiled on first use, and there is no {command[0]}.",
            f"Install a compiler (sudo apt-get install build-essential). {remedy}",
        )
    # Each process builds in a folder of its own, and the rename shows only whole files.
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        built = Path(scratch, target.name)
        try:
            done = subprocess.run(
                [*command, "-o", str(built)],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_TIMEOUT_S,
            )
        except subprocess.TimeoutExpired:
            raise UnavailableError(
                f"{name} did not compile within {_TIMEOUT_S} s.", "Try again on a quieter host."
            ) from None
        if done.returncode:
            lines = done.stderr.splitlines() or [f"status {done.returncode}"]
            cause = next((line for line in lines if "error" in line or "cannot" in line), lines[0])
            raise UnavailableError(f"{name} does not compile: {cause.strip()}.", remedy)
        built.replace(target)
