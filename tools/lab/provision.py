"""What the lab needs from Debian: programs on the host, and a kernel and pyverbs in a cache."""

import fcntl
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from lanebench.errors import DeadlineError, UnavailableError
from lanebench.transports.rdma.discovery import own_pyverbs, system_pyverbs

CACHE_VARIABLE = "LANEBENCH_LAB_CACHE"
SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
PACKAGES = (
    "qemu-system-x86",
    "busybox-static",
    "kmod",
    "iproute2",
    "util-linux",
    "ibverbs-providers",
    "ibverbs-utils",
    "libibverbs-dev",
    "librdmacm1",
    "perftest",
)
_PYTHON_MINOR = {"12": 11, "13": 13}
_STEP_TIMEOUT_S = 1800


@dataclass(frozen=True)
class Assets:
    """A lab that is ready to boot."""

    cache: Path
    kernel: Path
    modules: Path
    pyverbs: Path


def cache_folder() -> Path:
    if chosen := os.environ.get(CACHE_VARIABLE):
        return Path(chosen).resolve()
    return Path(
        os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "lanebench/lab"
    ).resolve()


def program(name: str) -> str:
    """Prefer Debian's copy, and find it although sbin is on no ordinary user's PATH."""
    return shutil.which(name, path=SYSTEM_PATH) or name


def setup() -> Assets:
    """Fetch whatever is missing. Once all is there, this is quick and needs no network."""
    _check_host()
    _install(_missing(_host_packages()))
    cache = cache_folder()
    if not (cache / "kernel").is_dir():
        _fetch_kernel(cache / "kernel")
    pyverbs = own_pyverbs() or system_pyverbs() or _cached_pyverbs(cache)
    kernel = next(cache.glob("kernel/boot/vmlinuz-*"), None)
    index = next(cache.glob("kernel/lib/modules/*/modules.dep"), None)
    if not (kernel and index and pyverbs.is_dir()):
        raise UnavailableError(
            f"the lab's cache in {cache} is incomplete.",
            "Delete its kernel and pyverbs folders, then run `lanebench lab setup`.",
        )
    return Assets(cache, kernel, index.parent, pyverbs)


def siw_module(assets: Assets) -> Path:
    """The software iWARP driver, which Debian's kernel leaves out. It is built on first use."""
    target = assets.cache / f"siw-{assets.modules.name}"
    if not target.is_dir():
        _install(_missing(("build-essential", "libelf1", "xz-utils")))
        with _staged(target) as tree:
            if tree:
                _refresh_lists()
                _build_siw(assets.modules.name, tree)
    return target / "siw.ko"


def _check_host() -> None:
    try:
        system = platform.freedesktop_os_release()["ID"]
    except OSError:
        system = platform.system()
    if (system, platform.machine()) != ("debian", "x86_64"):
        raise UnavailableError(
            f"the lab needs Debian on x86_64, and this is {system} on {platform.machine()}.",
            "Use a container, which needs no privileges: "
            "docker run --platform linux/amd64 -it python:3.11-bookworm bash",
        )


def _say(message: str) -> None:
    print(f"lab: {message}", file=sys.stderr, flush=True)


def _run(name: str, *arguments: str | Path, cwd: Path | None = None, check: bool = True) -> str:
    shown = " ".join((name, *map(str, arguments)))
    try:
        done = subprocess.run(
            [program(name), *arguments],
            cwd=cwd,
            env=os.environ | {"DEBIAN_FRONTEND": "noninteractive", "LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_STEP_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        raise DeadlineError(
            f"`{shown}` took over {_STEP_TIMEOUT_S} s.", "Check the network, and try again."
        ) from None
    if check and done.returncode:
        raise UnavailableError(
            f"`{shown}` failed: {done.stderr.strip()[-500:]}",
            "Check the network and the free disk space, run `sudo apt-get update`, and try again.",
        )
    return done.stdout


def _host_packages() -> Sequence[str]:
    # Debian's pyverbs links to libpython, whichever interpreter loads it.
    libpython = f"libpython3.{sys.version_info.minor}"
    matches = _PYTHON_MINOR.get(platform.freedesktop_os_release().get("VERSION_ID", ""))
    return (*PACKAGES, libpython) if matches == sys.version_info.minor else PACKAGES


def _missing(needed: Sequence[str]) -> list[str]:
    layout = "--showformat=${Package} ${db:Status-Status}\n"
    states = _run("dpkg-query", "--show", layout, *needed, check=False).splitlines()
    return [name for name in needed if f"{name} installed" not in states]


def _install(packages: list[str]) -> None:
    if not packages:
        return
    command = ["install", "-y", "--no-install-recommends", "--no-upgrade", *packages]
    if os.geteuid() != 0:
        raise UnavailableError(
            f"the lab needs {', '.join(packages)}.", f"Run: sudo apt-get {' '.join(command)}"
        )
    _say(f"installing {', '.join(packages)} with apt-get")
    _run("apt-get", "update")
    _run("apt-get", "-o", "DPkg::Lock::Timeout=300", *command)


def _dependency(package: str, pattern: str) -> str:
    match = re.search(rf"Depends: ({pattern})\n", _run("apt-cache", "depends", package))
    if not match:
        raise UnavailableError(f"apt does not know {package}.", "Run: sudo apt-get update")
    return match[1]


def _refresh_lists() -> None:
    """Mirrors drop old kernels, and container images come with no lists at all."""
    if os.geteuid() == 0:
        _run("apt-get", "update", check=False)


@contextmanager
def _staged(target: Path) -> Iterator[Path | None]:
    """A folder that becomes `target` once whole, or None if another process got there first."""
    target.parent.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + _STEP_TIMEOUT_S
    with (target.parent / "lock").open("a") as lock:
        while True:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise DeadlineError(
                        f"another setup holds {lock.name}.", "End it, and try again."
                    ) from None
                time.sleep(0.2)
        if target.is_dir():
            yield None
            return
        with tempfile.TemporaryDirectory(prefix="partial-", dir=target.parent) as scratch:
            tree = Path(scratch, "tree")
            yield tree
            tree.rename(target)


def _unpack(package: str, tree: Path) -> None:
    _say(f"fetching {package} into {cache_folder()} (unpacked there, not installed)")
    _run("apt-get", "download", package, cwd=tree.parent)
    archive = next(tree.parent.glob("*.deb"))
    _run("dpkg", "-x", archive, tree)
    archive.unlink()


def _fetch_kernel(target: Path) -> None:
    with _staged(target) as tree:
        if tree:
            _refresh_lists()
            _unpack(_dependency("linux-image-amd64", r"linux-image-\d\S+"), tree)
            if not (tree / "lib").exists():
                (tree / "lib").symlink_to("usr/lib")
            _run("depmod", "-b", tree, next((tree / "lib/modules").iterdir()).name)


def _build_siw(release: str, tree: Path) -> None:
    """Compile the driver from Debian's kernel source, against the headers of this release."""
    headers, unpacked = f"linux-headers-{release}", tree.with_name("unpacked")
    common = _dependency(headers, r"linux-headers-\S+-common")
    source = "linux-source-" + ".".join(release.split(".")[:2])
    for package in (headers, common, _dependency(headers, r"linux-kbuild-\S+"), source):
        _unpack(package, unpacked)
    _say("building siw")
    sources, driver = unpacked / "usr/src", f"{source}/drivers/infiniband/sw/siw"
    _run("tar", "--extract", "--occurrence", "--file", f"{source}.tar.xz", driver, cwd=sources)
    places = [f"O={sources / headers}", f"M={sources / driver}"]
    _run("make", "-C", sources / common, *places, "CONFIG_RDMA_SIW=m", "modules")
    tree.mkdir()
    _run("strip", "--strip-debug", "-o", tree / "siw.ko", sources / driver / "siw.ko")


def _cached_pyverbs(cache: Path) -> Path:
    # pyverbs uses libibverbs' private symbols, so an upgrade of one needs a new copy of the other.
    version = _run("dpkg-query", "--show", "--showformat=${Version}\n", "libibverbs1").split()[0]
    target = cache / f"pyverbs-{version}"
    if not target.is_dir():
        with _staged(target) as tree:
            if tree:
                _refresh_lists()
                _unpack(f"python3-pyverbs={version}", tree)
    return target / "usr/lib/python3/dist-packages/pyverbs"
