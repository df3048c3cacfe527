"""Where the C sources are, how they are compiled, and a digest that shows a stale build."""

import zlib
from pathlib import Path

FOLDER = Path(__file__).parent
FLAGS = ["-std=gnu11", "-O3", "-D_GNU_SOURCE=1", "-fvisibility=hidden", "-fno-strict-aliasing"]


def digest() -> str:
    files = sorted([*FOLDER.glob("*.[ch]"), FOLDER / "exports.cdef"])
    return f"{zlib.crc32(b''.join(file.read_bytes() for file in files)):08x}"
