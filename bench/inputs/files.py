"""A user's file as bytes or as lines, whatever its compression and encoding, within limits."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lanebench.errors import UsageError
from lanebench.units import GIB, MIB, format_size

MAX_FILE_BYTES = 2 * GIB
MAX_LINE_CHARS = 65_536
MAX_EXPANSION = 200
FREE_EXPANSION_BYTES = 32 * MIB
SHORTEN = "Use the start of it (head -n 1000000)."

_FOREIGN = {
    b"PK\x03\x04": "a zip archive (.xlsx, .npz, .zip)",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"PAR1\x15": "a Parquet file",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zXZ": "compressed with xz",
    b"BZh91AY": "compressed with bzip2",
}
# UTF-32's mark starts with UTF-16's, so it goes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def problem(path: Path, line: int | None, cause: str, remedy: str) -> UsageError:
    return UsageError(f"{path}{f', line {line}' if line else ''}: {cause}", remedy)


def shown(text: str) -> str:
    """A piece of the file, fit for a message."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


class _Metered(io.RawIOBase):
    """Passes a stream on, and stops it at the limits."""

    def __init__(self, path: Path, stream: io.BufferedIOBase, packed: "_Metered | None") -> None:
        self.path, self.stream, self.packed, self.count_bytes = path, stream, packed, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self.stream.readinto(buffer)
        self.count_bytes += count
        _check_size(self.path, self.count_bytes)
        if self.packed and self.count_bytes > max(
            FREE_EXPANSION_BYTES, MAX_EXPANSION * self.packed.count_bytes
        ):
            cause = f"it expands to more than {MAX_EXPANSION} times its size."
            raise problem(self.path, None, cause, "If that is as it should be, gunzip it first.")
        return count


def _check_size(path: Path, size_bytes: int) -> None:
    if size_bytes > MAX_FILE_BYTES:
        raise problem(path, None, f"it is over {format_size(MAX_FILE_BYTES)}.", SHORTEN)


def _unpacked(path: Path, file: io.BufferedReader) -> io.BufferedReader:
    stored = _Metered(path, file, None)
    if not file.peek(2).startswith(b"\x1f\x8b"):
        return io.BufferedReader(stored, 1 << 16)
    return io.BufferedReader(_Metered(path, gzip.GzipFile(fileobj=stored), stored), 1 << 16)


@contextmanager
def open_bytes(path: Path) -> Iterator[io.BufferedReader]:
    """The content, gunzipped if need be. A failure to read it becomes a UsageError."""
    try:
        with path.open("rb") as file:
            _check_size(path, path.stat().st_size)
            if file.seekable() and file.peek(2).startswith(b"\x1f\x8b"):
                # Inflating is far quicker than parsing, so this finds a bomb at once.
                _unpacked(path, file).read(FREE_EXPANSION_BYTES + 1)
                file.seek(0)
            yield _unpacked(path, file)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        cause = f"the gzip data is damaged or cut short ({error})."
        raise problem(path, None, cause, "Copy or compress the file again.") from None
    except OSError as error:
        cause = f"cannot read it ({error.strerror})."
        raise problem(path, None, cause, "Check the path and its permissions.") from None


def _as_windows_text(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    stray = error.object[error.start : error.end]
    return "".join(bytes([b]).decode("cp1252", "ignore") or chr(b) for b in stray), error.end


codecs.register_error("lanebench-cp1252", _as_windows_text)


def _encoding(path: Path, start: bytes) -> str:
    kind = next((kind for magic, kind in _FOREIGN.items() if start.startswith(magic)), None)
    if kind or start[257:263] in (b"ustar\0", b"ustar "):
        cause = f"it is {kind or 'a tar archive'}."
        raise problem(path, None, cause, "Unpack it, or save it as plain text.")
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding
    for encoding, high in (("utf-16-le", start[1:16:2]), ("utf-16-be", start[0:16:2])):
        if len(high) > 1 and not any(high):
            return encoding
    return "utf-8"


def read_lines(path: Path, stream: io.BufferedReader) -> Iterator[str]:
    """Each line, with any kind of line ending turned into a newline."""
    encoding = _encoding(path, stream.peek(512))
    errors = "lanebench-cp1252" if encoding == "utf-8" else "strict"
    text, number = io.TextIOWrapper(stream, encoding, errors), 0
    try:
        while line := text.readline(MAX_LINE_CHARS + 2):
            number += 1
            if "\0" in line:
                raise problem(path, number, "it holds binary data.", "Save it as plain text.")
            if len(line) > MAX_LINE_CHARS + 1:
                cause = f"the line is longer than {MAX_LINE_CHARS:,} characters."
                raise problem(path, number, cause, "Put each entry on a line of its own.")
            # Files that were joined with cat have a byte-order mark in the middle.
            yield line.lstrip("\ufeff").removesuffix("\x1a")
    except UnicodeError:
        cause = f"it starts as {encoding.upper()}, but is damaged after line {number}."
        raise problem(path, None, cause, "Save it again as UTF-8.") from None
