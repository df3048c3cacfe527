"""Where the C sources are, how they are compiled, and a digest that shows a stale build."""

import zlib
from pathlib import Path

FOLDER = Path(__file__).parent
FLAGS = ["-std=gnu11", "-O3", "-D_GNU_SOURCE=1", "-fvisibility=hidden", "-fno-strict-aliasing"]
_LIBRARY = ("endpoint", "pool")


def core(suffix: str, folder: Path = FOLDER) -> list[Path]:
    """The files of one kind that cffi builds. Those in capture/ and in deeper folders are compiled
    on first use."""
    files = folder.glob(f"*/*{suffix}")
    return sorted(file for file in files if file.parent.name not in ("capture", *_LIBRARY))


def library(suffix: str, folder: Path = FOLDER) -> list[Path]:
    """The files of one kind that make the library's own module."""
    return sorted(file for name in _LIBRARY for file in folder.glob(f"{name}/*{suffix}"))


def digest() -> str:
    files = [*core(".c"), *core(".h"), *core(".cdef"), *library(".[ch]")]
    return f"{zlib.crc32(b''.join(file.read_bytes() for file in files)):08x}"
