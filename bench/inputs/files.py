"""What all readers share: a file's bytes and text, and errors that point into it."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from lanebench.errors import UsageError

SHORTEN = "Use the start of it (head -n 1000000)."

_HEAD_BYTES = 65_536
# On a file that is nearly all ASCII, any further code page of single bytes is only a wrong guess
# for µ or é. The others must be known, as half of one of their characters can look like a |.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"),
    *("cp932", "euc_jp", "big5hkscs", "gb18030", "cp949"),
)


def problem(place: object, line: int | None, cause: str, remedy: str) -> UsageError:
    return UsageError(f"{place}{f', line {line}' if line else ''}: {cause}", remedy)


def damaged(path: Path, error: Exception) -> UsageError:
    cause = f"it is damaged or cut short ({str(error).strip()})."
    return problem(path, None, cause, "Copy or save it again.")


def shown(text: str) -> str:
    """Quotes and shortens a piece of the file for a message."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def open_file(path: Path) -> BinaryIO:
    try:
        return path.open("rb")
    except OSError as error:
        cause = f"cannot read it ({error.strerror})."
        raise problem(path, None, cause, "Check the path and its permissions.") from None


class _Content(io.RawIOBase):
    """A file's content, decompressed. Any failure to read it becomes an error that names it."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        from xopen import xopen

        self._path, self._file = path, file
        self._content: Any = xopen(file, "rb", threads=0)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._content is self._file and self._file.seekable()

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._file.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        try:
            return int(self._content.readinto(buffer))
        except MemoryError:
            raise
        except Exception as error:  # Each codec has an exception of its own.
            raise damaged(self._path, error) from None


def unpacked(path: Path, file: BinaryIO) -> io.BufferedReader:
    """Decompresses the file as it is read. At first, `peek` shows 64 KiB, even of a pipe."""
    return io.BufferedReader(_Content(path, file), _HEAD_BYTES)


@contextmanager
def as_text(path: Path, stream: io.BufferedReader) -> Iterator[io.TextIOWrapper]:
    """Decodes a stream that `unpacked` gave. A byte that does not fit is refused, not replaced."""
    import chardet

    found = chardet.detect(stream.peek(), include_encodings=_ENCODINGS)
    if not (encoding := found["encoding"]):
        cause = f"it is not text, but {found['mime_type']}."
        raise problem(path, None, cause, "Unpack an archive, or save a workbook as CSV.")
    encoding = encoding.replace("ascii", "utf-8")  # Only the start of the file was seen.
    try:
        yield io.TextIOWrapper(stream, encoding)
    except UnicodeDecodeError as error:
        near = error.object[max(0, error.start - 20) : error.end + 20]
        cause = f"it starts in the encoding {encoding}, but the bytes {near!r} are not in that."
        remedy = "Save all of it as UTF-8, for example with iconv -f ENCODING -t UTF-8."
        raise problem(path, None, cause, remedy) from None
