"""Whether a library can be preloaded into a program without harm, judged before it starts."""

import contextlib
import mmap
import os
import re
import shutil
import struct
import sys
from dataclasses import dataclass
from pathlib import Path

from lanebench.errors import UsageError

WATCH_INSTEAD = "Start it as usual, and watch it from outside: lanebench capture --port PORT."
_PT_LOAD, _PT_INTERP, _PF_X = 1, 3, 1
#: On x86-64: the number of seccomp, or that of prctl beside PR_SET_SECCOMP, and then `syscall`.
_OWN_SECCOMP_CALL = re.compile(
    rb"(?:\xb8\x3d\x01\0\0|\xb8\x9d\0\0\0.{0,24}\xbf\x16\0\0\0|\xbf\x16\0\0\0.{0,24}\xb8\x9d\0\0\0)"
    rb".{0,32}\x0f\x05",
    re.DOTALL,
)


@dataclass(frozen=True)
class Executable:
    path: str
    #: Whether it loads AddressSanitizer as a library.
    sanitized: bool = False


@dataclass(frozen=True)
class _Elf:
    #: Its class, byte order and machine.
    architecture: bytes
    loader: str | None = None
    hides_seccomp: bool = False
    sanitized: bool = False


def find(name: str) -> Executable:
    if not (path := shutil.which(name)):
        cause = "is not an executable file" if Path(name).exists() else "was not found"
        raise UsageError(
            f"the program {name!r} {cause}.",
            "Give its path, like ./server. For a line of shell, use: -- sh -c 'LINE'",
        )
    if not (elf := _read_elf(path)):
        return Executable(path)
    if obstacle := _obstacle(path, elf):
        raise UsageError(f"capture cannot see into {path}: {obstacle}.", WATCH_INSTEAD)
    return Executable(path, elf.sanitized)


def _obstacle(path: str, elf: _Elf) -> str | None:
    ours, status = _read_elf(sys.executable) or elf, Path(path).stat()
    if elf.architecture != ours.architecture:
        return "it is built for another architecture, or for 32 bits"
    if not elf.loader:
        return "it is statically linked, so it loads no library"
    if ours.loader and Path(elf.loader).name != Path(ours.loader).name:
        return f"it is built for another C library, whose loader is {elf.loader}"
    other_user = status.st_mode & 0o4000 and status.st_uid != os.getuid()
    if other_user or (status.st_mode & 0o2000 and status.st_gid != os.getgid()):
        return "it is setuid or setgid, so the loader preloads nothing into it"
    if elf.hides_seccomp:
        return "it sets a seccomp filter without the C library, and could be killed for our calls"
    return None


def _read_elf(path: str) -> _Elf | None:
    """None for a script, and for a file that cannot be read."""
    with (
        contextlib.suppress(OSError, ValueError, struct.error),
        Path(path).open("rb") as file,
        mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as image,
    ):
        magic, form, machine, table, stride, count = struct.unpack_from(
            "=4s2s12x2s12xQ14xHH", image
        )
        if magic != b"\x7fELF":
            return None
        loader, hides_seccomp = None, False
        for number in range(count if form[0] == 2 else 0):
            kind, flags, start, size = struct.unpack_from(
                "=IIQ16xQ", image, table + number * stride
            )
            if kind == _PT_INTERP:
                loader = os.fsdecode(image[start : start + size].rstrip(b"\0"))
            elif kind == _PT_LOAD and flags & _PF_X:
                hides_seccomp |= bool(_OWN_SECCOMP_CALL.search(image, start, start + size))
        return _Elf(form + machine, loader, hides_seccomp, image.find(b"\0__asan_init\0") >= 0)
    return None
