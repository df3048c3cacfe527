"""Finds pyverbs, which is the system's package, from any interpreter with the same ABI."""

import functools
import importlib
import importlib.util
import platform
import re
import sys
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from types import ModuleType, SimpleNamespace

from lanebench.errors import UnavailableError

_SYSTEM_FOLDERS = (
    "usr/lib/python3/dist-packages",
    "usr/lib64/python3*/site-packages",
    "usr/lib/python3*/site-packages",
    "usr/local/lib/python3*/dist-packages",
    "usr/local/lib*/python3*/site-packages",
)
_INSTALLERS = {
    "debian": "sudo apt-get install python3-pyverbs ibverbs-providers libibverbs-dev",
    "fedora": "sudo dnf install python3-pyverbs libibverbs rdma-core-devel",
    "suse": "sudo zypper install python3-pyverbs libibverbs rdma-core-devel",
}


def install_command() -> str:
    """The command that installs pyverbs, the providers and the headers on this system."""
    try:
        release = platform.freedesktop_os_release()
    except OSError:
        release = {}
    family = f"{release.get('ID')} {release.get('ID_LIKE')}"
    known = (command for name, command in _INSTALLERS.items() if name in family)
    return next(known, "your package manager, to install rdma-core with its pyverbs and headers")


def system_pyverbs(root: Path = Path("/")) -> Path | None:
    """The system's pyverbs folder: one that this interpreter can load, if there is a choice."""
    found = [
        marker.parent
        for folder in _SYSTEM_FOLDERS
        for marker in sorted(root.glob(f"{folder}/pyverbs/device.*so"))
    ]
    return max(found, key=_loadable, default=None)


def load(name: str = "device") -> ModuleType:
    """The module `pyverbs.<name>`. After any call, plain `import pyverbs.qp` works too."""
    folder = _expose()
    try:
        return importlib.import_module(f"pyverbs.{name}")
    except (ImportError, ValueError) as error:  # Cython raises ValueError for mixed builds.
        raise UnavailableError(
            f"pyverbs in {folder} does not load: {error}.",
            f"It needs the libibverbs that it was built with. Run: {install_command()}",
        ) from error


@functools.cache
def enums() -> SimpleNamespace:
    """Every IBV_* constant as a plain int, under its C name, on any version of pyverbs."""
    load()
    newer = importlib.util.find_spec("pyverbs.libibverbs_enums")
    members = vars(load("libibverbs_enums" if newer else "enums"))
    flat = dict(members)
    for member in members.values():
        if isinstance(member, type):
            flat |= getattr(member, "__members__", {})
    return SimpleNamespace(
        **{
            name.lstrip("_"): int(value)
            for name, value in flat.items()
            if name.lstrip("_").startswith("IBV_") and isinstance(value, int)
        }
    )


def _loadable(folder: Path) -> bool:
    return any((folder / f"device{suffix}").exists() for suffix in EXTENSION_SUFFIXES)


@functools.cache
def _expose() -> Path:
    """Import the package by its location, which keeps the system's other packages out of a venv."""
    spec = importlib.util.find_spec("pyverbs")
    on_path = Path(spec.origin).parent if spec and spec.origin else None
    folder = on_path or system_pyverbs()
    if folder is None:
        raise UnavailableError("pyverbs is not installed.", f"Run: {install_command()}")
    if not _loadable(folder):
        raise _wrong_abi(folder)
    if not on_path:
        spec = importlib.util.spec_from_file_location("pyverbs", folder / "__init__.py")
        assert spec and spec.loader
        sys.modules["pyverbs"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["pyverbs"])
    return folder


def _wrong_abi(folder: Path) -> UnavailableError:
    tag = re.search(r"cpython-3(\d+)", " ".join(path.name for path in folder.glob("device.*")))
    if not tag:
        return UnavailableError(
            f"pyverbs in {folder} has no compiled modules.",
            f"Remove it, then run: {install_command()}",
        )
    cause = f"pyverbs in {folder} is built for Python 3.{tag[1]}, and this is Python "
    cause += f"{platform.python_version()}."
    if int(tag[1]) < 11:
        return UnavailableError(
            cause,
            "lanebench needs Python 3.11 or later, so build rdma-core's pyverbs for it "
            f"(cmake -DPYTHON_EXECUTABLE={sys.executable}) and put that on PYTHONPATH.",
        )
    return UnavailableError(
        cause,
        f"Install lanebench in a venv of that Python: /usr/bin/python3.{tag[1]} -m venv .venv",
    )
