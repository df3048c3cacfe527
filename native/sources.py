"""Where the C sources are, how they are compiled, and a digest that shows a stale build."""

import zlib
from pathlib import Path

FOLDER = Path(__file__).parent
FLAGS = ["-std=gnu11", "-O3", "-D_GNU_SOURCE=1", "-fvisibility=hidden", "-fno-strict-aliasing"]


def core(suffix: str, folder: Path = FOLDER) -> list[Path]:
    """The core's files of one kind. Deeper folders and `capture` are compiled on first use."""
    return sorted(file for file in folder.glob(f"*/*{suffix}") if file.parent.name != "capture")


def digest() -> str:
    files = [*core(".c"), *core(".h"), *core(".cdef"), *sorted(FOLDER.glob("*.[ch]"))]
    return f"{zlib.crc32(b''.join(file.read_bytes() for file in files)):08x}"
